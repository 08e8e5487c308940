# Turns the cells of a matrix into the entries of matrix/binned.
# Uses: memory, matrix/{matrix,dense,sparse}.

cdef struct Curve:
    const double* knots
    idx knot_count  # 0 for a column that is not binned
    idx first_term
    double fill_value  # of a NaN
    bint has_indicator  # of NaN, in the term after the segments


@cython.final
@cython.no_gc
cdef class SegmentEncoder:
    """Each sparse cell must be stored once, and no binned sparse column may have a negative knot."""

    cdef Matrix matrix
    cdef Arena arena
    cdef Curve* curves
    cdef object owner

    def __init__(self, Matrix matrix, knots, knot_starts, first_terms, fill_values, has_indicator):
        """Column j has the knots from knot_starts[j] to knot_starts[j + 1]."""
        cdef idx j, d = matrix.n_columns
        cdef const int64_t* starts = <const int64_t*>get_address(knot_starts, 8, d + 1)
        cdef const int64_t* terms = <const int64_t*>get_address(first_terms, 8, d)
        cdef const uint8_t* indicators = <const uint8_t*>get_address(has_indicator, 1, d)
        cdef const double* values = get_input(knots, starts[d])
        cdef const double* fills = get_input(fill_values, d)
        self.matrix, self.owner, self.arena = matrix, knots, Arena.__new__(Arena)
        self.curves = <Curve*>self.arena.allocate(d * (sizeof(Curve) // 8 + 1))
        for j in range(d):
            self.curves[j] = Curve(values + starts[j], starts[j + 1] - starts[j], terms[j], fills[j], indicators[j])

    def count_entries(self, idx start, idx stop, lengths):
        """Write each row's number of entries. Return the number of infinite cells in binned columns."""
        self.matrix.check_range(start, stop)
        cdef int64_t* out = <int64_t*>get_address(lengths, 8, stop, True)
        cdef const Dense* dense = &self.matrix.dense
        cdef const Sparse* sparse = &self.matrix.sparse
        cdef idx row, j, count, infinite_count = 0
        with nogil:
            for row in range(start, stop):
                count = 0
                for j in range(dense.n_columns):
                    count += count_cell_entries(self.curves + self.matrix.get_position(j), get_dense_value(dense, row, j), &infinite_count)
                if sparse.starts:
                    for j in range(sparse.starts[row], sparse.starts[row + 1]):
                        count += count_cell_entries(self.curves + sparse.columns[j], get_sparse_value(sparse, j), &infinite_count)
                out[row] = count
        return infinite_count

    def write_entries(self, idx start, idx stop, starts, segments, fractions):
        """`starts` is the cumulative sum of the lengths from `count_entries`."""
        self.matrix.check_range(start, stop)
        cdef const int64_t* row_starts = <const int64_t*>get_address(starts, 8, stop + 1)
        cdef const Dense* dense = &self.matrix.dense
        cdef const Sparse* sparse = &self.matrix.sparse
        cdef idx row, j, entry = row_starts[start], end = row_starts[stop]
        cdef Binned out
        out.is_compact = fractions.itemsize == 4
        out.segments = get_address(segments, 2 if out.is_compact else 4, end, True)
        out.fractions = get_address(fractions, 4 if out.is_compact else 8, end, True)
        with nogil:
            for row in range(start, stop):
                for j in range(dense.n_columns):
                    entry = write_cell_entries(self.curves + self.matrix.get_position(j), get_dense_value(dense, row, j), &out, entry, end)
                if sparse.starts:
                    for j in range(sparse.starts[row], sparse.starts[row + 1]):
                        entry = write_cell_entries(self.curves + sparse.columns[j], get_sparse_value(sparse, j), &out, entry, end)
        return 0


cdef inline idx count_cell_entries(const Curve* curve, double x, idx* infinite_count) noexcept nogil:
    if not curve.knot_count:
        return 0
    if x != x:
        return curve.has_indicator + ((curve.fill_value > curve.knots[0]) & (curve.knot_count > 1))
    infinite_count[0] += fabs(x) == INFINITY
    return (x > curve.knots[0]) & (curve.knot_count > 1)


cdef inline idx write_cell_entries(const Curve* curve, double x, const Binned* out, idx entry, idx end) noexcept nogil:
    """Return the next entry. A value at a knot ends the segment before it, with the fraction 1."""
    cdef const double* left = curve.knots
    cdef idx half, count = curve.knot_count - 1
    if x != x and curve.knot_count:
        x = curve.fill_value
        if curve.has_indicator:
            entry = write_binned_entry(out, entry, end, curve.first_term + count, 1)
    if count < 1 or not x > left[0]:
        return entry
    while count > 1:  # a binary search without a branch on x
        half = count >> 1
        left, count = left + (half & -<idx>(left[half] < x)), count - half
    return write_binned_entry(out, entry, end, curve.first_term + (left - curve.knots), min((x - left[0]) / (left[1] - left[0]), 1.0))


cdef inline idx write_binned_entry(const Binned* out, idx entry, idx end, idx segment, double fraction) noexcept nogil:
    if entry == end:  # another thread has changed the cells since they were counted
        return entry
    if out.is_compact:
        (<uint16_t*>out.segments)[entry], (<float*>out.fractions)[entry] = segment, <float>fraction
    else:
        (<int32_t*>out.segments)[entry], (<double*>out.fractions)[entry] = segment, fraction
    return entry + 1
