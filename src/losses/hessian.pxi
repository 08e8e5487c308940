# The loss's Hessian, on all or some rows and columns, as a matrix or as its triangular root.
# Uses: losses/{examples,losses}, matrix/{gram,block_iterator}, threading/workers.

cdef void compute_damped_probabilities(const Block* block, double damping) noexcept nogil:
    """Set block.residual to (1 - damping) p + damping y, for the softmax."""
    cdef idx i, k
    write_probabilities(block, False, block.residual, block.width)
    for i in range(block.n * block.width if damping else 0):
        block.residual[i] *= 1 - damping
    for i in range(block.n if damping else 0):
        if not block.shares:
            block.residual[i * block.width + <idx>block.y[i]] += damping
        for k in range(block.n_outputs if block.shares else 0):
            block.residual[i * block.width + k] += damping * block.shares[block.rows[i] * block.n_outputs + k]


cdef void compute_pair_products(const Block* block, double* out, idx n_pairs) noexcept nogil:
    """out[row, pair] = weight * p_k * p_l for l < k, with p in block.residual."""
    cdef const double* p
    cdef double* line
    cdef double factor
    cdef idx i, k, l
    for i in range(block.n):
        p, line = block.residual + i * block.width, out + i * n_pairs
        for k in range(1, block.n_outputs):
            factor = block.weight[i] * p[k]
            for l from 0 <= l < k by LANES:  # the next class overwrites the overrun
                vstore(line + l, factor * vload(p + l))
            line += k


@cython.no_gc
cdef class SecondOrderTask(RowTask):
    # Damping mixes the label into p. That gives curvature to rows whose loss is nearly linear, in
    # any units of the columns, and none to rows that are already fitted.
    cdef double damping

    cdef void compute_curvatures(self, double* out) noexcept nogil:
        """Write each row's weighted curvature for one output, after `apply_loss`."""
        cdef const Block* block = &self.iterator.block
        cdef vec curvature
        cdef idx i
        for i from 0 <= i < block.n by LANES:
            curvature = vload(block.curvature + i) + self.damping * vabs(vload(block.residual + i))
            vstore(out + i, curvature * vload(block.weight + i) if not block.weighted else curvature)


@cython.no_gc
cdef class HessianTask(SecondOrderTask):
    """The result is the flat Hessian, after the gradient and the Totals if `gradient` is true."""

    cdef Gram gram
    cdef idx hessian_start

    def __init__(self, idx start, idx stop, Examples examples, theta, bint gradient, rows, inflation, columns):
        cdef Matrix matrix = examples.matrix
        cdef idx count = matrix.n_columns if columns is None else len(columns), side = (count + 1) * examples.n_outputs
        cdef idx capacity = get_gram_block_rows(matrix, count, examples.n_outputs, stop - start)
        self.hessian_start = (side + <idx>N_TOTALS) * gradient
        self.prepare(start, stop, examples, theta, capacity, False, self.hessian_start + side * side)
        self.sample = Sample(<const int64_t*>get_address(rows, 8, stop), get_input(inflation, stop), stop)
        self.gram = Gram.__new__(Gram)
        self.gram.prepare(self.iterator, <const int64_t*>get_address(columns, 8, count), count, self.theta)
        if gradient:
            self.iterator.enable_gradient()

    cdef void adjust(self) noexcept nogil:
        """A subclass may change the block's residuals and curvatures here."""

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        self.gram.reset()
        self.begin(False)
        while self.iterator.advance():
            self.load_inflated_labels()
            self.iterator.compute_scores(&self.iterator.coefficients)
            self.gram.load_rows(self.iterator)
            if self.hessian_start or block.n_outputs == 1:
                apply_loss(self.examples.loss, block)
            if self.hessian_start:
                self.adjust()
                self.iterator.add_gradient(self.out)
            self.iterator.accumulate_loss()
            if block.n_outputs == 1:
                self.compute_curvatures(self.gram.factors)
            else:
                compute_damped_probabilities(block, self.damping)
                compute_pair_products(block, self.gram.factors, self.gram.n_pairs)
            self.gram.add_rows(self.iterator)
        if self.hessian_start:
            self.iterator.write_gradient(self.out)
        self.gram.write_symmetric(block.n_outputs, self.out + self.hessian_start)


