# Preconditioned L-BFGS on the ridge problems of several labels in lockstep, so that they share each read of X.
# Uses: matrix/block_iterator, losses/{examples,losses}, solvers/{penalty,duality_gap}, simd/product.
#
# Every table is [parameter, label], with the labels in a vector's lanes. Each label has its own
# step, history and duality gap. One that is not certified is left to the general solver.

PANEL_WIDTH = 8  # labels: one cache line of doubles

cdef enum:
    PANEL_VECTORS = 8 // LANES
    LABEL_BLOCK_ROWS = 32  # of a block; their probabilities' product cannot underflow
    MAX_PANEL_HISTORY = 12
    MAX_PANEL_ITERATIONS = 150

cdef double PANEL_RIDGE_WEIGHT = 3.0  # as in the single fit's preconditioner


cdef inline void add_and_dot(
    double* x, const double* factors, const float* addend, const float* other, idx size, double* out
) noexcept nogil:
    """x += factors * addend, and then out = x . other, for each label."""
    cdef vec sums[8]
    cdef vec value
    cdef idx j, v
    for v in range(PANEL_VECTORS):
        sums[v] = vsplat(0)
    for j from 0 <= j < size * 8 by 8:
        for v in range(PANEL_VECTORS):
            value = vload(x + j + v * LANES) + vload(factors + v * LANES) * vload_floats(addend + j + v * LANES)
            vstore(x + j + v * LANES, value)
            sums[v] += value * vload_floats(other + j + v * LANES)
    for v in range(PANEL_VECTORS):
        vstore(out + v * LANES, sums[v])


cdef void add_panel_scores(const entry* values, const Sparse* sparse, const Block* block, const double* theta) noexcept nogil:
    cdef const int32_t* columns = sparse.columns
    cdef vec even[8]
    cdef vec odd[8]
    cdef idx i, v, at, end
    for i in range(block.n):
        at, end = sparse.starts[block.start + i], sparse.starts[block.start + i + 1]
        for v in range(PANEL_VECTORS):
            even[v], odd[v] = vload(block.z + 8 * i + v * LANES), vsplat(0)
        while at + 1 < end:
            for v in range(PANEL_VECTORS):
                even[v] += get_entry_value(values, at) * vload(theta + 8 * <idx>columns[at] + v * LANES)
                odd[v] += get_entry_value(values, at + 1) * vload(theta + 8 * <idx>columns[at + 1] + v * LANES)
            at += 2
        for v in range(PANEL_VECTORS):
            if at < end:
                even[v] += get_entry_value(values, at) * vload(theta + 8 * <idx>columns[at] + v * LANES)
            vstore(block.z + 8 * i + v * LANES, even[v] + odd[v])


cdef void add_panel_sums(const entry* values, const Sparse* sparse, const Block* block, double* sums, double* squares) noexcept nogil:
    """sums += X' block.residual, and any squares += (X * X)' block.residual."""
    cdef const int32_t* columns = sparse.columns
    cdef vec residual[8]
    cdef double value
    cdef idx i, v, at, first
    for i in range(block.n):
        for v in range(PANEL_VECTORS):
            residual[v] = vload(block.residual + 8 * i + v * LANES)
        for at in range(sparse.starts[block.start + i], sparse.starts[block.start + i + 1]):
            value, first = get_entry_value(values, at), 8 * <idx>columns[at]
            for v in range(PANEL_VECTORS):
                vadd(sums + first + v * LANES, value * residual[v])
            for v in range(PANEL_VECTORS if squares else 0):
                vadd(squares + first + v * LANES, value * value * residual[v])


