# Validation and conversion of input in one pass, where NumPy would take several.
# Uses: memory, simd/vector, matrix/{matrix,dense,sparse}, threading/workers.


ctypedef fused label:
    uint8_t
    int64_t
    double


cdef idx encode_two_classes(const label* y, idx n, uint8_t* codes, idx* class_rows) noexcept nogil:
    cdef idx i, second_class_row = 0, events = 0, non_events = 0
    while second_class_row < n and y[second_class_row] == y[0]:
        second_class_row += 1
    if second_class_row == n:
        return -1
    class_rows[0] = 0 if y[0] < y[second_class_row] else second_class_row
    class_rows[1] = second_class_row - class_rows[0]
    cdef label low = y[class_rows[0]], high = y[class_rows[1]]
    for i in range(n):
        codes[i] = y[i] == high
        events += y[i] == high
        non_events += y[i] == low
    return events if events + non_events == n else -1


def encode_binary_labels(y, codes):
    """Write 1 for the larger label; return a row of each class, or None unless there are two."""
    cdef idx n = len(y), size = y.itemsize, events
    cdef idx class_rows[2]
    cdef const void* labels = get_address(y, size, n)
    cdef uint8_t* out = <uint8_t*>get_address(codes, 1, n, True)
    if size == 1:
        events = encode_two_classes(<const uint8_t*>labels, n, out, class_rows)
    elif y.dtype.kind == "f":
        events = encode_two_classes(<const double*>labels, n, out, class_rows)
    else:
        events = encode_two_classes(<const int64_t*>labels, n, out, class_rows)
    return None if events < 0 else (class_rows[0], class_rows[1])


@cython.final
@cython.no_gc
cdef class RangeCheck(Task):
    cdef const double* values
    cdef double* outside_count
    cdef double low, high
    cdef idx n

    def __init__(self, idx start, idx stop, values, double low, double high):
        self.values, self.n, self.low, self.high = get_input(values, stop) + start, stop - start, low, high
        self.result = empty(1)
        self.outside_count = get_output(self.result, 1)

    cdef void run(self) noexcept nogil:
        self.outside_count[0] = count_outside(self.values, self.n, self.low, self.high)


cdef idx count_outside(const double* x, idx n, double low, double high) noexcept nogil:
    cdef idx i, inside_count = 0
    for i in range(n):
        inside_count += (x[i] >= low) & (x[i] <= high)
    return n - inside_count


cpdef bint is_within(values, idx n, double low, double high) except -1:
    """Whether none of `n` values is NaN or outside [low, high]."""
    if n < 8 * TASK_COST:
        return not count_outside(get_input(values, n), n, low, high)
    return not sum_tasks(RangeCheck, (values, low, high), n, n / 3.0, 0, None)[0]


def count_duplicates(idx start, idx stop, Matrix matrix):
    """The number of sparse entries that repeat a column index within their row."""
    matrix.check_range(start, stop)
    cdef const int64_t* starts = matrix.sparse.starts
    cdef const int32_t* columns = matrix.sparse.columns
    cdef Arena arena = Arena.__new__(Arena)
    cdef int64_t* last_row = <int64_t*>arena.allocate_zeros(matrix.n_columns)
    cdef idx i, entry, inversions, duplicates = 0
    with nogil:
        for i in range(start, stop):
            inversions = 0
            for entry in range(starts[i] + 1, starts[i + 1]):
                inversions += columns[entry] <= columns[entry - 1]
            for entry in range(starts[i], starts[i + 1] if inversions else 0):
                duplicates += last_row[columns[entry]] == i + 1
                last_row[columns[entry]] = i + 1
    return duplicates


def count_columns(idx start, idx stop, Matrix matrix):
    """Each column's number of sparse entries."""
    matrix.check_range(start, stop)
    counts = zeros(matrix.n_columns)
    cdef double* out = get_output(counts, matrix.n_columns)
    cdef const int32_t* columns = matrix.sparse.columns
    cdef idx entry
    with nogil:
        for entry in range(matrix.sparse.starts[start], matrix.sparse.starts[stop]):
            out[columns[entry]] += 1
    return counts


def renumber(idx start, idx stop, Matrix matrix, new_indices, out):
    """out[entry] = new_indices[its column]. NumPy would first copy the columns to 64 bits."""
    matrix.check_range(start, stop)
    cdef const int32_t* index_map = <const int32_t*>get_address(new_indices, 4, matrix.n_columns)
    cdef const int32_t* columns = matrix.sparse.columns
    cdef idx entry, first = matrix.sparse.starts[start], last = matrix.sparse.starts[stop]
    cdef int32_t* result = <int32_t*>get_address(out, 4, last, True)
    with nogil:
        for entry in range(first, last):
            result[entry] = index_map[columns[entry]]
    return last - first


def count_selected_entries(idx start, idx stop, Matrix matrix, new_indices, lengths):
    """Write each row's number of sparse entries whose column has a new index that is not negative."""
    matrix.check_range(start, stop)
    cdef const int32_t* index_map = <const int32_t*>get_address(new_indices, 4, matrix.n_columns)
    cdef int64_t* out = <int64_t*>get_address(lengths, 8, stop, True)
    cdef const Sparse* sparse = &matrix.sparse
    cdef idx row, entry, count
    with nogil:
        for row in range(start, stop):
            count = 0
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                count += index_map[sparse.columns[entry]] >= 0
            out[row] = count
    return 0


