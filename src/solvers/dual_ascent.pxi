# Stochastic dual coordinate ascent for a ridge on sparse rows (Shalev-Shwartz and Zhang, 2013).
# Uses: matrix/sparse, simd/elementary, solvers/lasso_ties.
#
# Each row has dual probabilities q, and the coefficients are -X' W (q - y) / ridge. A visit solves
# for one row's q. Rows are visited in proportion to the root of their part of the duality gap
# (Csiba, Qu and Richtarik, 2015), so the many rows that are already fitted cost little.

from libc.math cimport exp

cdef enum:
    UNIFORM_EPOCHS = 2  # that visit every row, without over-relaxation
    MAX_ROW_STEPS = 8  # of Newton's method in one visit

cdef double OVER_RELAXATION = 1.3
cdef double MIN_VISIT_RATE = 0.1, MEAN_VISIT_RATE = 0.67  # per epoch; the latter for a row of average gap
cdef double GAP_MEMORY = 0.3  # the weight of the last epoch's priority
cdef double INTERCEPT_SHARE = 0.03, MIN_INTERCEPT_COUPLING = 0.2  # the intercept's part of a row's coupling
cdef double MIN_DUAL_PROBABILITY = 1e-15, MAX_LOGIT = 35


@cython.final
@cython.no_gc
cdef class DualAscent:
    """The intercept is a column whose ridge is centered on its last value: the method of multipliers.

    Several classes' coefficients are float32, which the duality gap accounts for like any other error.
    """

    cdef const Sparse* sparse
    cdef Matrix matrix
    cdef Arena arena
    cdef idx n_rows, n_classes, width, state_width, float_width, epoch, count
    cdef double ridge, intercept_entry
    cdef double* weights
    cdef double* norms  # squared, with the intercept's entry
    cdef double* states  # [row, state_width]: q, and then log q up to a constant
    cdef double* gaps  # of each row, at its last visit
    cdef double* priorities
    cdef double* credits  # a row is visited when its credit reaches 1
    cdef idx* order
    cdef double* coefficients  # for two classes
    cdef float* table  # [column, float_width], for more
    cdef double* intercepts  # this and the next four have an entry for each class
    cdef double* imbalance  # sum(weight * (q - y))
    cdef double* scores
    cdef double* change
    cdef double* residual
    cdef float* floats
    cdef uint64_t seed
    cdef readonly double coupling  # weight * squared norm / ridge, of a typical row
    cdef readonly double work  # in passes over the rows

    def __init__(self, Matrix matrix, labels, weight, double ridge, uint64_t seed):
        """`labels` is [row, class], with shares that sum to one."""
        cdef idx i, k, n = matrix.n_rows, n_classes = labels.shape[1], width = round_up(n_classes, LANES)
        cdef const double* y = get_input(labels, n * n_classes)
        cdef const double* given = get_input(weight, n)
        cdef double min_log = log(MIN_DUAL_PROBABILITY), mean_norm = 0, share, scale
        cdef double* state
        self.matrix, self.sparse, self.ridge, self.seed = matrix, &matrix.sparse, ridge, seed
        self.n_rows, self.n_classes, self.width, self.float_width = n, n_classes, width, round_up(n_classes, FLOAT_LANES)
        self.arena, self.state_width = Arena.__new__(Arena), 3 if n_classes == 2 else 2 * width
        self.weights, self.states = self.arena.allocate_zeros(6 * n), self.arena.allocate_zeros(n * self.state_width)
        self.norms, self.gaps, self.priorities = self.weights + n, self.weights + 2 * n, self.weights + 3 * n
        self.credits, self.order = self.weights + 4 * n, <idx*>(self.weights + 5 * n)
        self.intercepts = self.arena.allocate_zeros(6 * (width + 8))
        self.imbalance, self.scores = self.intercepts + (width + 8), self.intercepts + 2 * (width + 8)
        self.change, self.residual = self.intercepts + 3 * (width + 8), self.intercepts + 4 * (width + 8)
        self.floats = <float*>(self.intercepts + 5 * (width + 8))
        if n_classes == 2:
            self.coefficients = self.arena.allocate_zeros(matrix.n_columns)
        else:
            self.table = <float*>self.arena.allocate_zeros(matrix.n_columns * self.float_width // 2)
        with nogil:
            for i in range(n):
                self.weights[i], self.norms[i] = given[i] if given else 1.0, compute_sparse_norm(self.sparse, i)
                self.credits[i], mean_norm = (hash_integer(seed + i) >> 11) * 2.0**-53, mean_norm + sqrt(self.norms[i]) / n
                state = self.states + i * self.state_width
                for k in range(n_classes):
                    state[k] = share = max(y[i * n_classes + k], MIN_DUAL_PROBABILITY)
                    share = min_log if share == MIN_DUAL_PROBABILITY else 0 if share == 1 else log(share)
                    if self.table:
                        state[width + k] = share
                    else:
                        state[2] += share if k else -share
            scale = ridge * n / sum_values(self.weights, n)
            self.coupling = mean_norm * mean_norm / scale
            self.intercept_entry = max(INTERCEPT_SHARE * self.coupling, MIN_INTERCEPT_COUPLING) * scale * matrix.unit

    def run(self, double target, double max_work):
        """Run epochs until the estimated gap is within `target`, or `work` exceeds `max_work`. Return that gap."""
        cdef double gap = INFINITY, work = 0, pass_cost = self.matrix.get_pass_cost(self.n_classes)
        with nogil:
            while True:
                self.schedule_rows()
                gap = self.run_epoch(pass_cost / self.n_rows)
                self.work += max(<double>self.count / self.n_rows, MIN_VISIT_RATE)
                work = check_signals_after(work + pass_cost * self.count / self.n_rows)
                if not (gap > target and self.work < max_work):
                    break
        return gap

    cdef void schedule_rows(self) noexcept nogil:
        cdef idx i, j, count = 0
        cdef double total = 0, scale
        cdef uint64_t state = hash_integer(self.seed + self.epoch)
        for i in range(self.n_rows):
            self.priorities[i] = GAP_MEMORY * self.priorities[i] + self.gaps[i]
        total = sum_values(self.priorities, self.n_rows)
        scale = MEAN_VISIT_RATE * MEAN_VISIT_RATE * self.n_rows / (total + 1e-290)
        for i in range(self.n_rows):
            self.credits[i] += 1 if self.epoch < UNIFORM_EPOCHS else sqrt(min(max(scale * self.priorities[i], MIN_VISIT_RATE * MIN_VISIT_RATE), 1.0))
        for i in range(self.n_rows):
            j = self.credits[i] >= 1
            self.order[count], self.credits[i] = i, self.credits[i] - j
            count += j & (self.weights[i] > 0)
        for i in range(1, count):
            state = state * 6364136223846793005ULL + 1442695040888963407ULL
            j = ((state >> 32) * <uint64_t>(i + 1)) >> 32
            self.order[i], self.order[j] = self.order[j], self.order[i]
        self.count = count

    cdef double run_epoch(self, double row_cost) except? -1 nogil:
        cdef idx index, k, last = self.count - 1
        cdef double relaxation = 1 if self.epoch < UNIFORM_EPOCHS else OVER_RELAXATION
        for index in range(self.count):
            self.prefetch_row(self.order[min(index + 2, last)], self.order[min(index + 6, last)])
            if not self.sparse.values:
                visit_row(self, <const Absent*>NULL, self.order[index], relaxation)
            elif self.sparse.is_float32:
                visit_row(self, <const float*>self.sparse.values, self.order[index], relaxation)
            else:
                visit_row(self, <const double*>self.sparse.values, self.order[index], relaxation)
            if index & 4095 == 4095:
                check_signals_after(index * row_cost)
        for k in range(self.n_classes):
            self.intercepts[k] -= self.intercept_entry / self.ridge * self.imbalance[k]
        self.epoch += 1
        return sum_values(self.gaps, self.n_rows)

    cdef inline void prefetch_row(self, idx row, idx later_row) noexcept nogil:
        """Rows come in random order, so the hardware cannot predict the next."""
        cdef idx line, first = self.sparse.starts[row], value_bytes = 4 if self.sparse.is_float32 else 8
        prefetch(self.sparse.starts + later_row, 0)
        prefetch(self.weights + later_row, 0)
        prefetch(self.norms + later_row, 0)
        prefetch(self.gaps + later_row, 0)
        prefetch(self.states + row * self.state_width, 0)
        for line in range(0, min(4 * (self.sparse.starts[row + 1] - first) + 32, 2048), 64):
            prefetch(self.sparse.columns + first, line)
            prefetch(self.sparse.values, value_bytes * first + line * value_bytes // 4)
            prefetch(self.sparse.values, value_bytes * first + line * value_bytes // 4 + 64)

    cdef inline double solve_softmax_row(self, double* q, double coupling) noexcept nogil:
        """Solve log q + coupling * (q - old q) = scores + a constant, and set `change` to q - old q.

        Return about KL(old q || softmax(scores)).
        """
        cdef idx k, step, width = self.width
        cdef double* logs = q + width
        cdef vec zero = vsplat(0), gap = zero, total, weighted, share, old, new, residual, move, needs_cap, is_inexact
        cdef double center
        for k from 0 <= k < width by LANES:
            vstore(self.change + k, zero)
        for step in range(MAX_ROW_STEPS):
            total = weighted = is_inexact = zero
            for k from 0 <= k < width by LANES:
                old = vload(q + k)
                residual, share = vload(self.scores + k) - vload(logs + k) - coupling * vload(self.change + k), old / (1 + coupling * old)
                vstore(self.residual + k, residual)
                total, weighted = total + share, weighted + share * residual
            center, total = vsum(weighted) / vsum(total), zero
            for k from 0 <= k < width by LANES:
                old = vload(q + k)
                residual = vif_equal(old, zero, zero, vload(self.residual + k) - center)
                move = vat_least(residual / (1 + coupling * old), vif_less(old, vsplat(MIN_DUAL_PROBABILITY), zero, vsplat(-10)))
                if vnonzero(vif_less(move, vsplat(0.5), zero, move)):  # q grows by at most residual / coupling
                    move = vat_most(move, vat_most(log1p_nonnegative(vat_least(residual, zero) / (coupling * old + 1e-30)), vsplat(40)))
                new = old * exp_of(reduce_for_exp(move))
                gap += vat_least(old, new) * residual * residual if step == 0 else zero
                is_inexact += vif_less(vabs(move), vsplat(0.5), zero, vif_less((coupling + 1) * vat_least(old, new), vsplat(0.1), zero, vsplat(1)))
                vadd(logs + k, move)
                vstore(self.residual + k, new)
                total += new
            total = vsplat(1 / vsum(total))
            for k from 0 <= k < width by LANES:
                new = vload(self.residual + k) * total
                vadd(self.change + k, new - vload(q + k))
                vstore(q + k, new)
            if not vnonzero(is_inexact):
                break
        return vsum(gap) / 2

    def get_probabilities(self):
        return view_doubles(self.states, self.n_rows * self.state_width).reshape(self.n_rows, -1)[:, : self.n_classes].copy()

    def get_theta(self):
        cdef idx j, k, n_classes = self.n_classes, n_columns = self.matrix.n_columns
        theta = empty((n_columns + 1) * (n_classes if self.table else 1))
        cdef double* out = get_output(theta, 0)
        cdef double mean
        if not self.table:
            memcpy(out, self.coefficients, n_columns * 8)
            out[n_columns] = self.intercepts[0]
            return theta
        for j in range(n_columns + 1):
            for k in range(n_classes):
                out[j * n_classes + k] = self.table[j * self.float_width + k] if j < n_columns else self.intercepts[k]
            mean = sum_values(out + j * n_classes, n_classes) / n_classes
            for k in range(n_classes):
                out[j * n_classes + k] -= mean
        return theta


cdef inline void visit_row(DualAscent self, const entry* values, idx row, double relaxation) noexcept nogil:
    cdef const int32_t* columns = self.sparse.columns
    cdef idx k, first = self.sparse.starts[row], end = self.sparse.starts[row + 1]
    cdef double weight = self.weights[row], scale = weight / self.ridge, score, change
    cdef double coupling = scale * (self.norms[row] + self.intercept_entry) / relaxation
    cdef double* state = self.states + row * self.state_width
    if not self.table:
        score = self.intercepts[0] + dot_sparse(values, columns, first, end, self.coefficients)
        change = solve_logistic_row(state, score, coupling, self.gaps + row)
        add_sparse_multiple(values, columns, first, end, -scale * change, self.coefficients, 0)
        self.gaps[row] *= weight
        self.imbalance[0] += weight * change
        self.intercepts[0] -= scale * self.intercept_entry * change
        return
    multiply_float_table(values, columns, first, end, self.table, self.float_width, self.floats)
    for k from 0 <= k < self.width by LANES:
        vstore(self.scores + k, vload_floats(self.floats + k) + vload(self.intercepts + k))
    self.gaps[row] = weight * self.solve_softmax_row(state, coupling)
    for k from 0 <= k < self.width by LANES:
        vadd(self.imbalance + k, weight * vload(self.change + k))
        vadd(self.intercepts + k, -scale * self.intercept_entry * vload(self.change + k))
        vstore_floats(self.floats + k, -scale * vload(self.change + k))
    add_to_float_table(values, columns, first, end, self.floats, self.float_width, self.table)


cdef inline double solve_logistic_row(double* state, double score, double coupling, double* gap) noexcept nogil:
    """As `solve_softmax_row`, for the state (1 - q, q, log odds). Return the change of q.

    Most steps are short, and then no exponential lies between the row's score and its update.
    """
    cdef double zero = state[0], one = state[1], logit = state[2], change = 0, residual, curvature, move, total, factor
    cdef idx step
    for step in range(MAX_ROW_STEPS):
        residual, curvature = score - logit - coupling * change, one * zero
        total = 1 + coupling * curvature
        if fabs(residual) < 0.5 * total:  # exp(move) is about (2 + move) / (2 - move)
            one, zero, move = one * (2 * total + residual), zero * (2 * total - residual), 0
        else:
            move = min(max(logit + residual / total, -MAX_LOGIT), MAX_LOGIT) - logit
            factor = exp(fabs(move))
            if move * logit < 0:  # the curvature grows, and q moves by at most residual / coupling
                factor = min(factor, 1 + fabs(residual) / (coupling * curvature + 1e-290))
            one, zero = (one * factor, zero) if move > 0 else (one, zero * factor)
        logit, total = log(one / zero), 1 / (one + zero)
        one, zero = one * total, zero * total
        change, curvature = one - state[1], max(curvature, one * zero)
        if step == 0:
            gap[0] = curvature * residual * residual / 2
        if not move or (coupling + 1) * curvature < 0.1:
            break
    state[0], state[1], state[2] = zero, one, logit
    return change