@cython.final
@cython.no_gc
cdef class LabelPanel:
    cdef Examples examples
    cdef Penalty penalty
    cdef DualPoint dual
    cdef BlockIterator iterator
    cdef Arena arena
    cdef object owners
    cdef idx size, block_size, history_size, history_count
    cdef const uint8_t* labels  # [row, label]
    cdef const double* class_factors  # [class, label], on the rows' weights
    cdef bint is_weighted
    cdef double* curvatures  # [row, label], at `trial`
    cdef double* theta
    cdef double* gradient
    cdef double* trial
    cdef double* trial_gradient
    cdef double* direction
    cdef float* steps  # [history, parameter, label], a ring buffer
    cdef float* changes  # of the gradient
    cdef double inverse_curvatures[MAX_PANEL_HISTORY][8]  # of each pair; 0 for a label that did not move
    cdef double value[8]
    cdef double loss[8]
    cdef double trial_value[8]
    cdef double trial_loss[8]
    cdef double total_curvature[8]  # when the preconditioner was built
    # The preconditioner is S C^-1 S about the columns' means. S is each label's own diagonal; C is a
    # shared correlation matrix in the block's columns, and the identity in the others.
    cdef const double* variances  # of each column, for rows whose curvatures sum to 1
    cdef const int64_t* block_columns
    cdef const double* block_inverse
    cdef double* means
    cdef double* scales
    cdef double* block_input
    cdef double* block_output
    cdef double* single  # workspace for one label's duality gap

    def __init__(self, Examples examples, Penalty penalty, labels, class_factors, variances, block_columns, block_inverse, idx history_size):
        """`examples` has the weights and offsets. `block_inverse` needs three rows of padding."""
        cdef Matrix matrix = examples.matrix
        cdef idx size = penalty.size, length = 8 * (size + 1), n = matrix.n_rows
        self.examples, self.penalty, self.dual, self.size = examples, penalty, DualPoint(penalty), size
        self.owners, self.arena = (labels, class_factors, variances, block_columns, block_inverse), Arena.__new__(Arena)
        self.iterator = create_iterator(matrix, 8, LABEL_BLOCK_ROWS, True)
        self.iterator.enable_gradient()
        self.labels, self.class_factors = <const uint8_t*>get_address(labels, 1, 8 * n), get_input(class_factors, 16)
        self.is_weighted = examples.weight != NULL or self.class_factors != NULL
        self.variances, self.block_size = get_input(variances, size - 1), len(block_columns)
        self.block_columns = <const int64_t*>get_address(block_columns, 8, self.block_size)
        self.block_inverse = get_input(block_inverse, (self.block_size + 3) * self.block_size)
        self.history_size = min(history_size, <idx>MAX_PANEL_HISTORY)
        self.theta = self.arena.allocate((7 + self.history_size) * length)
        self.gradient, self.trial, self.trial_gradient = self.theta + length, self.theta + 2 * length, self.theta + 3 * length
        self.direction, self.means, self.scales = self.theta + 4 * length, self.theta + 5 * length, self.theta + 6 * length
        self.steps = <float*>(self.theta + 7 * length)
        self.changes = self.steps + self.history_size * length
        self.curvatures = self.arena.allocate(8 * n)
        self.block_input = self.arena.allocate_zeros(16 * (self.block_size + 4))
        self.block_output = self.block_input + 8 * (self.block_size + 4)
        self.single = self.arena.allocate_zeros(3 * size + <idx>N_TOTALS)

    cdef void add_sums(self, double* sums, double* squares) noexcept nogil:
        cdef const Sparse* sparse = &self.iterator.matrix.sparse
        self.iterator.add_dense_gradient()
        if sparse.starts and not sparse.values:
            add_panel_sums(<const Absent*>NULL, sparse, &self.iterator.block, sums, squares)
        elif sparse.starts and sparse.is_float32:
            add_panel_sums(<const float*>sparse.values, sparse, &self.iterator.block, sums, squares)
        elif sparse.starts:
            add_panel_sums(<const double*>sparse.values, sparse, &self.iterator.block, sums, squares)

    cdef void compute_scores(self) noexcept nogil:
        cdef const Sparse* sparse = &self.iterator.matrix.sparse
        cdef const Dense* packed = &self.iterator.packed
        cdef Block* block = &self.iterator.block
        cdef Product shape = Product(packed.n_columns, packed.row_stride, 1, 8, 8, NULL, 0, 0)
        cdef idx i
        self.iterator.initialize_scores(&self.iterator.coefficients)
        for i in range(8 * block.n if self.examples.offset else 0):
            block.z[i] += self.examples.offset[block.start + i // 8]
        if packed.n_columns:
            multiply(&shape, block.n, 8, <const double*>packed.values, self.iterator.coefficients.dense, block.z)
        if sparse.starts and not sparse.values:
            add_panel_scores(<const Absent*>NULL, sparse, block, self.trial)
        elif sparse.starts and sparse.is_float32:
            add_panel_scores(<const float*>sparse.values, sparse, block, self.trial)
        elif sparse.starts:
            add_panel_scores(<const double*>sparse.values, sparse, block, self.trial)

    cdef void apply_loss(self) noexcept nogil:
        """As `apply_logistic_loss`, with a sum for each label."""
        cdef Block* block = &self.iterator.block
        cdef const uint8_t* labels = self.labels + 8 * block.start
        cdef const double* scores = block.z
        cdef double* residual = block.residual
        cdef double* curvature = self.curvatures + 8 * block.start
        cdef double* targets = block.curvature
        cdef vec loss, one_minus_product, product, z, y, scale, likely, unlikely, mismatch, r, weight
        cdef Odds odds
        cdef idx i, k, n = 8 * block.n
        for i in range(n):
            targets[i] = labels[i]
        for i from 0 <= i < n by LANES:
            store_reduced(residual, curvature, i, reduce_for_exp(-vabs(vload(scores + i))))
        for k from 0 <= k < 8 by LANES:
            loss, one_minus_product, product = vsplat(0), vsplat(0), vsplat(1)
            for i from k <= i < n by 8:
                z, y, odds = vload(scores + i), vload(targets + i), odds_of(load_reduced(residual, curvature, i))
                scale = vsplat(1) / (odds.likely + odds.unlikely)
                likely, unlikely, mismatch = odds.likely * scale, odds.unlikely * scale, wrong_share(z, y)
                r = vif_negative(z, unlikely - mismatch, mismatch - unlikely)
                if self.is_weighted:
                    weight = vsplat(self.examples.weight[block.start + i // 8] if self.examples.weight else 1.0)
                    if self.class_factors:
                        weight *= (1.0 - y) * vload(self.class_factors + k) + y * vload(self.class_factors + 8 + k)
                    loss += weight * (mismatch * vabs(z) + log1p_nonnegative(odds.unlikely / odds.likely))
                    vstore(residual + i, weight * r)
                    vstore(curvature + i, weight * likely * unlikely)
                else:
                    loss += mismatch * vabs(z)
                    one_minus_product += product * unlikely
                    product *= likely
                    vstore(residual + i, r)
                    vstore(curvature + i, likely * unlikely)
            vadd(self.trial_loss + k, loss + log1p_nonnegative(one_minus_product / product))

    cdef void evaluate_trial(self) noexcept nogil:
        cdef const double* ridge = self.penalty.ridge
        cdef vec x, penalty
        cdef idx j, k
        self.iterator.begin(0, self.examples.matrix.n_rows, NULL, False)
        self.iterator.load_coefficients(&self.iterator.coefficients, self.trial, self.trial + 8 * (self.size - 1), NULL)
        for k from 0 <= k < 8 by LANES:
            penalty = vsplat(0)
            for j in range(self.size):
                x = vload(self.trial + 8 * j + k)
                vstore(self.trial_gradient + 8 * j + k, ridge[j] * x)
                penalty += ridge[j] * x * x
            vstore(self.trial_value + k, 0.5 * penalty)
            vstore(self.trial_loss + k, vsplat(0))
        while self.iterator.advance():
            self.compute_scores()
            self.apply_loss()
            self.add_sums(self.trial_gradient, NULL)
        self.iterator.write_gradient(self.trial_gradient)
        for k in range(8):
            self.trial_value[k] += self.trial_loss[k]

    cdef void rebuild_preconditioner(self) noexcept nogil:
        """From the curvatures at `trial`. The last row of `means` is then the intercept's column."""
        cdef Block* block = &self.iterator.block
        cdef idx j, k, last = self.size - 1
        cdef double variance, ridge, unit = self.examples.matrix.unit
        memset(self.means, 0, 64 * self.size)
        memset(self.scales, 0, 64 * self.size)
        self.iterator.begin(0, self.examples.matrix.n_rows, NULL, False)
        while self.iterator.advance():
            memcpy(block.residual, self.curvatures + 8 * block.start, 64 * block.n)
            self.add_sums(self.means, self.scales)
        self.iterator.write_gradient(self.means)
        memcpy(self.total_curvature, self.iterator.intercept_gradient, 64)
        for j in range(self.size):
            for k in range(8):
                self.means[8 * j + k] *= unit / self.total_curvature[k]
        for j in range(last):
            ridge = PANEL_RIDGE_WEIGHT * self.penalty.ridge[j]
            for k in range(8):  # a dense column has no sum of squares here
                variance = self.scales[8 * j + k] - self.means[8 * j + k] ** 2 * self.total_curvature[k]
                self.scales[8 * j + k] = 1 / sqrt(ridge + (variance if variance > 0 else self.variances[j] * self.total_curvature[k]))
        for k in range(8):
            self.scales[8 * last + k] = unit / sqrt(self.total_curvature[k])

    cdef void precondition(self, double* x, double* form) noexcept nogil:
        """Multiply `x` by the preconditioner, and write the quadratic form of `x`."""
        cdef Product shape = Product(self.block_size, self.block_size, 1, 8, 8, NULL, 0, 0)
        cdef idx j, k, last = 8 * (self.size - 1)
        cdef vec slope, total, step, scaled
        for k from 0 <= k < 8 by LANES:
            slope, total = vload(x + last + k), vsplat(0)
            for j from k <= j < last by 8:
                scaled = (vload(x + j) - vload(self.means + j) * slope) * vload(self.scales + j)
                vstore(x + j, scaled)
                total += scaled * scaled
            vstore(form + k, total)
        for j in range(self.block_size):
            memcpy(self.block_input + 8 * j, x + 8 * self.block_columns[j], 64)
        memset(self.block_output, 0, 64 * self.block_size)
        multiply(&shape, self.block_size, 8, self.block_inverse, self.block_input, self.block_output)
        for j in range(self.block_size):
            memcpy(x + 8 * self.block_columns[j], self.block_output + 8 * j, 64)
            for k in range(8):
                form[k] += self.block_input[8 * j + k] * (self.block_output[8 * j + k] - self.block_input[8 * j + k])
        for k from 0 <= k < 8 by LANES:
            scaled = vload(x + last + k) * vload(self.scales + last + k)
            vadd(form + k, scaled * scaled)
            total = scaled * vload(self.scales + last + k)
            for j from k <= j < last by 8:
                step = vload(x + j) * vload(self.scales + j)
                vstore(x + j, step)
                total -= vload(self.means + j) * step
            vstore(x + last + k, total)

    cdef void compute_direction(self, double* scale) noexcept nogil:
        """The two-loop recursion. `direction` is minus the step; `scale` is that of the preconditioner."""
        cdef double weights[MAX_PANEL_HISTORY][8]
        cdef double factors[8]
        cdef double dots[8]
        cdef double* x = self.direction
        cdef idx a, j, k, slot, length = 8 * (self.size + 1), count = min(self.history_count, self.history_size)
        cdef idx newest = (self.history_count - 1) % self.history_size if count else 0, previous = newest
        if count and (self.block_size * 2 > self.size or self.history_count % 3 == 1):
            for j from 0 <= j < 8 * self.size by LANES:
                vstore(x + j, vload_floats(self.changes + newest * length + j))
            self.precondition(x, dots)
            for k in range(8):
                scale[k] = 1 / (self.inverse_curvatures[newest][k] * dots[k]) if self.inverse_curvatures[newest][k] else scale[k]
        memcpy(x, self.gradient, 64 * self.size)
        memset(factors, 0, 64)
        for a in range(count + (count > 0)):
            slot = (self.history_count - 1 - min(a, count - 1)) % self.history_size
            add_and_dot(x, factors, self.changes + previous * length, self.steps + slot * length, self.size, dots)
            for k in range(8 if a < count else 0):
                weights[slot][k] = dots[k] * self.inverse_curvatures[slot][k]
                factors[k] = -weights[slot][k]
            previous = slot
        self.precondition(x, dots)
        for j in range(self.size):
            for k from 0 <= k < 8 by LANES:
                vstore(x + 8 * j + k, vload(x + 8 * j + k) * vload(scale + k))
        memset(factors, 0, 64)
        for a in range(count + (count > 0)):
            slot = (self.history_count - count + min(a, count - 1)) % self.history_size
            add_and_dot(x, factors, self.steps + previous * length, self.changes + slot * length, self.size, dots)
            for k in range(8):
                factors[k] = weights[slot][k] - dots[k] * self.inverse_curvatures[slot][k]
            previous = slot

    cdef void take_step(self, const double* lengths, double* decrements, bint* is_accepted) noexcept nogil:
        """A label whose objective does not fall stays where it is, but still learns the step's curvature."""
        cdef idx j, k, slot = self.history_count % self.history_size, length = 8 * (self.size + 1)
        cdef float* steps = self.steps + slot * length
        cdef float* changes = self.changes + slot * length
        cdef double curvatures[8]
        cdef vec step, change, total
        for k from 0 <= k < 8 by LANES:
            total = vsplat(0)
            for j from k <= j < 8 * self.size by 8:
                step = -vload(lengths + k) * vload(self.direction + j)
                vstore(self.trial + j, vload(self.theta + j) + step)
                vstore_floats(steps + j, step)
                total -= step * vload(self.gradient + j)
            vstore(decrements + k, total)
        self.evaluate_trial()
        for k from 0 <= k < 8 by LANES:
            total = vsplat(0)
            for j from k <= j < 8 * self.size by 8:
                change = vload(self.trial_gradient + j) - vload(self.gradient + j)
                vstore_floats(changes + j, change)
                total += change * vload_floats(steps + j)
            vstore(curvatures + k, total)
        for k in range(8):
            self.inverse_curvatures[slot][k] = 1 / curvatures[k] if curvatures[k] > 1e-290 else 0
            is_accepted[k] = self.trial_value[k] <= self.value[k] * (1 + 1e-13) - ARMIJO_FRACTION * decrements[k]
            if is_accepted[k]:
                self.value[k], self.loss[k] = self.trial_value[k], self.trial_loss[k]
            for j in range(0 if is_accepted[k] else self.size):
                self.trial[8 * j + k], self.trial_gradient[8 * j + k] = self.theta[8 * j + k], self.gradient[8 * j + k]
        self.theta, self.trial, self.gradient, self.trial_gradient = self.trial, self.theta, self.trial_gradient, self.gradient
        self.history_count += 1

    cdef void estimate_gaps(self, double* out) noexcept nogil:
        """The duality gap, if `means` were up to date."""
        cdef idx j, k, last = self.size - 1
        cdef vec slope, total, c
        for k from 0 <= k < 8 by LANES:
            slope = vload(self.gradient + 8 * last + k)
            total = slope * slope / vload(self.total_curvature + k)
            for j in range(last):
                c = vload(self.gradient + 8 * j + k) - vload(self.means + 8 * j + k) * slope
                total += c * c * (1 / self.penalty.ridge[j])
            vstore(out + k, 0.5 * total)

    cdef double bound_gap(self, idx k) noexcept nogil:
        """At the dual point that a Newton step in the intercept gives. Call it after `rebuild_preconditioner`."""
        cdef idx j, size = self.size
        cdef double slope = self.gradient[8 * (size - 1) + k], shift = slope / self.total_curvature[k]
        cdef double* sums = self.single + 2 * size
        for j in range(size):
            self.single[j], self.single[size + j] = self.theta[8 * j + k], self.gradient[8 * j + k]
            sums[j] = -slope * self.means[8 * j + k]
        sums[size + <idx>CHI_SQUARED], sums[size + <idx>SHRINKAGE] = slope * shift, shift**4
        self.dual.reset(self.single + size)
        self.dual.add_sums(sums, False)
        return self.dual.bound_gap(self.single, self.loss[k])

    def solve(self, start, double relative_tolerance, absolute_tolerances, idx max_iter):
        """Return theta, the objectives, the gaps, the gaps' targets and the iterations."""
        cdef const double* absolute = get_input(absolute_tolerances, 8)
        cdef double scale[8]
        cdef double lengths[8]
        cdef double decrements[8]
        cdef double estimates[8]
        cdef double targets[8]
        cdef bint is_accepted[8]
        cdef bint is_stalled[8]
        cdef bint is_last
        cdef idx k, unfinished, iteration = 0, rebuild_due = 0
        gap_array = empty(8)
        cdef double* gaps = get_output(gap_array, 8)
        memcpy(self.trial, get_input(start, 8 * self.size), 64 * self.size)
        with nogil:
            self.evaluate_trial()
            self.theta, self.trial, self.gradient, self.trial_gradient = self.trial, self.theta, self.trial_gradient, self.gradient
            for k in range(8):
                self.value[k], self.loss[k], decrements[k] = self.trial_value[k], self.trial_loss[k], INFINITY
                scale[k], lengths[k], is_accepted[k], is_stalled[k] = 1 if self.block_size * 2 > self.size else 0.3, 1, True, False
            while True:
                if iteration == rebuild_due:
                    self.rebuild_preconditioner()
                    rebuild_due = 3 * iteration + 3
                self.estimate_gaps(estimates)
                unfinished, is_last = 0, iteration >= min(max_iter, <idx>MAX_PANEL_ITERATIONS)
                for k in range(8):
                    targets[k] = min(relative_tolerance * self.value[k], absolute[k])
                    is_stalled[k] |= not (isfinite(estimates[k]) and (decrements[k] > 1e-9 * targets[k] or estimates[k] <= targets[k]))
                    unfinished += not (is_stalled[k] or is_accepted[k] and estimates[k] <= 0.8 * targets[k])
                if is_last or not unfinished:
                    self.rebuild_preconditioner()
                    for k in range(8):
                        gaps[k] = self.bound_gap(k) if is_accepted[k] else INFINITY
                        unfinished += not (is_stalled[k] or gaps[k] <= targets[k])
                    if is_last or not unfinished:
                        break
                    self.estimate_gaps(estimates)
                self.compute_direction(scale)
                for k in range(8):
                    lengths[k] = 0 if is_stalled[k] or estimates[k] <= 1e-3 * targets[k] else 1 if is_accepted[k] else lengths[k] / 2
                self.take_step(lengths, decrements, is_accepted)
                iteration += 1
                check_signals_after(MAX_TASK_COST * (self.size + self.examples.matrix.n_rows > 100_000))
        return view_doubles(self.theta, 8 * self.size).reshape(-1, 8).copy(), view_doubles(self.value, 8).copy(), gap_array, view_doubles(targets, 8).copy(), iteration
