# X' v and the rows' squared norms. X v is in losses/predict.
# Uses: matrix/{matrix,block_iterator,dense,sparse}, threading/workers.

@cython.final
@cython.no_gc
cdef class TransposedProductTask(Task):
    cdef BlockIterator iterator
    cdef idx start, stop, length
    cdef const double* values
    cdef double* out

    def __init__(self, idx start, idx stop, Matrix matrix, values, idx n_outputs):
        self.iterator = create_iterator(matrix, n_outputs, matrix.get_block_rows(n_outputs, stop - start, False), n_outputs > 1)
        self.iterator.enable_gradient()
        self.start, self.stop, self.values = start, stop, get_input(values, stop * n_outputs)
        self.length = (matrix.n_columns + 1) * n_outputs + <idx>N_TOTALS
        self.result = empty(self.length)
        self.out = get_output(self.result, self.length)

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef idx i, k, n_outputs = block.n_outputs
        self.iterator.begin(self.start, self.stop, NULL, False)
        memset(self.out, 0, self.length * 8)
        while self.iterator.advance():
            for i in range(round_up(block.n, 8)):
                for k in range(n_outputs):
                    block.residual[i * block.width + k] = self.values[(block.start + i) * n_outputs + k] if i < block.n else 0
            self.iterator.add_gradient(self.out)
        self.iterator.write_gradient(self.out)


def multiply_transposed(Matrix matrix, values, n_jobs):
    """Return X' values for values[row, output], in the layout of theta."""
    cdef idx n_outputs = values.shape[1], size = (matrix.n_columns + 1) * n_outputs
    return sum_tasks(
        TransposedProductTask, (matrix, values, n_outputs), matrix.n_rows,
        matrix.get_pass_cost(n_outputs) / 2, size, n_jobs, matrix.sparse.starts,
    )[:size]


cdef void add_dense_norms(
    const real* x, const Dense* dense, idx n, const double* scales, double* norms
) noexcept nogil:
    cdef vec value, squares
    cdef idx i, j, d = dense.n_columns
    if dense.column_stride == 1:
        for i in range(n):
            squares = vsplat(0)
            for j from 0 <= j < d by LANES:
                value = load(x + i * dense.row_stride + j, d - j) - vload(dense.center + j)
                squares += vload(scales + j) * value * value
            norms[i] += vsum(squares)
        return
    for j in range(d):
        for i from 0 <= i < n by LANES:
            value = load(x + j * dense.column_stride + i, n - i) - dense.center[j]
            vadd(norms + i, scales[j] * value * value)


cdef void compute_row_norms(BlockIterator iterator) noexcept nogil:
    """Set block.z to each row's sum of coefficient * (x - center)^2, the intercept's column included."""
    cdef Block* block = &iterator.block
    cdef const Dense* dense = &iterator.matrix.dense
    cdef const Sparse* sparse = &iterator.matrix.sparse
    cdef const Coefficients* scales = &iterator.coefficients
    cdef idx i, at, first = block.start * dense.row_stride
    cdef double value
    iterator.initialize_scores(scales)
    if dense.is_float32:
        add_dense_norms(<const float*>dense.values + first, dense, block.n, scales.dense, block.z)
    elif dense.n_columns:
        add_dense_norms(<const double*>dense.values + first, dense, block.n, scales.dense, block.z)
    if iterator.matrix.binned.starts:  # an upper bound, since a fraction is at least its square
        add_binned_scores(&iterator.matrix.binned, block, scales.curves)
    if sparse.starts and not sparse.values:
        add_sparse_scores(sparse, block, scales.all)
    elif sparse.starts:
        for i in range(block.n):
            for at in range(sparse.starts[block.start + i], sparse.starts[block.start + i + 1]):
                value = get_sparse_value(sparse, at)
                block.z[i] += scales.all[sparse.columns[at]] * value * value


@cython.no_gc
cdef class WeightedTask(Task):
    """Sums over rows with a given weight for each, which for a list of `rows` is in the list's order."""

    cdef BlockIterator iterator
    cdef idx start, stop, length
    cdef const int64_t* rows
    cdef const double* weight
    cdef double* out

    cdef int prepare(self, idx start, idx stop, BlockIterator iterator, weight, rows, idx length) except -1:
        self.start, self.stop, self.iterator, self.length = start, stop, iterator, length
        self.weight, self.rows = get_input(weight, stop), <const int64_t*>get_address(rows, 8, stop)
        self.result = empty(length)
        self.out = get_output(self.result, length)
        return 0

    cdef void load_weights(self, double* out) noexcept nogil:
        cdef idx i, n = self.iterator.block.n, first = self.iterator.first - n
        for i in range(round_up(n, 8)):
            out[i] = 0 if i >= n else self.weight[first + i] if self.weight else 1