@cython.final
@cython.no_gc
cdef class HessianRootTask(SecondOrderTask):
    """The result is the column-major upper triangle R with R' R = H, by a QR factorization of the rows.

    Unlike a Gram matrix, it does not square the condition number.
    """

    cdef double* panel  # column-major [panel_rows, parameter]: rows whose products sum to the block's Hessian
    cdef double* workspace
    cdef double* row
    cdef double* class_factor
    cdef idx panel_rows

    def __init__(self, idx start, idx stop, Examples examples):
        cdef idx size = examples.n_parameters, n_outputs = examples.n_outputs
        cdef idx capacity = round_up(128 // max(n_outputs - 1, 1) + 1, 8)
        self.prepare(start, stop, examples, None, capacity, True, size * size)
        self.panel_rows = capacity * max(n_outputs - 1, 1)
        self.panel = self.iterator.arena.allocate((self.panel_rows + 2 * QR_BLOCK + 1) * size + 2 * n_outputs)
        self.workspace = self.panel + self.panel_rows * size
        self.row = self.workspace + 2 * QR_BLOCK * size
        self.class_factor = self.row + size

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef idx i, size = self.examples.n_parameters, rank = max(block.n_outputs - 1, 1)
        self.begin(False)
        while self.iterator.advance():
            self.load_inflated_labels()
            self.iterator.compute_scores(&self.iterator.coefficients)
            if block.n_outputs == 1:
                apply_loss(self.examples.loss, block)
                reset_accumulator(block)
                self.compute_curvatures(block.curvature)
            else:
                compute_damped_probabilities(block, self.damping)
            for i in range(block.n):
                self.expand_row(i)
                if block.n_outputs == 1:
                    self.class_factor[0] = sqrt(block.curvature[i])
                    self.write_panel_row(i)
                else:
                    self.write_softmax_rows(i)
            update_root(self.out, size, self.panel, block.n * rank, self.panel_rows, self.workspace)

    cdef void expand_row(self, idx i) noexcept nogil:
        cdef const Sparse* sparse = &self.iterator.matrix.sparse
        cdef const double* packed = <const double*>self.iterator.packed.values + i * self.iterator.packed.row_stride
        cdef idx j, row = self.iterator.block.rows[i], n_columns = self.iterator.matrix.n_columns
        memset(self.row, 0, n_columns * 8)
        for j in range(self.iterator.packed.n_columns):
            self.row[self.iterator.matrix.get_position(j)] = packed[j]
        if sparse.starts:
            for j in range(sparse.starts[row], sparse.starts[row + 1]):
                self.row[sparse.columns[j]] += get_sparse_value(sparse, j)
        if self.iterator.matrix.binned.starts:
            expand_binned_row(&self.iterator.matrix.binned, row, self.row)
        self.row[n_columns] = self.iterator.matrix.unit

    cdef void write_softmax_rows(self, idx i) noexcept nogil:
        """The Cholesky factor of Cov(p) in closed form: one binomial for each class against the later ones."""
        cdef const Block* block = &self.iterator.block
        cdef const double* p = block.residual + i * block.width
        cdef idx k, l, n_outputs = block.n_outputs
        cdef double tail = 0, scale
        memset(self.class_factor, 0, n_outputs * 8)
        for k in range(n_outputs - 2, -1, -1):
            tail += p[k + 1]
            scale = sqrt(block.weight[i] * p[k] * (tail / (p[k] + tail))) if tail else 0
            self.class_factor[k] = scale
            for l in range(k + 1, n_outputs):
                self.class_factor[l] = -scale * (p[l] / tail) if tail else 0
            self.write_panel_row(i * (n_outputs - 1) + k)

    cdef inline void write_panel_row(self, idx index) noexcept nogil:
        cdef idx j, k, n_outputs = self.examples.n_outputs
        for j in range(self.iterator.matrix.n_columns + 1):
            for k in range(n_outputs):
                self.panel[(j * n_outputs + k) * self.panel_rows + index] = self.row[j] * self.class_factor[k]

    cdef void merge_into(self, double* total) noexcept nogil:
        cdef idx size = self.examples.n_parameters
        update_root(total, size, self.out, size, size, self.workspace)


cpdef compute_hessian(Examples examples, theta, columns=None, rows=None, inflation=None):
    """For `columns` (None for all) and the intercept; with `rows`, each weighted by its `inflation`."""
    cdef Matrix matrix = examples.matrix
    cdef idx n = matrix.n_rows if rows is None else len(rows)
    cdef idx count = matrix.n_columns if columns is None else len(columns), side = (count + 1) * examples.n_outputs
    return sum_tasks(
        HessianTask, (examples, theta, False, rows, inflation, columns), n,
        matrix.get_hessian_cost(n, count, examples.n_outputs), get_matrix_cost(side),
        examples.n_jobs, matrix.sparse.starts if rows is None else NULL,
    ).reshape(side, side)


cdef second_order_sums(task_class, Examples examples, tuple arguments):
    cdef Matrix matrix = examples.matrix
    cdef double cost = matrix.get_hessian_cost(matrix.n_rows, matrix.n_columns, examples.n_outputs)
    return sum_tasks(
        task_class, arguments, matrix.n_rows, cost, get_matrix_cost(examples.n_parameters),
        examples.n_jobs, matrix.sparse.starts,
    )


@cython.final
@cython.no_gc
cdef class HessianProductTask(RowTask):
    """H times a direction, which takes the place of `theta`, from stored probabilities[row, class]."""

    cdef const double* probabilities

    def __init__(self, idx start, idx stop, Examples examples, direction, probabilities):
        cdef idx n_outputs = examples.n_outputs, capacity = examples.matrix.get_block_rows(n_outputs, stop - start, False)
        self.prepare(start, stop, examples, direction, capacity, n_outputs > 1, examples.n_parameters + <idx>N_TOTALS)
        self.probabilities = get_input(probabilities, stop * max(n_outputs, 2))
        self.iterator.enable_gradient()

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef const double* p
        cdef const double* u
        cdef double weight, mean
        cdef idx i, k, n_outputs = block.n_outputs
        self.begin(False)
        self.iterator.coefficients.offset = NULL
        while self.iterator.advance():
            self.iterator.compute_scores(&self.iterator.coefficients)
            memset(block.residual, 0, round_up(block.n, 8) * block.width * 8)
            for i in range(block.n):
                p, u = self.probabilities + (block.start + i) * max(n_outputs, 2), block.z + i * block.width
                weight = self.examples.weight[block.start + i] if self.examples.weight else 1.0
                if n_outputs == 1:
                    block.residual[i] = weight * p[0] * p[1] * u[0]
                    continue
                mean = dot(p, u, n_outputs)
                for k from 0 <= k < n_outputs by LANES:
                    vstore(block.residual + i * block.width + k, weight * load(p + k, n_outputs - k) * (vload(u + k) - mean))
            self.iterator.add_gradient(self.out)
        self.iterator.write_gradient(self.out)


def multiply_hessian(Examples examples, probabilities, direction):
    cdef Matrix matrix = examples.matrix
    return sum_tasks(
        HessianProductTask, (examples, direction, probabilities), matrix.n_rows,
        matrix.get_pass_cost(examples.n_outputs), len(direction), examples.n_jobs, matrix.sparse.starts,
    )[: len(direction)]
