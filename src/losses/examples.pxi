# A matrix with its labels, and the base class of the tasks that read both.
# Uses: matrix/{matrix,block_iterator}, losses/losses, threading/workers.

@cython.final
@cython.no_gc
cdef class Examples:
    """A matrix with its labels, weights and offsets. The caller has checked the class codes."""

    cdef Matrix matrix
    cdef Loss loss
    cdef idx n_outputs, n_parameters
    cdef const void* y
    cdef idx label_size  # uint8 or int32 class codes, or float64 targets
    cdef const double* shares  # `y`, if it has the softmax's soft labels as [row, class]; else NULL
    cdef const double* weight
    cdef const double* offset
    cdef object label_owner, weight_owner, offset_owner, n_jobs
    cdef public ColumnSums column_sums  # if set, for an all-dense matrix, the first evaluation fills it

    def __init__(self, Matrix matrix, Loss loss, idx n_outputs, y, weight, offset, n_jobs):
        self.view(matrix, loss, n_outputs, y, weight, offset, n_jobs)

    cdef int view(self, Matrix matrix, Loss loss, idx n_outputs, y, weight, offset, n_jobs) except -1:
        self.matrix, self.loss, self.n_outputs, self.n_jobs = matrix, loss, n_outputs, n_jobs
        self.n_parameters = (matrix.n_columns + 1) * n_outputs
        self.label_owner, self.weight_owner, self.offset_owner = y, weight, offset
        self.label_size = PyArray_ITEMSIZE(as_array(y))
        self.y = get_address(y, self.label_size, matrix.n_rows)
        self.shares = get_input(y, matrix.n_rows * n_outputs) if loss == SOFTMAX and self.label_size == 8 else NULL
        self.weight = get_input(weight, matrix.n_rows)
        self.offset = get_input(offset, matrix.n_rows * n_outputs)
        return 0

    cdef void load_labels(self, Block* block) noexcept nogil:
        cdef idx i
        if self.label_size == 1:
            gather_rows(<const uint8_t*>self.y, block, block.y)
        elif self.label_size == 4:
            gather_rows(<const int32_t*>self.y, block, block.y)
        else:
            gather_rows(<const double*>self.y, block, block.y)
        block.weighted, block.shares = self.weight != NULL, self.shares
        if self.weight:
            gather_rows(self.weight, block, block.weight)
        elif self.n_outputs > 1:
            for i in range(block.n):
                block.weight[i] = 1


ctypedef fused row_value:
    uint8_t
    int32_t
    double


cdef inline void prefetch_streams(const void* values, idx size, const Block* block) noexcept nogil:
    """For a later block. The hardware follows only so many streams, and the matrix's come first."""
    cdef idx r, line, run = block.n // STREAMS * size
    for r in range(STREAMS):
        for line in range(0, run, 64):
            prefetch(values, (block.start + r * block.gap) * size + max(run, 64) + line)


cdef inline void gather_rows(const row_value* values, const Block* block, double* out) noexcept nogil:
    cdef idx i, r, n = block.n, gap = block.gap
    if gap:
        prefetch_streams(values, sizeof(row_value), block)
        values += block.start
        for i in range(n // STREAMS):
            for r in range(STREAMS):
                out[i * STREAMS + r] = values[r * gap + i]
    elif block.start >= 0:
        values += block.start
        for i in range(n):
            out[i] = values[i]
    else:
        for i in range(n):
            out[i] = values[block.rows[i]]


cdef struct Sample:
    const int64_t* rows  # NULL for all rows
    const double* inflation  # a factor on the weight of each of `rows`
    idx count


@cython.no_gc
cdef class RowTask(Task):
    """Sums over a range of rows. It can run again, on another range or other contents of `theta`."""

    cdef Examples examples
    cdef BlockIterator iterator
    cdef idx start, stop, length
    cdef Sample sample  # `start` and `stop` index its rows
    cdef const double* theta  # [column, output], with the intercepts as the last row
    cdef double* out

    cdef int prepare(self, idx start, idx stop, Examples examples, theta, idx capacity, bint packs, idx length) except -1:
        self.start, self.stop, self.examples, self.length = start, stop, examples, length
        self.theta = get_input(theta, examples.n_parameters)
        self.iterator = create_iterator(examples.matrix, examples.n_outputs, capacity, packs)
        self.result = empty(length)
        self.out = get_output(self.result, length)
        return 0

    cdef inline void load_theta(self, Coefficients* target, const double* theta, const double* offset) noexcept nogil:
        self.iterator.load_coefficients(target, theta, theta + self.examples.n_parameters - self.examples.n_outputs, offset)

    cdef void begin(self, bint is_streamed) noexcept nogil:
        self.iterator.begin(self.start, self.stop, self.sample.rows, is_streamed)
        self.load_theta(&self.iterator.coefficients, self.theta, self.examples.offset)
        memset(self.out, 0, self.length * 8)

    cdef void load_inflated_labels(self) noexcept nogil:
        """Always sets block.weight, and includes the sample's inflation in it."""
        cdef Block* block = &self.iterator.block
        cdef const double* inflation = self.sample.inflation + self.iterator.first - block.n
        cdef idx i
        self.examples.load_labels(block)
        for i in range(0 if block.weighted else block.n):
            block.weight[i] = 1
        for i in range(block.n if self.sample.inflation else 0):
            block.weight[i] *= inflation[i]
        for i in range(block.n, round_up(block.n, 8)):
            block.weight[i] = 0

    cdef void merge_into(self, double* total) noexcept nogil:
        cdef const double* terms = self.out
        cdef idx i
        for i in range(self.length):
            total[i] += terms[i]