@cython.final
@cython.no_gc
cdef class MomentTask(WeightedTask):
    def __init__(self, idx start, idx stop, Matrix matrix, weight):
        iterator = create_iterator(matrix, 1, matrix.get_block_rows(1, stop - start, False), False)
        self.prepare(start, stop, iterator, weight, None, 2 * matrix.n_columns)
        self.iterator.enable_moments()

    cdef void run(self) noexcept nogil:
        self.iterator.begin(self.start, self.stop, NULL, False)
        memset(self.out, 0, self.length * 8)
        while self.iterator.advance():
            self.load_weights(self.iterator.block.weight)
            self.iterator.add_moments(self.iterator.block.weight, self.out)
        self.iterator.write_moments(self.out)


def compute_moments(Matrix matrix, weight, n_jobs):
    """Return each centered column's weighted sum and sum of squares."""
    return sum_tasks(
        MomentTask, (matrix, weight), matrix.n_rows, matrix.get_pass_cost(1) / 2, 2 * matrix.n_columns, n_jobs, matrix.sparse.starts
    ).reshape(-1, 2)


@cython.final
@cython.no_gc
cdef class ColumnSumTask(WeightedTask):
    def __init__(self, idx start, idx stop, Matrix matrix, weight):
        iterator = create_iterator(matrix, 1, matrix.get_block_rows(1, stop - start, False), False)
        self.prepare(start, stop, iterator, weight, None, matrix.n_columns + 1 + <idx>N_TOTALS)
        self.iterator.enable_gradient()

    cdef void run(self) noexcept nogil:
        self.iterator.begin(self.start, self.stop, NULL, False)
        memset(self.out, 0, self.length * 8)
        while self.iterator.advance():
            self.load_weights(self.iterator.block.residual)
            self.iterator.add_gradient(self.out)
        self.iterator.write_gradient(self.out)


def compute_column_means(Matrix matrix, weight, double total_weight, n_jobs):
    """Return each column's weighted mean, with its center added back."""
    cdef idx j
    sums = sum_tasks(
        ColumnSumTask, (matrix, weight), matrix.n_rows, matrix.get_pass_cost(1) / 2, matrix.n_columns, n_jobs, matrix.sparse.starts
    )
    cdef const double* totals = get_input(sums, matrix.n_columns)
    means = empty(matrix.n_columns)
    cdef double* out = get_output(means, matrix.n_columns)
    for j in range(matrix.n_columns):
        out[j] = totals[j] / total_weight if total_weight else 0
    for j in range(matrix.dense.n_columns):
        out[matrix.get_position(j)] += matrix.dense.center[j]
    return means


@cython.final
@cython.no_gc
cdef class GramTask(WeightedTask):
    cdef Gram gram

    def __init__(self, idx start, idx stop, Matrix matrix, weight, rows, columns):
        cdef idx count = matrix.n_columns if columns is None else len(columns)
        iterator = create_iterator(matrix, 1, get_gram_block_rows(matrix, count, 1, stop - start), False)
        self.prepare(start, stop, iterator, weight, rows, (count + 1) * (count + 1))
        self.gram = Gram.__new__(Gram)
        self.gram.prepare(iterator, <const int64_t*>get_address(columns, 8, count), count, NULL)

    cdef void run(self) noexcept nogil:
        self.iterator.begin(self.start, self.stop, self.rows, False)
        while self.iterator.advance():
            self.gram.load_rows(self.iterator)
            self.load_weights(self.gram.factors)
            self.gram.add_rows(self.iterator)
        self.gram.write_symmetric(1, self.out)


def compute_gram(Matrix matrix, weight, columns, rows, n_jobs):
    """Return X' diag(weight) X for `columns` (None for all) and the intercept, from all rows or a list."""
    cdef idx n = matrix.n_rows if rows is None else len(rows)
    cdef idx count = matrix.n_columns if columns is None else len(columns)
    return sum_tasks(
        GramTask, (matrix, weight, rows, columns), n, matrix.get_hessian_cost(n, count, 1), get_matrix_cost(count + 1),
        n_jobs, matrix.sparse.starts if rows is None else NULL,
    ).reshape(count + 1, count + 1)
