# The matrix that all passes read: a block each of dense, sparse and binned columns.
# Uses: memory, costs, matrix/{dense,sparse,binned}, losses/losses.
#
# An array has only the dense block, a sparse matrix only the sparse one, and a table with categories both.

cdef enum:
    BLOCK_BYTES = 16384  # of row-major values: half of the L1 cache
    STREAMED_BYTES = 1_000_000  # a range this large does not fit in the L2 cache
    STREAM_BYTES = 512  # read from one stream at a time: less than the hardware's prefetch distance
    WINDOW_BYTES = 16_000_000  # the address range that the streams cover at a time
    MAX_BLOCK_CHUNKS = 16  # the most chunks in a streamed block
    # Addresses this many bytes apart map to one set of the L1 cache, which can make a pass four times
    # slower. Hence streams are an odd number of chunks apart.
    CRITICAL_STRIDE = 4096


@cython.final
@cython.no_gc
cdef class Matrix:
    """Addresses and shapes. The caller has checked that sparse indices are in range."""

    cdef Dense dense
    cdef Sparse sparse
    cdef Binned binned
    cdef const int64_t* positions  # of the dense columns among all columns; NULL for 0, 1, 2...
    cdef double unit  # the intercept's column: 1, or 0 for a model without one
    cdef idx n_rows, n_columns
    cdef Arena arena
    cdef object owners

    def __init__(self, idx n_rows, idx n_columns, dense, positions, starts, columns, values, center, double unit, binned=None):
        self.view(n_rows, n_columns, dense, positions, starts, columns, values, center, unit)
        if binned is not None:
            self.view_binned(binned[0], binned[1], binned[2], binned[3])

    cdef int view(self, idx n_rows, idx n_columns, dense, positions, starts, columns, values, center, double unit) except -1:
        self.n_rows, self.n_columns, self.unit = n_rows, n_columns, unit
        self.owners = dense if positions is None and starts is None else (dense, positions, starts, columns, values)
        self.arena = Arena.__new__(Arena)
        self.dense.column_stride = 1
        if dense is not None:
            self.read_layout(dense)
            self.positions = <const int64_t*>get_address(positions, 8, self.dense.n_columns)
        cdef double* padded_center = self.arena.allocate_zeros(self.dense.n_columns)
        cdef const double* input_center = get_input(center, n_columns)
        cdef idx j
        self.dense.center, self.dense.is_centered = padded_center, input_center != NULL
        if input_center:
            for j in range(self.dense.n_columns):
                padded_center[j] = input_center[self.get_position(j)]
        if starts is not None:
            self.sparse.starts = <const int64_t*>get_address(starts, 8, n_rows + 1)
            self.sparse.columns = <const int32_t*>get_address(columns, 4, self.sparse.starts[n_rows])
            self.sparse.is_float32 = values is not None and values.itemsize == 4
            self.sparse.values = get_address(values, 4 if self.sparse.is_float32 else 8, self.sparse.starts[n_rows])
        return 0

    cdef int view_binned(self, starts, segments, fractions, continues) except -1:
        cdef Binned* binned = &self.binned
        self.owners = self.owners, starts, segments, fractions, continues
        binned.n_columns, binned.is_compact = self.n_columns, fractions.itemsize == 4
        binned.starts = <const int64_t*>get_address(starts, 8, self.n_rows + 1)
        binned.segments = get_address(segments, 2 if binned.is_compact else 4, binned.starts[self.n_rows])
        binned.fractions = get_address(fractions, 4 if binned.is_compact else 8, binned.starts[self.n_rows])
        binned.continues = <const uint8_t*>get_address(continues, 1, self.n_columns)
        return 0

    cdef int read_layout(self, array) except -1:
        cdef PyArrayObject* view = as_array(array)
        cdef idx size = PyArray_ITEMSIZE(view)
        if PyArray_NDIM(view) != 2 or PyArray_DIMS(view)[0] != self.n_rows or PyArray_DIMS(view)[1] > self.n_columns:
            raise ValueError("the dense columns do not match the matrix's shape")
        self.dense.values, self.dense.is_float32, self.dense.n_columns = PyArray_DATA(view), size == 4, PyArray_DIMS(view)[1]
        self.dense.row_stride, self.dense.column_stride = PyArray_STRIDES(view)[0] // size, PyArray_STRIDES(view)[1] // size
        if PyArray_CHKFLAGS(view, NPY_ARRAY_C_CONTIGUOUS):  # the stride of an axis of length one may be anything
            self.dense.row_stride, self.dense.column_stride = self.dense.n_columns, 1
        if self.dense.n_columns == 1 and self.dense.row_stride == 1:
            self.dense.column_stride = 0  # one column is faster read as column-major
        if self.dense.row_stride != 1 and self.dense.column_stride != 1:
            raise ValueError("a kernel needs a matrix with contiguous rows or columns")
        return 0

    cdef inline idx get_position(self, idx dense_column) noexcept nogil:
        return self.positions[dense_column] if self.positions else dense_column

    cdef int check_range(self, idx start, idx stop) except -1:
        if not 0 <= start <= stop <= self.n_rows:
            raise IndexError(f"rows {start} to {stop} are out of range")
        return 0

    cdef inline bint has_entries(self) noexcept nogil:
        """Whether any column is sparse or binned."""
        return self.sparse.starts != NULL or self.binned.starts != NULL

    cdef inline double entries_per_row(self) noexcept:
        cdef idx count = self.sparse.starts[self.n_rows] if self.sparse.starts else 0
        return (count + (self.binned.starts[self.n_rows] if self.binned.starts else 0)) / <double>max(self.n_rows, 1)

    cdef inline double get_gram_entries_per_row(self) noexcept:
        """In a Gram matrix a binned entry counts twice: once for each end of its segment."""
        return self.entries_per_row() + (self.binned.starts[self.n_rows] / <double>max(self.n_rows, 1) if self.binned.starts else 0)

    cpdef double get_pass_cost(self, idx n_outputs) noexcept:
        return self.n_rows * get_pass_row_cost(self.dense.n_columns, self.entries_per_row(), n_outputs)

    cdef double get_hessian_cost(self, idx n_rows, idx selected_count, idx n_outputs) noexcept:
        cdef double d = self.dense.n_columns, entries = self.entries_per_row()
        return n_rows * (get_pass_row_cost(d, entries, n_outputs) + get_gram_row_cost(selected_count, self.n_columns, d, self.get_gram_entries_per_row(), n_outputs))

    cdef inline idx get_row_bytes(self) noexcept nogil:
        return max(1, self.dense.n_columns * (4 if self.dense.is_float32 else 8))

    cdef bint is_streamed(self, idx n_outputs, idx n_rows) noexcept:
        """Whether to read STREAMS address ranges concurrently, which saturates the memory bandwidth."""
        is_row_major = self.dense.column_stride == 1 and not self.has_entries()
        return n_outputs == 1 and is_row_major and self.get_row_bytes() % CRITICAL_STRIDE != 0 and n_rows * self.get_row_bytes() > STREAMED_BYTES

    cdef inline idx get_chunk_rows(self) noexcept nogil:
        return STREAMS * min(max(STREAM_BYTES // self.get_row_bytes(), 2 if self.get_row_bytes() < 2048 else 1), 4)

    cdef idx get_block_rows(self, idx n_outputs, idx n_rows, bint streamed) noexcept:
        cdef idx rows
        if n_outputs > 1:
            rows = 32 if self.dense.n_columns < 400 or self.dense.column_stride != 1 else 16
        elif self.has_entries() and not self.dense.n_columns:
            rows = 64
        elif streamed:
            rows = self.get_chunk_rows() * round_down_to_odd(min(max(8 * BLOCK_BYTES // self.get_chunk_rows() // self.get_row_bytes(), 1), MAX_BLOCK_CHUNKS))
        elif self.dense.column_stride == 1:
            rows = min(max(BLOCK_BYTES // self.get_row_bytes() // 8 * 8, 8), 128)
        elif self.dense.n_columns <= 12 or n_rows * self.get_row_bytes() < STREAMED_BYTES:
            rows = 64 if self.dense.n_columns <= 12 else 256
        else:  # too many columns for each to be a stream, so they are read in long segments
            rows = min(2048 if self.dense.is_float32 and self.dense.n_columns < PREFETCH_MIN_COLUMNS else 1024, 512 * LANES)  # the accumulator limits it
        return min(rows, round_up(max(n_rows, 1), 8))

    def estimate_column_centers(self, out):
        """Write each dense column's median of medians of nine rows: a center that is robust to outliers."""
        cdef double* center = get_output(out, self.n_columns)
        cdef double values[9]
        cdef idx rows[9]
        cdef idx i, j
        for i in range(9):
            rows[i] = self.n_rows * (2 * i + 1) // 18
        for j in range(self.dense.n_columns if self.n_rows else 0):
            for i in range(9):
                values[i] = get_dense_value(&self.dense, rows[i], j)
            for i in range(3):
                values[i] = get_median(values[i], values[i + 3], values[i + 6])
            center[self.get_position(j)] = get_median(values[0], values[1], values[2])


cdef inline idx round_down_to_odd(idx n) noexcept nogil:
    return (n - 1) | 1 if n else 0


cdef inline double get_median(double a, double b, double c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))
