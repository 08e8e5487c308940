# The oracle of a LikelihoodTask. It uses every row, and caches its last gradient and Hessian.
# Uses: solvers/{oracle,linear_algebra}, losses/likelihood.

@cython.final
@cython.no_gc
cdef class LikelihoodOracle(Oracle):
    cdef object task_class
    cdef tuple arguments
    cdef Examples examples
    cdef Arena arena
    cdef Worker* workers
    cdef idx max_threads
    cdef double work  # since the last check for Ctrl-C
    cdef TaskPool gradient_pool, hessian_pool, correction_pool
    cdef double* gradient_theta
    cdef double* sums
    cdef double* hessian_theta
    cdef double* hessian
    cdef double* scratch

    def __init__(self, task_class, Examples examples, tuple arguments, idx size, idx n_rows, double row_cost):
        """`row_cost` is that of the loss, beyond a logistic one. `arguments` follow the task's quantity."""
        cdef Matrix matrix = examples.matrix
        self.task_class, self.examples, self.arguments, self.arena = task_class, examples, arguments, Arena.__new__(Arena)
        self.n_rows, self.n_columns, self.size = max(n_rows, 1), size - 1, size
        self.pass_cost = self.n_rows * (matrix.get_pass_cost(1) / matrix.n_rows + row_cost)
        self.hessian_row_cost = matrix.get_hessian_cost(1, matrix.n_columns, 1) + 2 * row_cost
        self.sample_size, self.needs_fresh_hessian = INFINITY, True
        self.max_threads = get_thread_count(examples.n_jobs) if self.pass_cost > 4 * HANDOVER_COST else 1
        self.gradient_theta = self.arena.allocate(5 * size + 3 * <idx>N_TOTALS)
        self.hessian_theta, self.sums = self.gradient_theta + size, self.gradient_theta + 2 * size
        self.scratch = self.sums + size + <idx>N_TOTALS
        self.gradient_theta[0] = self.hessian_theta[0] = NAN

    cdef int open(self) except -1:
        self.workers = acquire_workers(self.max_threads - 1) if self.max_threads > 1 else NULL
        return 0

    cdef int close(self) except -1:
        release_workers(self.workers)
        self.workers = NULL
        return 0

    cdef TaskPool create_pool(self, Quantity quantity, tuple extra_arguments=()):
        cdef double cost = self.n_rows * self.hessian_row_cost if quantity == HESSIAN else self.pass_cost
        arguments = (self.examples, <int>quantity, *self.arguments, *extra_arguments)
        return TaskPool(self.task_class, arguments, self.n_rows, cost, get_matrix_cost(self.size) if quantity == HESSIAN else self.size, self.max_threads)

    cdef int run_pool(self, TaskPool pool, const double* theta, const double* direction, double damping, double cost, double* out) except -1 nogil:
        cdef idx i
        for i in range(pool.count):
            (<LikelihoodTask>pool.pointers[i]).direction, (<LikelihoodTask>pool.pointers[i]).damping = direction, damping
        self.work = check_signals_after(self.work + cost)
        return pool.run(self.workers, theta, Sample(NULL, NULL, self.n_rows), cost, out)

    cdef inline bint is_cached(self, const double* theta, const double* cached_theta) noexcept nogil:
        return theta[0] == cached_theta[0] and memcmp(theta, cached_theta, self.size * 8) == 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        if not self.is_cached(theta, self.gradient_theta):
            if self.gradient_pool is None:
                with gil:
                    self.gradient_pool = self.create_pool(GRADIENT)
            self.gradient_theta[0] = NAN
            self.run_pool(self.gradient_pool, theta, NULL, 0, self.pass_cost, self.sums)
            memcpy(self.gradient_theta, theta, self.size * 8)
        memcpy(out, self.sums, (self.size + <idx>N_TOTALS) * 8)
        return 0

    cdef int compute_hessian(self, const HessianSpec* spec, double* out) except -1 nogil:
        """A root is the Cholesky factor of the matrix, and so no more accurate than that."""
        cdef idx i, size = self.size
        if self.hessian_pool is None:
            with gil:
                self.hessian, self.hessian_pool = self.arena.allocate(size * size), self.create_pool(HESSIAN)
        if spec.damping or not self.is_cached(spec.theta, self.hessian_theta):
            self.hessian_theta[0] = NAN
            self.run_pool(self.hessian_pool, spec.theta, NULL, spec.damping, self.n_rows * self.hessian_row_cost, self.hessian)
            memcpy(self.hessian_theta, spec.theta, 0 if spec.damping else size * 8)
        memcpy(out, self.hessian, size * size * 8)
        if spec.is_root:
            factorize_shifted(out, size, size, self.scratch)
            for i in range(size * size):
                if i % size > i // size:  # transpose the column-major lower triangle
                    out[i % size * size + i // size], out[i] = out[i], 0
        return 0

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        if self.correction_pool is None:
            with gil:
                self.correction_pool = self.create_pool(CORRECTION)
        self.run_pool(self.correction_pool, theta, direction, 0, 2 * self.pass_cost, self.scratch)
        memcpy(out, self.scratch, (1 + has_magnitudes) * (self.size + <idx>N_TOTALS) * 8)
        return 0

    cdef compute_quantity(self, Quantity quantity, theta, result, TaskPool pool):
        cdef HessianSpec spec = HessianSpec(get_input(theta, self.size), 1, NULL, 0, 0, False)
        cdef double* out = get_output(result, 0)
        self.open()
        try:
            with nogil:
                if quantity == GRADIENT:
                    self.evaluate(spec.theta, out)
                elif quantity == HESSIAN:
                    self.compute_hessian(&spec, out)
                else:
                    self.run_pool(pool, spec.theta, NULL, 0, self.pass_cost, out)
        finally:
            self.close()
        return result

    def compute_sums(self, theta):
        """Return the gradient and the Totals."""
        return self.compute_quantity(GRADIENT, theta, empty(self.size + <idx>N_TOTALS), None)

    def compute_exact_hessian(self, theta):
        return self.compute_quantity(HESSIAN, theta, empty_matrix(self.size), None)

    def write_row_probabilities(self, theta, out):
        """For a task that takes the array `out` as its last argument. Return the loss."""
        pool = self.create_pool(ROW_PROBABILITIES, (out,))
        return self.compute_quantity(ROW_PROBABILITIES, theta, empty(self.size + <idx>N_TOTALS), pool)[self.size + <idx>LOSS]
