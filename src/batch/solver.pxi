# Runs the descent loop on many small problems with one workspace, on one thread and without the GIL.
# Uses: batch/oracles, solvers/{minimize,newton,linear_algebra}, matrix/products.

cdef enum:
    MAX_BATCH_ITERATIONS = 40  # a fit that needs more is left to the general solver

cdef double MAX_INFLATION = 1e7  # of a variance, for columns that count as independent
cdef double HESSIAN_ROUNDING = 1e-12  # relative: a direction with less curvature is numerically flat


@cython.final
@cython.no_gc
cdef class ExactNewtonMethod(Method):
    """Newton's method with a new Hessian at every point, where that costs about one pass."""

    cdef NewtonMethod newton

    def __init__(self, NewtonMethod newton):
        self.newton, self.oracle, self.penalty = newton, newton.oracle, newton.penalty

    cdef int compute_direction(self, const Iterate* current, double target, bint is_last, Direction* out) except -1 nogil:
        return self.newton.compute_direction(current, target, is_last, out)

    cdef int observe_step(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        self.newton.observe_step(old, new, length)
        self.newton.is_outdated = True
        return 0

    cdef int escalate(self) except -1 nogil:
        return self.newton.escalate()


@cython.final
@cython.no_gc
cdef class BatchSolver:
    """Each problem has its own range of rows, labels or weights. It overwrites those of `examples`, and its center."""

    cdef Examples examples
    cdef Penalty penalty, scaled_penalty
    cdef RangeOracle oracle
    cdef NewtonMethod method
    cdef Minimizer minimizer
    cdef MomentTask moments
    cdef Arena arena
    cdef object owners
    cdef Tolerance tolerance
    cdef idx max_iter, n_classes, excluded_count, magnitudes_start
    cdef const uint8_t* is_standardized  # of each column; NULL for none
    cdef const int64_t* excluded  # the parameters that need no check of rank
    cdef bint checks_rank, has_new_rows
    cdef double* balanced_weight  # NULL unless the classes are to have equal weights
    cdef double* class_weights
    cdef double* null_theta
    cdef double* magnitudes  # the largest of each centered column
    cdef double* inverse

    def __init__(
        self, Examples examples, idx max_rows, Penalty penalty, Penalty scaled_penalty, is_standardized, bint is_balanced,
        excluded, tuple tolerances, bint is_precise, idx max_iter,
    ):
        """`scaled_penalty` is a copy of `penalty`. The absolute tolerances are for rows of weight 1."""
        cdef idx size = examples.n_parameters
        self.examples, self.penalty, self.scaled_penalty, self.owners = examples, penalty, scaled_penalty, (is_standardized, excluded)
        self.tolerance = Tolerance(tolerances[0], tolerances[1], tolerances[2], tolerances[3])
        self.max_iter, self.n_classes = min(max_iter, <idx>MAX_BATCH_ITERATIONS), max(examples.n_outputs, 2)
        self.oracle, self.arena, self.magnitudes_start = create_range_oracle(examples, max_rows), Arena.__new__(Arena), -1
        self.method = NewtonMethod(self.oracle, scaled_penalty, is_precise, False, 0)
        self.minimizer = Minimizer.__new__(Minimizer)
        self.minimizer.prepare(ExactNewtonMethod(self.method) if type(self.oracle) is TileOracle else self.method, self.max_iter)
        self.is_standardized = <const uint8_t*>get_address(is_standardized, 1, examples.matrix.n_columns)
        self.moments = MomentTask(0, max_rows, examples.matrix, None)
        self.excluded_count = len(excluded)
        self.excluded, self.checks_rank = <const int64_t*>get_address(excluded, 8, self.excluded_count), self.excluded_count < size
        self.null_theta = self.arena.allocate_zeros((size + 2) * size + self.n_classes)
        self.magnitudes, self.inverse = self.null_theta + size, self.null_theta + 2 * size
        self.class_weights = self.inverse + size * size
        if is_balanced:
            self.balanced_weight = self.arena.allocate(examples.matrix.n_rows)

    def solve(self, idx count, edges, labels, weights, start, bint recenters, bint needs_covariance):
        """Problem i has the rows edges[i] to edges[i + 1], labels[i] and weights[i], where those are not None.

        Return the fields of `BatchResult`. `start` is a theta for all, or None.
        """
        cdef Matrix matrix = self.examples.matrix
        cdef idx i, n = matrix.n_rows, d = matrix.n_columns, size = self.examples.n_parameters, width = self.max_iter + 1
        cdef const int64_t* row_edges = <const int64_t*>get_address(edges, 8, count + 1)
        cdef const uint8_t* all_labels = <const uint8_t*>get_address(labels, self.examples.label_size, count * n)
        cdef const double* all_weights = get_input(weights, count * n)
        cdef const double* shared_weight = self.examples.weight
        cdef const double* given = get_input(start, size)
        results = [zeros(count * length) for length in (size, d, self.n_classes, width, 1, 1, 1, size * size * needs_covariance)]
        cdef double* out[8]
        for i in range(8):
            out[i] = get_output(results[i], 0)
        for i in range(count if row_edges else 0):
            matrix.check_range(row_edges[i], row_edges[i + 1])
        i = 0
        while i < count:
            try:
                with nogil:
                    while i < count:
                        self.has_new_rows |= row_edges != NULL or not i
                        self.oracle.start, self.oracle.stop = row_edges[i] if row_edges else 0, row_edges[i + 1] if row_edges else n
                        self.examples.weight = all_weights + i * n if all_weights else shared_weight
                        if all_labels:
                            self.examples.y = all_labels + i * n * self.examples.label_size
                        if self.solve_problem(given, recenters, needs_covariance):
                            memcpy(out[0] + i * size, self.minimizer.current.theta, size * 8)
                            self.write_center(out[1] + i * d)
                            memcpy(out[2] + i * self.n_classes, self.class_weights, self.n_classes * 8)
                            out[3][i * width], out[4][i] = self.minimizer.current.value, max(self.minimizer.n_iter, 1)
                            memcpy(out[3] + i * width, self.minimizer.values, self.minimizer.n_iter * 8)
                            out[5][i], out[6][i] = self.minimizer.current.loss, self.minimizer.gap / self.minimizer.current.value
                            memcpy(out[7] + i * size * size * needs_covariance, self.inverse, size * size * 8 * needs_covariance)
                        i += 1
            except NotFiniteError:
                i += 1
        return results

    cdef int solve_problem(self, const double* given, bint recenters, bint needs_covariance) except -1 nogil:
        """Return whether the result is certified, and is the only optimum."""
        cdef idx k, n_outputs = self.examples.n_outputs
        cdef double total = self.sum_class_weights(), null_loss = 0, max_decrement = 0, mean_log = 0
        cdef double* intercepts = self.null_theta + self.examples.n_parameters - n_outputs
        cdef Tolerance tolerance = self.tolerance
        if not 0 < total < 1e100:
            return False
        if recenters and self.examples.matrix.unit:
            self.estimate_center()
        if self.is_standardized:
            self.scale_penalty(total)
        if self.balanced_weight:
            self.balance_classes(total)
        for k in range(self.n_classes):
            mean_log += log(self.class_weights[k]) / self.n_classes
            null_loss -= self.class_weights[k] * log(self.class_weights[k] / total if self.examples.matrix.unit else 1.0 / self.n_classes)
        for k in range(n_outputs if self.examples.matrix.unit else 0):
            intercepts[k] = log(self.class_weights[k]) - mean_log if n_outputs > 1 else 2 * (log(self.class_weights[1]) - mean_log)
        if self.examples.offset:
            null_loss = -INFINITY
        elif self.examples.matrix.unit and not self.penalty.l1:
            max_decrement = total * (self.n_classes - 1)
        tolerance.absolute *= min(total / (self.oracle.stop - self.oracle.start), 1.0)
        tolerance.vanished_loss *= total / (self.oracle.stop - self.oracle.start)
        self.oracle.load_problem(self.has_new_rows)
        self.has_new_rows = False
        self.method.reset()
        if self.minimizer.solve(given, self.null_theta, null_loss, tolerance, self.max_iter, max_decrement) != <int>CERTIFIED:
            return False
        if not self.checks_rank or not (needs_covariance or self.oracle.last_damping) and self.is_regular(total):
            return True
        self.oracle.update_hessian(self.minimizer.current.theta, 0)
        return self.is_regular(total)

    cdef double sum_class_weights(self) noexcept nogil:
        """Return their total, or 0 if a class has none."""
        cdef const double* weight = self.examples.weight
        cdef const uint8_t* codes = <const uint8_t*>self.examples.y
        cdef const double* shares = <const double*>self.examples.y
        cdef double events = 0, non_events = 0, share, total = 0
        cdef idx i
        memset(self.class_weights, 0, self.n_classes * 8)
        if self.n_classes == 2:
            for i in range(self.oracle.start, self.oracle.stop):
                share = codes[i] if self.examples.label_size == 1 else shares[i]
                events += (weight[i] if weight else 1.0) * share
                non_events += (weight[i] if weight else 1.0) * (1 - share)
            self.class_weights[0], self.class_weights[1] = non_events, events
        for i in range(self.oracle.start, self.oracle.stop if self.n_classes > 2 else 0):
            self.class_weights[codes[i]] += weight[i] if weight else 1.0
        for i in range(self.n_classes):
            if not self.class_weights[i] > 0:
                return 0
            total += self.class_weights[i]
        return total

    cdef void balance_classes(self, double total) noexcept nogil:
        cdef const uint8_t* codes = <const uint8_t*>self.examples.y
        cdef const double* weight = self.examples.weight
        cdef idx i
        for i in range(self.oracle.start, self.oracle.stop):
            self.balanced_weight[i] = (weight[i] if weight else 1.0) * (total / self.n_classes / self.class_weights[codes[i]])
        for i in range(self.n_classes):
            self.class_weights[i] = total / self.n_classes
        self.examples.weight = self.balanced_weight

    cdef void estimate_center(self) noexcept nogil:
        """Each dense column's median of three rows, since a group's mean may be far from the others'."""
        cdef const Dense* dense = &self.examples.matrix.dense
        cdef idx j, first = self.oracle.start, n = self.oracle.stop - first
        for j in range(dense.n_columns):
            (<double*>dense.center)[j] = get_median(
                get_dense_value(dense, first + n // 6, j), get_dense_value(dense, first + n // 2, j), get_dense_value(dense, first + 5 * n // 6, j)
            )

    cdef void write_center(self, double* out) noexcept nogil:
        cdef idx j
        for j in range(self.examples.matrix.dense.n_columns):
            out[self.examples.matrix.get_position(j)] = self.examples.matrix.dense.center[j]

    cdef int scale_penalty(self, double total) except -1 nogil:
        """Penalize the coefficients of unit-variance columns. A constant column keeps the scale 1."""
        cdef double mean, square, variance
        cdef idx j
        self.moments.start, self.moments.stop, self.moments.weight = self.oracle.start, self.oracle.stop, self.examples.weight
        self.moments.run()
        for j in range(self.examples.matrix.n_columns):
            mean, square = self.moments.out[2 * j] / total, self.moments.out[2 * j + 1] / total
            variance = square - mean * mean
            variance = variance if self.is_standardized[j] and 1e-13 * square < variance < INFINITY else 1
            (<double*>self.scaled_penalty.ridge)[j] = self.penalty.ridge[j] * variance
            if self.penalty.l1:
                (<double*>self.scaled_penalty.l1)[j] = self.penalty.l1[j] * sqrt(variance)
        with gil:
            self.method.set_penalty(self.scaled_penalty)
        return 0

    cdef bint is_regular(self, double total) noexcept nogil:
        """Whether the last Hessian shows full rank and, for unpenalized columns, that the classes overlap.

        The proof is that of _diagnosis/overlap.py, with the triangle inequality for x' H^-1 x.
        """
        cdef const double* gradient = self.oracle.last_gradient
        cdef const double* hessian = self.oracle.last_hessian
        cdef idx i, size = self.examples.n_parameters
        cdef double decrement = HESSIAN_ROUNDING * total, root_leverage = 0
        memcpy(self.inverse, hessian, size * size * 8)
        if invert_without(self.inverse, size, self.excluded, self.excluded_count) == -INFINITY:
            return False
        for i in range(size):
            if not hessian[i * (size + 1)] * self.inverse[i * (size + 1)] < MAX_INFLATION:
                return False
        if not self.penalty.has_unpenalized_columns():
            return True
        if self.magnitudes_start != self.oracle.start:
            self.find_magnitudes()
        for i in range(size):
            decrement += gradient[i] * dot(self.inverse + i * size, gradient, size)
            root_leverage += self.magnitudes[i // self.examples.n_outputs] * sqrt(self.inverse[i * (size + 1)])
        return decrement * root_leverage * root_leverage < 0.25

    cdef void find_magnitudes(self) noexcept nogil:
        cdef const Dense* dense = &self.examples.matrix.dense
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef idx i, j, at, n_columns = self.examples.matrix.n_columns
        for j in range(n_columns + 1):
            self.magnitudes[j] = 1  # of the intercept, a level or a segment
        for j in range(dense.n_columns):
            self.magnitudes[self.examples.matrix.get_position(j)] = 0
        for i in range(self.oracle.start, self.oracle.stop):
            for j in range(dense.n_columns):
                at = self.examples.matrix.get_position(j)
                self.magnitudes[at] = max(self.magnitudes[at], fabs(get_dense_value(dense, i, j) - dense.center[j]))
        if sparse.starts:
            for i in range(sparse.starts[self.oracle.start], sparse.starts[self.oracle.stop]):
                self.magnitudes[sparse.columns[i]] = max(self.magnitudes[sparse.columns[i]], fabs(get_sparse_value(sparse, i)))
        self.magnitudes_start = self.oracle.start
