# The hot loop: scores, loss and gradient from one read of the matrix.
# Uses: losses/{examples,losses}, matrix/{block_iterator,dense,sparse}, threading/workers.

@cython.final
@cython.no_gc
cdef class EvaluationTask(RowTask):
    cdef bint has_gradient, has_moments, has_curvature, is_streamed
    cdef uint16_t* quantized_curvatures  # of each row, summed over the classes; NULL to record none
    cdef double* row_curvatures  # the same in full precision, or NULL
    cdef double* column_sums  # for examples.column_sums

    def __init__(self, idx start, idx stop, Examples examples, theta, bint gradient, bint moments):
        cdef Matrix matrix = examples.matrix
        cdef idx n_outputs = examples.n_outputs
        self.has_gradient, self.has_moments = gradient, moments
        self.has_curvature = moments or (n_outputs == 1 and matrix.has_entries())  # there it is nearly free
        self.is_streamed = matrix.is_streamed(n_outputs, stop - start)
        self.prepare(
            start, stop, examples, theta, matrix.get_block_rows(n_outputs, stop - start, self.is_streamed),
            n_outputs > 1, examples.n_parameters + <idx>N_TOTALS + 2 * matrix.n_columns * moments,
        )
        self.iterator.enable_gradient()
        if moments:
            self.iterator.enable_moments()
        if examples.column_sums is not None:
            self.column_sums = self.iterator.arena.allocate(round_up(matrix.n_columns, 8))

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef idx slot = self.examples.column_sums.find_empty_slot(self.start, self.stop) if self.column_sums else -1
        self.begin(self.is_streamed)
        if slot >= 0:
            memset(self.column_sums, 0, self.examples.matrix.n_columns * 8)
        while self.iterator.advance():
            self.examples.load_labels(block)
            if block.gap:
                self.run_streamed_block(slot >= 0)
            else:
                self.iterator.compute_scores(&self.iterator.coefficients)
                apply_loss(self.examples.loss, block)
                if self.has_gradient:
                    self.iterator.add_gradient(self.out)
            if self.quantized_curvatures or self.row_curvatures or self.has_curvature:
                self.add_curvatures()
            self.iterator.accumulate_loss()
            if slot >= 0 and not block.gap:
                self.iterator.add_column_sums(self.load_row_weights(block), self.column_sums, NULL)
        self.iterator.write_gradient(self.out)
        if slot >= 0:
            self.examples.column_sums.record(slot, self.start, self.stop, self.column_sums)
        if self.has_moments:
            self.iterator.write_moments(self.out + self.examples.n_parameters + <idx>N_TOTALS)

    cdef inline const double* load_row_weights(self, const Block* block) noexcept nogil:
        """With zeros as padding. It overwrites the scores."""
        cdef idx i
        for i in range(round_up(block.n, 8)):
            block.z[i] = 0 if i >= block.n else block.weight[i] if block.weighted else 1
        return block.z

    cdef void run_streamed_block(self, bint sums_columns) noexcept nogil:
        """So few rows at a time that the streams refill during their loss and gradient."""
        cdef Block chunk = self.iterator.block
        cdef double* intercept_gradient = self.iterator.intercept_gradient
        cdef const Dense* dense = &self.iterator.matrix.dense
        cdef idx n = self.iterator.matrix.get_chunk_rows(), _
        self.iterator.initialize_scores(&self.iterator.coefficients)
        chunk.n = n
        for _ in range(self.iterator.block.n // n):
            add_dense_scores(dense, chunk.start, n, chunk.gap, self.iterator.coefficients.dense, chunk.z)
            apply_loss(self.examples.loss, &chunk)
            if self.has_gradient:
                add_dense_sums(dense, chunk.start, n, chunk.gap, chunk.residual, self.iterator.dense_gradient, NULL)
            if sums_columns:
                add_dense_sums(dense, chunk.start, n, chunk.gap, self.load_row_weights(&chunk), self.column_sums, NULL)
            chunk.start += n // STREAMS
            chunk.z, chunk.y, chunk.weight = chunk.z + n, chunk.y + n, chunk.weight + n
            chunk.residual, chunk.curvature = chunk.residual + n, chunk.curvature + n
        intercept_gradient[0] += sum_values(self.iterator.block.residual, self.iterator.block.n)

    cdef inline void add_curvatures(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef double* curvatures = block.curvature if block.n_outputs == 1 else block.z
        cdef double* totals = self.out + self.examples.n_parameters
        cdef idx i
        for i in range(round_up(block.n, 8) if block.n_outputs > 1 else 0):
            curvatures[i] = sum_values(block.curvature + i * block.width, block.width) if i < block.n else 0
        totals[<idx>CURVATURE] += sum_values(curvatures, block.n)
        if self.quantized_curvatures:
            write_quantized(block, curvatures, self.quantized_curvatures)
        for i in range(block.n if self.row_curvatures else 0):
            self.row_curvatures[block.rows[i] if block.gap else block.start + i] = curvatures[i]
        if self.has_moments:
            self.iterator.add_moments(curvatures, totals + <idx>N_TOTALS)


cdef inline void write_quantized(const Block* block, const double* values, uint16_t* out) noexcept nogil:
    cdef idx i, r, n = block.n, gap = block.gap
    if gap:
        prefetch_streams(out, 2, block)
    out += block.start
    for i in range(n // STREAMS if gap else 0):
        for r in range(STREAMS):
            out[r * gap + i] = quantize(values[i * STREAMS + r])
    for i in range(0 if gap else n):
        out[i] = quantize(values[i])


cpdef evaluate(Examples examples, theta, gradient=True, moments=False):
    """Return the gradient, then the Totals, then any moments[column, 2].

    The moments are the columns' sums and sums of squares, weighted by each row's curvature.
    """
    cdef Matrix matrix = examples.matrix
    return sum_tasks(
        EvaluationTask, (examples, theta, gradient, moments), matrix.n_rows,
        matrix.get_pass_cost(examples.n_outputs), len(theta), examples.n_jobs, matrix.sparse.starts,
    )
