# Iterates over rows in blocks that stay in cache from the scores to the gradient.
# Uses: matrix/{matrix,dense,sparse,binned}, simd/product, losses/losses, memory.

cpdef enum Totals:  # the sums that follow the gradient in a task's result
    LOSS
    CURVATURE  # the trace of the Hessian in the intercepts
    CHI_SQUARED  # of a dual correction
    SHRINKAGE  # of a dual correction: the fourth power of the largest 1 - q / p
    N_TOTALS = 8  # the rest is padding for whole vectors


cdef struct Coefficients:
    const double* all  # [column, output]
    const double* offset  # [row, output], or NULL
    double* dense  # [dense column, block.width]
    double* intercept
    double* curves  # the table of `build_curve_table`, or NULL


@cython.final
@cython.no_gc
cdef class BlockIterator:
    """One thread's workspace for a pass over a range of rows."""

    cdef Matrix matrix
    cdef Arena arena
    cdef Block block
    cdef idx capacity
    cdef idx first, stop  # the remaining rows, or their indices in `row_list`
    cdef const int64_t* row_list
    cdef idx gap, streamed  # the rows in each stream, and those of them already read
    cdef Coefficients coefficients
    cdef const int64_t* packed_columns  # the dense columns that are packed; NULL for all
    cdef Dense packed  # the block's dense rows as centered doubles, if they cannot be read in place
    cdef double* dense_gradient  # [dense column, block.width]
    cdef double* intercept_gradient
    cdef double* dense_moments  # sums, then sums of squares
    cdef double* gradient_histogram  # of the binned columns, or NULL
    cdef double* moment_histogram
    cdef double loss, compensation
    cdef idx accumulated_rows

    cdef int prepare(self, Matrix matrix, idx n_outputs, idx capacity, bint packs) except -1:
        cdef Arena arena = Arena.__new__(Arena)
        cdef idx width = 1 if n_outputs == 1 else round_up(n_outputs, LANES)
        cdef double* space = arena.allocate(capacity * (3 * width + 3) + width * LANES)
        self.matrix, self.arena, self.capacity = matrix, arena, capacity
        self.block.n_outputs, self.block.width = n_outputs, width
        self.block.rows = <int64_t*>space
        self.block.y = space + capacity
        self.block.weight = self.block.y + capacity
        self.block.z = self.block.weight + capacity
        self.block.residual = self.block.z + capacity * width
        self.block.curvature = self.block.residual + capacity * width
        self.block.lanes = self.block.curvature + capacity * width
        self.block.accumulator = arena.allocate_zeros(4 * LANES)
        reset_accumulator(&self.block)
        self.allocate_coefficients(&self.coefficients)
        if packs:
            self.enable_packing(NULL, matrix.dense.n_columns)
        return 0

    cdef int allocate_coefficients(self, Coefficients* coefficients) except -1:
        cdef idx size = round_up(self.matrix.dense.n_columns, 8) * self.block.width
        coefficients.dense = self.arena.allocate_zeros(size + self.block.width)
        coefficients.intercept = coefficients.dense + size
        if self.matrix.binned.starts:
            coefficients.curves = self.allocate_segment_table()
        return 0

    cdef double* allocate_segment_table(self) except NULL:
        return self.arena.allocate_zeros(2 * self.matrix.n_columns * self.block.width)

    cdef int enable_packing(self, const int64_t* columns, idx count) except -1:
        """Dense columns that are not among `columns` must have coefficients of zero."""
        self.packed_columns = columns
        self.packed.n_columns, self.packed.column_stride, self.packed.row_stride = count, 1, get_packed_stride(count)
        self.packed.center = self.arena.allocate_zeros(count)
        self.packed.values = self.arena.allocate(self.capacity * self.packed.row_stride)
        return 0

    cdef int enable_gradient(self) except -1:
        cdef idx size = round_up(self.matrix.dense.n_columns, 8) * self.block.width
        self.dense_gradient = self.arena.allocate(size + self.block.width)
        self.intercept_gradient = self.dense_gradient + size
        if self.matrix.binned.starts:
            self.gradient_histogram = self.allocate_segment_table()
        return 0

    cdef int enable_moments(self) except -1:
        self.dense_moments = self.arena.allocate(2 * round_up(self.matrix.dense.n_columns, 8))
        if self.matrix.binned.starts:
            self.moment_histogram = self.arena.allocate(3 * self.matrix.n_columns)
        return 0

    cdef inline bint has_theta_layout(self) noexcept nogil:
        return self.block.width == self.block.n_outputs and not self.matrix.positions

    cdef void load_coefficients(
        self, Coefficients* target, const double* coef, const double* intercept, const double* offset
    ) noexcept nogil:
        cdef idx j, k, column, n_outputs = self.block.n_outputs, count = self.matrix.dense.n_columns
        target.all, target.offset = coef, offset
        if self.has_theta_layout() and not self.packed_columns:
            memcpy(target.dense, coef, count * n_outputs * 8)
        else:
            for j in range(self.packed.n_columns if self.packed_columns else count):
                column = self.matrix.get_position(self.packed_columns[j] if self.packed_columns else j)
                for k in range(n_outputs):
                    target.dense[j * self.block.width + k] = coef[column * n_outputs + k]
        for k in range(n_outputs):
            target.intercept[k] = self.matrix.unit * intercept[k]
        if self.matrix.binned.starts:
            build_curve_table(&self.matrix.binned, &self.block, coef, target.curves)

    cdef void begin(self, idx start, idx stop, const int64_t* row_list, bint is_streamed) noexcept nogil:
        """Start on this range of the rows, or of `row_list` if that is not NULL."""
        self.arena.clear()
        self.first, self.stop, self.row_list = start, stop, row_list
        self.loss = self.compensation = self.accumulated_rows = self.gap = self.streamed = 0
        if is_streamed:
            self.open_window()
        if self.dense_gradient:
            memset(self.dense_gradient, 0, (self.intercept_gradient - self.dense_gradient + self.block.width) * 8)

    cdef inline void open_window(self) noexcept nogil:
        """The streams share one window after another, so that a mapped file is still read in order."""
        cdef idx blocks = WINDOW_BYTES // (self.capacity * self.matrix.get_row_bytes()) + 1
        self.streamed = 0
        self.gap = round_down_to_odd(min(blocks, (self.stop - self.first) // self.capacity)) * (self.capacity // STREAMS)

    cdef inline bint advance(self) noexcept nogil:
        """Move to the next block: first those of the streams, then the remaining rows."""
        cdef Block* block = &self.block
        cdef int64_t* rows = block.rows
        cdef idx i, n = self.capacity, first = self.first, run = n // STREAMS
        if self.streamed < self.gap:
            block.n, block.start, block.gap = n, first + self.streamed, self.gap
            if self.streamed:
                for i in range(n):
                    rows[i] += run
            else:
                for i in range(n):
                    rows[i] = first + i % STREAMS * self.gap + i // STREAMS
            self.streamed += run
            if self.streamed == self.gap:
                self.first += STREAMS * self.gap
                self.open_window()
            return True
        n = min(n, self.stop - first)
        block.n, block.start, block.gap, self.first = n, -1 if self.row_list else first, 0, first + n
        if self.row_list:
            memcpy(rows, self.row_list + first, n * 8)
        elif self.packed.values or self.matrix.has_entries() or self.coefficients.offset:
            for i in range(n):
                rows[i] = first + i
        if n > 0 and self.packed.n_columns:
            pack_rows(
                &self.matrix.dense, block, self.packed_columns, self.packed.n_columns,
                <double*>self.packed.values, self.packed.row_stride,
            )
        return n > 0

    cdef void initialize_scores(self, const Coefficients* coefficients) noexcept nogil:
        """Set block.z to the intercepts plus the offsets."""
        cdef Block* block = &self.block
        cdef double* z = block.z
        cdef idx i, k, width = block.width, n_outputs = block.n_outputs, padded = round_up(block.n, 8)
        cdef vec intercept = vsplat(coefficients.intercept[0])
        if n_outputs == 1:
            for i from 0 <= i < padded by LANES:
                vstore(z + i, intercept)
        else:
            for i in range(padded):
                for k from 0 <= k < width by LANES:
                    vstore(z + i * width + k, vload(coefficients.intercept + k))
        if coefficients.offset:
            for i in range(block.n):
                for k in range(n_outputs):
                    z[i * width + k] += coefficients.offset[block.rows[i] * n_outputs + k]

    cdef void compute_scores(self, const Coefficients* coefficients) noexcept nogil:
        cdef Block* block = &self.block
        cdef const double* packed = <const double*>self.packed.values
        cdef Product shape = Product(self.packed.n_columns, self.packed.row_stride, 1, block.width, block.width, NULL, 0, 0)
        self.initialize_scores(coefficients)
        if self.matrix.dense.n_columns and not packed:
            add_dense_scores(&self.matrix.dense, block.start, block.n, block.gap, coefficients.dense, block.z)
        elif self.packed.n_columns and block.n_outputs == 1:
            add_dense_scores(&self.packed, 0, block.n, 0, coefficients.dense, block.z)
        elif self.packed.n_columns:
            multiply(&shape, block.n, block.width, packed, coefficients.dense, block.z)
        if self.matrix.sparse.starts:
            add_sparse_scores(&self.matrix.sparse, block, coefficients.all)
        if self.matrix.binned.starts:
            add_binned_scores(&self.matrix.binned, block, coefficients.curves)

    cdef void add_column_sums(self, const double* factor, double* sums, double* squares) noexcept nogil:
        if self.packed.values:
            add_dense_sums(&self.packed, 0, self.block.n, 0, factor, sums, squares)
        else:
            add_dense_sums(&self.matrix.dense, self.block.start, self.block.n, self.block.gap, factor, sums, squares)

    cdef void add_moments(self, const double* weight, double* out) noexcept nogil:
        """Add to out[column] = (X' weight, (X * X)' weight). `write_moments` completes it."""
        cdef idx padded = round_up(self.matrix.dense.n_columns, 8)
        if padded:
            self.add_column_sums(weight, self.dense_moments, self.dense_moments + padded)
        if self.matrix.sparse.starts:
            add_sparse_moments(&self.matrix.sparse, &self.block, weight, out)
        if self.moment_histogram:
            add_binned_moments(&self.matrix.binned, &self.block, weight, self.moment_histogram)

    cdef void write_moments(self, double* out) noexcept nogil:
        cdef idx j, padded = round_up(self.matrix.dense.n_columns, 8)
        for j in range(self.matrix.dense.n_columns):
            out[2 * self.matrix.get_position(j)] += self.dense_moments[j]
            out[2 * self.matrix.get_position(j) + 1] += self.dense_moments[padded + j]
        memset(self.dense_moments, 0, 2 * padded * 8)
        if self.moment_histogram:
            flush_binned_moments(&self.matrix.binned, self.moment_histogram, out)

    cdef inline void accumulate_loss(self) noexcept nogil:
        """Call after each block. Kahan summation, since a line search compares sums of millions of rows."""
        cdef double term, loss
        self.accumulated_rows += self.block.n
        if self.accumulated_rows >= ACCUMULATOR_ROWS:
            term, self.accumulated_rows = flush_loss(&self.block) - self.compensation, 0
            loss = self.loss + term
            self.compensation, self.loss = (loss - self.loss) - term, loss

    cdef void add_gradient(self, double* out) noexcept nogil:
        """Add X' block.residual: the sparse columns' part to `out` now, and the rest in `write_gradient`."""
        if self.matrix.sparse.starts:
            add_sparse_gradient(&self.matrix.sparse, &self.block, out)
        if self.gradient_histogram:
            add_binned_histogram(&self.matrix.binned, &self.block, self.block.residual, self.gradient_histogram)
        self.add_dense_gradient()

    cdef void add_dense_gradient(self) noexcept nogil:
        cdef Block* block = &self.block
        cdef const Dense* dense = &self.matrix.dense
        cdef idx i, width = block.width, row_bytes = dense.row_stride * (4 if dense.is_float32 else 8)
        cdef Product shape = Product(block.n, 1, self.packed.row_stride, width, width, NULL, 0, 0)
        if block.n_outputs == 1:
            self.intercept_gradient[0] += sum_values(block.residual, block.n)
            if dense.n_columns:
                self.add_column_sums(block.residual, self.dense_gradient, NULL)
            return
        for i in range(block.n):
            add_multiple(self.intercept_gradient, 1.0, block.residual + i * width, width)
        if dense.column_stride == 1 and dense.n_columns and block.start >= 0:
            shape.fetch = <const char*>dense.values + block.start * row_bytes
            shape.fetch_from = shape.fetch_bytes = block.n * row_bytes
        multiply(&shape, self.packed.n_columns, width, <double*>self.packed.values, block.residual, self.dense_gradient)

    cdef void write_gradient(self, double* out) noexcept nogil:
        """Complete the gradient in `out`, and write the loss after it."""
        cdef idx j, k, n_outputs = self.block.n_outputs, d = self.matrix.dense.n_columns
        cdef double* intercepts = out + self.matrix.n_columns * n_outputs
        cdef const double* dense_part = self.dense_gradient
        if self.has_theta_layout():
            for j in range(d * n_outputs):
                out[j] += dense_part[j]
        else:
            for j in range(d):
                for k in range(n_outputs):
                    out[self.matrix.get_position(j) * n_outputs + k] += dense_part[j * self.block.width + k]
        if self.gradient_histogram:
            flush_histogram(&self.matrix.binned, &self.block, self.gradient_histogram, out)
        for k in range(n_outputs):
            intercepts[k] += self.matrix.unit * self.intercept_gradient[k]
        intercepts[n_outputs + <idx>LOSS] = self.loss + (flush_loss(&self.block) - self.compensation)


cdef inline idx get_packed_stride(idx n_columns) noexcept nogil:
    """Includes the intercept's column and a tile's overrun. Long rows get an odd number of cache
    lines, so that they map to different cache sets."""
    return round_up(n_columns + 4, 8) | 8 * (n_columns > 20)


cdef BlockIterator create_iterator(Matrix matrix, idx n_outputs, idx capacity, bint packs):
    cdef BlockIterator iterator = BlockIterator.__new__(BlockIterator)
    iterator.prepare(matrix, n_outputs, capacity, packs)
    return iterator
