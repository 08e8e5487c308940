# Scores and probabilities for each row.
# Uses: matrix/{matrix,block_iterator}, losses/losses, threading/workers.

cpdef enum Prediction:
    SCORES
    PROBABILITIES
    LOG_PROBABILITIES


@cython.final
@cython.no_gc
cdef class PredictionTask(Task):
    cdef BlockIterator iterator
    cdef Prediction kind
    cdef idx start, stop, out_stride
    cdef bint is_streamed
    cdef double* out
    cdef double* buffer  # for a block with scattered rows, or a row count that is no multiple of LANES
    cdef double* nonfinite_count

    def __init__(self, idx start, idx stop, Matrix matrix, coef, intercept, offset, Prediction kind, out):
        cdef idx n_outputs = len(intercept)
        cdef bint streamed = matrix.is_streamed(n_outputs, stop - start)
        self.iterator = create_iterator(matrix, n_outputs, matrix.get_block_rows(n_outputs, stop - start, streamed), n_outputs > 1)
        self.iterator.load_coefficients(
            &self.iterator.coefficients, get_input(coef, matrix.n_columns * n_outputs), get_input(intercept, n_outputs), get_input(offset, stop * n_outputs)
        )
        self.start, self.stop, self.is_streamed = start, stop, streamed
        self.kind, self.out_stride = kind, n_outputs if kind == SCORES else max(n_outputs, 2)
        self.out, self.buffer = get_output(out, stop * self.out_stride), self.iterator.arena.allocate_zeros(self.iterator.capacity * self.out_stride)
        self.result = zeros(1)
        self.nonfinite_count = get_output(self.result, 1)

    cdef void run(self) noexcept nogil:
        cdef const Block* block = &self.iterator.block
        cdef idx i, out_stride = self.out_stride
        cdef vec nan_detector = vsplat(0)
        self.iterator.begin(self.start, self.stop, NULL, self.is_streamed)
        while self.iterator.advance():
            self.iterator.compute_scores(&self.iterator.coefficients)
            for i from 0 <= i < block.n * block.width by LANES:
                nan_detector += 0.0 * load(block.z + i, block.n * block.width - i)
            if self.kind == SCORES:
                write_rows(block, block.z, block.width, self.out, out_stride)
            elif block.gap or block.n % LANES:
                write_probabilities(block, self.kind == LOG_PROBABILITIES, self.buffer, out_stride)
                write_rows(block, self.buffer, out_stride, self.out, out_stride)
            else:
                write_probabilities(block, self.kind == LOG_PROBABILITIES, self.out + block.start * out_stride, out_stride)
        self.nonfinite_count[0] = vsum(nan_detector) != 0


cdef inline void write_rows(const Block* block, const double* values, idx width, double* out, idx out_stride) noexcept nogil:
    cdef idx i
    if block.gap:  # only with one output, so a row has one value or two
        for i in range(block.n):
            out[block.rows[i] * out_stride] = values[i * out_stride]
            out[block.rows[i] * out_stride + out_stride - 1] = values[i * out_stride + out_stride - 1]
    elif width == out_stride:
        memcpy(out + block.start * out_stride, values, block.n * out_stride * 8)
    else:
        for i in range(block.n):
            memcpy(out + (block.start + i) * out_stride, values + i * width, out_stride * 8)


def predict(Matrix matrix, coef, intercept, offset, kind, out, n_jobs):
    """Fill `out`, and return whether every score was finite."""
    nonfinite_count = sum_tasks(
        PredictionTask, (matrix, coef, intercept, offset, kind, out),
        matrix.n_rows, matrix.get_pass_cost(len(intercept)), 0, n_jobs, matrix.sparse.starts,
    )
    return get_input(nonfinite_count, 1)[0] == 0