def copy_selected_entries(idx start, idx stop, Matrix matrix, new_indices, starts, columns, values):
    """Write those entries, renumbered, at `starts`. `values` is None if the matrix has none."""
    matrix.check_range(start, stop)
    cdef const int32_t* index_map = <const int32_t*>get_address(new_indices, 4, matrix.n_columns)
    cdef const int64_t* targets = <const int64_t*>get_address(starts, 8, stop + 1)
    cdef idx target = targets[start], end = targets[stop], entry = matrix.sparse.starts[start]
    cdef int32_t* out_columns = <int32_t*>get_address(columns, 4, end, True)
    cdef idx item_size = 0 if values is None else values.itemsize
    cdef void* out_values = get_address(values, item_size, end, True)
    cdef const Sparse* sparse = &matrix.sparse
    cdef int32_t column
    with nogil:
        while target < end:  # without a branch: the next entry overwrites one that is not selected
            column = out_columns[target] = index_map[sparse.columns[entry]]
            if item_size == 8:
                (<double*>out_values)[target] = get_sparse_value(sparse, entry)
            elif item_size == 4:
                (<float*>out_values)[target] = <float>get_sparse_value(sparse, entry)
            target, entry = target + (column >= 0), entry + 1
    return 0


def transpose(idx start, idx stop, Matrix matrix, cursors, rows, values):
    """Write each sparse entry's row and value at its column's cursor, and advance the cursor."""
    matrix.check_range(start, stop)
    cdef const Sparse* sparse = &matrix.sparse
    cdef int64_t* cursor = <int64_t*>get_address(cursors, 8, matrix.n_columns, True)
    cdef int32_t* out_rows = <int32_t*>get_address(rows, 4, sparse.starts[matrix.n_rows], True)
    cdef double* out_values = get_output(values, sparse.starts[matrix.n_rows])
    cdef idx row, entry, target, last = sparse.starts[stop] - 1
    with nogil:
        for row in range(start, stop):
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                target = cursor[sparse.columns[min(entry + 16, last)]]  # scattered writes stall on cache misses
                prefetch(out_rows + target, 0)
                prefetch(out_values + target, 0)
                target = cursor[sparse.columns[entry]]
                cursor[sparse.columns[entry]] = target + 1
                out_rows[target], out_values[target] = row, get_sparse_value(sparse, entry)


def compress(idx start, idx stop, Matrix matrix, selected_columns, lengths, columns, values):
    """Write the nonzeros of `selected_columns` as CSR; return their count, or -1 if it exceeds len(columns)."""
    matrix.check_range(start, stop)
    cdef const Dense* dense = &matrix.dense
    cdef bint is_row_major = dense.column_stride == 1
    cdef idx capacity = len(columns), n = stop - start, d = dense.n_columns, count = 0
    cdef idx line, first, i, entry, row, column, length = d if is_row_major else n
    cdef const uint8_t* is_selected = <const uint8_t*>get_address(selected_columns, 1, d)
    cdef int64_t* row_length = <int64_t*>get_address(lengths, 8, stop, True) + start
    cdef int32_t* out_columns = <int32_t*>get_address(columns, 4, capacity, True)
    cdef double* out_values = get_output(values, capacity)
    cdef Arena arena = Arena.__new__(Arena)
    cdef idx* nonzero_indices = <idx*>arena.allocate_zeros(length)
    cdef idx* cursor = <idx*>arena.allocate_zeros(n + 1)
    cdef int32_t* coordinates = <int32_t*>arena.allocate_zeros(capacity)  # (row, column) in scan order
    cdef double* nonzero_values = arena.allocate_zeros(capacity)
    with nogil:
        for line in range(n if is_row_major else d):
            if not (is_row_major or is_selected[line]):
                continue
            first = (start + line) * dense.row_stride if is_row_major else start + line * dense.column_stride
            for i in range(
                find_nonzeros(<const float*>dense.values + first, length, nonzero_indices) if dense.is_float32
                else find_nonzeros(<const double*>dense.values + first, length, nonzero_indices)
            ):
                row, column = (line, nonzero_indices[i]) if is_row_major else (nonzero_indices[i], line)
                if not is_selected[column]:
                    continue
                if count == capacity:
                    count += 1
                    break
                coordinates[2 * count], coordinates[2 * count + 1] = row, column
                nonzero_values[count] = get_dense_value(dense, start + row, column)
                cursor[row + 1] += 1
                count += 1
            if count > capacity:
                break
        if count <= capacity:
            for i in range(n):
                row_length[i] = cursor[i + 1]
                cursor[i + 1] += cursor[i]
            for i in range(count):
                entry = cursor[coordinates[2 * i]]
                cursor[coordinates[2 * i]] += 1
                out_columns[entry], out_values[entry] = coordinates[2 * i + 1], nonzero_values[i]
    return count if count <= capacity else -1
