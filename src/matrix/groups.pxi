# Passes over rows that a code assigns to groups, such as the levels of a fixed effect.
# Uses: memory, simd/vector, matrix/{matrix,dense,sparse}.
#
# The caller has checked that codes and row indices are in range.

def collect_group_flags(codes, row_flags, idx group_count):
    """The bitwise or of the uint8 `row_flags` within each group of the int32 `codes`."""
    cdef idx i, n = len(codes)
    cdef const int32_t* groups = <const int32_t*>get_address(codes, 4, n)
    cdef const uint8_t* flags = <const uint8_t*>get_address(row_flags, 1, n)
    result = bytearray(group_count)
    cdef uint8_t* out = <uint8_t*><char*>result
    with nogil:
        for i in range(n):
            out[groups[i]] |= flags[i]
    return result


def sort_rows_by_group(codes, group_starts, rows):
    """A stable counting sort. It fills the int64 `rows`, and `group_starts`, which must hold zeros."""
    cdef idx i, n = len(codes), group_count = len(group_starts) - 1
    cdef const int32_t* groups = <const int32_t*>get_address(codes, 4, n)
    cdef int64_t* starts = <int64_t*>get_address(group_starts, 8, group_count + 1, True)
    cdef int64_t* out = <int64_t*>get_address(rows, 8, n, True)
    with nogil:
        for i in range(n):
            starts[groups[i]] += 1
        for i in range(group_count):
            starts[i + 1] += starts[i]
        for i in range(n - 1, -1, -1):
            starts[groups[i]] -= 1
            out[starts[groups[i]]] = i


def add_rows_by_group(codes, factors, rows, sums):
    """Add each of `rows` times its factor to the line of `sums` that the intp `codes` select."""
    cdef idx i, j, n = len(codes), width = rows.shape[1]
    cdef const idx* groups = <const idx*>get_address(codes, sizeof(idx), n)
    cdef const double* weights = get_input(factors, n)
    cdef const double* x = get_input(rows, n * width)
    cdef double* out = get_output(sums, len(sums) * width)
    with nogil:
        for i in range(n):
            for j in range(width):
                out[groups[i] * width + j] += weights[i] * x[i * width + j]


def copy_shifted_groups(idx start, idx stop, Matrix matrix, group_starts, rows, shifts, out):
    """Copy the dense columns of `rows`, in groups `start` to `stop`, minus each group's `shifts`.

    A shift is the value nearest to the column's center between those of the group's first and last
    rows. So it is never one row's outlier, and a column that is constant in the group becomes zero.
    """
    cdef const Dense* dense = &matrix.dense
    cdef const int64_t* bounds = <const int64_t*>get_address(group_starts, 8, stop + 1)
    cdef const int64_t* order = <const int64_t*>get_address(rows, 8, bounds[stop])
    cdef idx group, i, j, width = dense.n_columns
    cdef double* all_shifts = get_output(shifts, stop * width)
    cdef double* values = get_output(out, bounds[stop] * width)
    cdef double* shift
    with nogil:
        for group in range(start, stop):
            shift = all_shifts + group * width
            for j in range(width):
                shift[j] = get_median(
                    get_dense_value(dense, order[bounds[group]], j), get_dense_value(dense, order[bounds[group + 1] - 1], j), dense.center[j]
                )
            for i in range(bounds[group], bounds[group + 1]):
                for j in range(width):
                    values[i * width + j] = get_dense_value(dense, order[i], j) - shift[j]
    return 0


