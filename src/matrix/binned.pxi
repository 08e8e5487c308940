# Products with binned columns: scores by table lookup, and sums by histograms and cumulative sums.
# Uses: simd/vector, losses/losses.
#
# A curve is a run of consecutive columns, one for each segment. An entry (s, f) stands for 1 in the
# curve's columns before s, f in column s, and 0 after it. A curve with no entry in a row is 0 there.

cdef struct Binned:
    const int64_t* starts  # NULL where the matrix has no binned part
    const void* segments  # the column of each entry: int32, or uint16 if `is_compact`
    const void* fractions  # double, or float if `is_compact`
    const uint8_t* continues  # whether each column is in the curve of the column before it
    idx n_columns  # of the whole matrix
    bint is_compact


cdef inline idx get_segment(const Binned* binned, const real* fractions, idx entry) noexcept nogil:
    """The type of `fractions` selects the index type at compile time."""
    if real is float:
        return (<const uint16_t*>binned.segments)[entry]
    else:
        return (<const int32_t*>binned.segments)[entry]


cdef inline idx read_binned_entry(const Binned* binned, idx entry, double* fraction) noexcept nogil:
    """Return the segment."""
    if binned.is_compact:
        fraction[0] = (<const float*>binned.fractions)[entry]
        return (<const uint16_t*>binned.segments)[entry]
    fraction[0] = (<const double*>binned.fractions)[entry]
    return (<const int32_t*>binned.segments)[entry]


cdef void build_curve_table(const Binned* binned, const Block* block, const double* coef, double* table) noexcept nogil:
    """table[segment] = the curve's value at the segment's start, then its coefficient: [2, block.width]."""
    cdef idx j, k, n_outputs = block.n_outputs, width = block.width
    cdef double value
    for k in range(n_outputs):
        value = 0
        for j in range(binned.n_columns):
            value = value if binned.continues[j] else 0
            table[2 * j * width + k], table[(2 * j + 1) * width + k] = value, coef[j * n_outputs + k]
            value += coef[j * n_outputs + k]


cdef void add_segment_scores(const real* fractions, Binned binned, const Block* block, const double* table) noexcept nogil:
    cdef const double* line
    cdef double values, changes
    cdef vec total
    cdef idx i, k, entry, first, end, width = block.width
    for i in range(block.n):
        first, end = binned.starts[block.rows[i]], binned.starts[block.rows[i] + 1]
        if width == 1:
            values = changes = 0
            for entry in range(first, end):
                line = table + 2 * get_segment(&binned, fractions, entry)
                values, changes = values + line[0], changes + fractions[entry] * line[1]
            block.z[i] += values + changes
            continue
        for k from 0 <= k < width by LANES:
            total = vload(block.z + i * width + k)
            for entry in range(first, end):
                line = table + 2 * width * get_segment(&binned, fractions, entry) + k
                total += vload(line) + <double>fractions[entry] * vload(line + width)
            vstore(block.z + i * width + k, total)


cdef void add_segment_histogram(
    const real* fractions, Binned binned, const Block* block, const double* factors, double* histogram
) noexcept nogil:
    cdef double* line
    cdef double factor, fraction
    cdef idx i, k, entry, first, end, width = block.width
    for i in range(block.n):
        first, end = binned.starts[block.rows[i]], binned.starts[block.rows[i] + 1]
        if width == 1:
            factor = factors[i]
            for entry in range(first, end if factor else first):
                line, fraction = histogram + 2 * get_segment(&binned, fractions, entry), fractions[entry]
                line[0], line[1] = line[0] + factor, line[1] + factor * fraction
            continue
        for entry in range(first, end):
            line, fraction = histogram + 2 * width * get_segment(&binned, fractions, entry), fractions[entry]
            for k from 0 <= k < width by LANES:
                vadd(line + k, vload(factors + i * width + k))
                vadd(line + width + k, fraction * vload(factors + i * width + k))


cdef void add_binned_scores(const Binned* binned, const Block* block, const double* table) noexcept nogil:
    """block.z += X w, for the `table` that `build_curve_table` made of w."""
    if binned.is_compact:
        add_segment_scores(<const float*>binned.fractions, binned[0], block, table)
    else:
        add_segment_scores(<const double*>binned.fractions, binned[0], block, table)


cdef void add_binned_histogram(const Binned* binned, const Block* block, const double* factors, double* histogram) noexcept nogil:
    """histogram[segment] += its rows' factors[row, block.width], then the same times the fractions."""
    if binned.is_compact:
        add_segment_histogram(<const float*>binned.fractions, binned[0], block, factors, histogram)
    else:
        add_segment_histogram(<const double*>binned.fractions, binned[0], block, factors, histogram)


cdef void flush_histogram(const Binned* binned, const Block* block, double* histogram, double* out) noexcept nogil:
    """out[column, output] += X' factors, and clear the histogram."""
    cdef idx j, k, n_outputs = block.n_outputs, width = block.width
    cdef double later  # the sum over the curve's later segments
    for k in range(n_outputs):
        later = 0
        for j in range(binned.n_columns - 1, -1, -1):
            out[j * n_outputs + k] += later + histogram[(2 * j + 1) * width + k]
            later = later + histogram[2 * j * width + k] if binned.continues[j] else 0
    memset(histogram, 0, 2 * binned.n_columns * width * 8)


cdef void add_binned_moments(const Binned* binned, const Block* block, const double* factors, double* histogram) noexcept nogil:
    """histogram[segment] += its rows' factors times the fractions to the powers 0, 1 and 2."""
    cdef double* line
    cdef double fraction = 0, factor
    cdef idx i, entry
    for i in range(block.n):
        factor = factors[i]
        for entry in range(binned.starts[block.rows[i]], binned.starts[block.rows[i] + 1]):
            line = histogram + 3 * read_binned_entry(binned, entry, &fraction)
            line[0], line[1], line[2] = line[0] + factor, line[1] + factor * fraction, line[2] + factor * fraction * fraction


cdef void flush_binned_moments(const Binned* binned, double* histogram, double* out) noexcept nogil:
    """out[column] += (X' factors, (X * X)' factors), and clear the histogram."""
    cdef double later = 0
    cdef idx j
    for j in range(binned.n_columns - 1, -1, -1):
        out[2 * j] += later + histogram[3 * j + 1]
        out[2 * j + 1] += later + histogram[3 * j + 2]
        later = later + histogram[3 * j] if binned.continues[j] else 0
    memset(histogram, 0, 3 * binned.n_columns * 8)


cdef void expand_binned_row(const Binned* binned, idx row, double* out) noexcept nogil:
    """Write the row's nonzero values at their columns."""
    cdef double fraction = 0
    cdef idx entry, j
    for entry in range(binned.starts[row], binned.starts[row + 1]):
        j = read_binned_entry(binned, entry, &fraction)
        out[j] = fraction
        while binned.continues[j]:
            j -= 1
            out[j] = 1