@cython.final
@cython.no_gc
cdef class GroupedRows:
    """Rows in consecutive groups. Each has the `slopes`' columns, and indicators of other levels.

    `level_columns` is [row, dimension]: the indicators' int32 columns, which are below `column_count`.
    Its last dimension is that of the groups, and is not read.
    """

    cdef Matrix slopes
    cdef const int64_t* bounds
    cdef const int32_t* level_columns
    cdef idx dimension_count, column_count
    cdef object owners

    def __init__(self, Matrix slopes, group_starts, level_columns, idx column_count):
        if slopes.dense.is_float32 or (slopes.dense.n_columns and slopes.dense.row_stride != slopes.dense.n_columns):
            raise ValueError("expected a dense block of row-major float64")
        self.slopes, self.column_count, self.owners = slopes, column_count, (group_starts, level_columns)
        self.dimension_count = level_columns.shape[1]
        self.bounds = <const int64_t*>get_address(group_starts, 8, 0)
        self.level_columns = <const int32_t*>get_address(level_columns, 4, slopes.n_rows * self.dimension_count)

    def count_columns(self, idx start, idx stop, counts):
        """Write each group's number of distinct columns that are not dense."""
        cdef int64_t* out = <int64_t*>get_address(counts, 8, stop, True)
        cdef const Sparse* sparse = &self.slopes.sparse
        cdef Arena arena = Arena.__new__(Arena)
        cdef int64_t* last_group = <int64_t*>arena.allocate_zeros(self.column_count)
        cdef idx group, row, i, column, count
        with nogil:
            for group in range(start, stop):
                count = 0
                for row in range(self.bounds[group], self.bounds[group + 1]):
                    for i in range(self.dimension_count - 1):
                        column = self.level_columns[row * self.dimension_count + i]
                        count, last_group[column] = count + (last_group[column] <= group), group + 1
                if sparse.starts:
                    for i in range(sparse.starts[self.bounds[group]], sparse.starts[self.bounds[group + 1]]):
                        column = sparse.columns[i]
                        count, last_group[column] = count + (last_group[column] <= group), group + 1
                out[group] = count
        return 0

    def sum_rows(self, idx start, idx stop, weight, totals, dense_sums, entry_starts, columns, values):
        """Write each group's total weight, and its weighted sum of rows as a dense and a sparse part.

        Return the weighted sums for each level of the other dimensions. A level's line has the dense
        columns, the sparse ones by index among all slopes if there are any, and the total weight.
        """
        cdef const Sparse* sparse = &self.slopes.sparse
        cdef const double* x = <const double*>self.slopes.dense.values
        cdef const double* weights = get_input(weight, self.slopes.n_rows)
        cdef const int64_t* starts = <const int64_t*>get_address(entry_starts, 8, stop + 1)
        cdef idx width = self.slopes.dense.n_columns, slope_count = self.slopes.n_columns, step = self.dimension_count
        cdef idx padded = round_up(width, LANES), stride = round_up(padded + slope_count * (sparse.starts != NULL) + 1, LANES)
        cdef double* out_totals = get_output(totals, stop)
        cdef double* out_dense = get_output(dense_sums, stop * width)
        cdef Arena arena = Arena.__new__(Arena)
        cdef SparseSum out = SparseSum(
            <int32_t*>get_address(columns, 4, starts[stop], True), get_output(values, starts[stop]),
            <int64_t*>arena.allocate_zeros(self.column_count), 0, 0,
        )
        result = zeros((self.column_count - slope_count) * stride)
        cdef double* lines = get_output(result, 0) - slope_count * stride
        cdef double* line
        cdef idx group, row, first, last, i, j, entry
        cdef double total
        cdef vec sums, product
        with nogil:
            for group in range(start, stop):
                first, last, total = self.bounds[group], self.bounds[group + 1], 0
                out.first = out.count = starts[group]
                for row in range(first, last):
                    total += weights[row]
                    for i in range(row * step, row * step + step - 1):
                        add_to_sparse_sum(&out, self.level_columns[i], weights[row])
                        lines[self.level_columns[i] * stride + stride - 1] += weights[row]
                out_totals[group] = total
                for row in range(first, last if sparse.starts else first):
                    for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                        total = weights[row] * get_sparse_value(sparse, entry)
                        add_to_sparse_sum(&out, sparse.columns[entry], total)
                        line = lines + padded + sparse.columns[entry]
                        for i in range(row * step, row * step + step - 1):
                            line[self.level_columns[i] * stride] += total
                for j from 0 <= j < width by LANES:
                    sums = vsplat(0)
                    for row in range(first, last):
                        product = weights[row] * load(x + row * width + j, width - j)
                        sums += product
                        for i in range(row * step, row * step + step - 1):
                            vadd(lines + self.level_columns[i] * stride + j, product)
                    store(out_dense + group * width + j, width - j, sums)
        return result.reshape(-1, stride)[:, [*range(width), *range(padded, padded + slope_count * (sparse.starts != NULL)), -1]]


cdef struct SparseSum:  # of the current group, whose entries are `first` to `count`
    int32_t* columns
    double* values
    int64_t* slots  # one more than each column's last entry, so at most `first` if the group lacks it
    idx first, count


cdef inline void add_to_sparse_sum(SparseSum* out, idx column, double value) noexcept nogil:
    if out.slots[column] > out.first:
        out.values[out.slots[column] - 1] += value
    else:
        out.columns[out.count], out.values[out.count] = column, value
        out.count += 1
        out.slots[column] = out.count
