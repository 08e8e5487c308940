# The cumulative logit loss. theta has the slopes, and then the cutpoints c.
# Uses: losses/{likelihood,losses}, matrix/{block_iterator,signed_gram}.
#
# For a row of class k with the score z,
#
#     -log P = softplus(c[k-1] - z) + softplus(z - c[k]) - log(1 - exp(c[k-1] - c[k]))
#
# That is two logistic losses, and a barrier that depends only on the class. The barrier is the log
# partition function of a geometric distribution, whose mean m is its dual variable.

cdef double MISSING_CUTPOINT = 1e305  # beyond the first or last class: that term is then exactly 0
# KL / chi_squared of a geometric distribution is at most (-log(1 - s) - s) / s^2 for a shrinkage s.
# For s <= 1/2 that is within this factor of the bound 1/2 + s/4 that DualPoint applies.
cdef double GEOMETRIC_FACTOR = 1.25


@cython.final
@cython.no_gc
cdef class OrdinalTask(LikelihoodTask):
    cdef const double* barrier_weights  # of each class
    cdef const uint8_t* exclusions  # [row, side]: the terms that a relaxation removes; or NULL
    cdef idx n_cutpoints
    cdef Block sides[2]  # the terms of the cutpoints below and above each row
    cdef int32_t* classes  # of the block's rows
    cdef double* cutpoints  # this and the next three have a slot at both ends, so class k lies between k and k + 1
    cdef double* cutpoint_steps
    cdef double* cutpoint_sums
    cdef double* cutpoint_magnitudes
    cdef double* dense_magnitudes
    cdef Coefficients direction_coefficients
    cdef double chi_squared, shrinkage

    def __init__(self, idx start, idx stop, Examples examples, Quantity quantity, barrier_weights, exclusions):
        """The matrix of `examples` must have no intercept."""
        cdef Matrix matrix = examples.matrix
        cdef idx side, slots = round_up(len(barrier_weights) + 1, 8)
        # With two terms for each row, more than 256 rows could underflow the accumulator's product.
        cdef idx capacity = min(matrix.get_block_rows(1, stop - start, False), 256 if quantity == GRADIENT else 64)
        self.n_cutpoints = len(barrier_weights) - 1
        self.allocate(examples, quantity, matrix.n_columns + self.n_cutpoints)
        self.barrier_weights = get_input(barrier_weights, self.n_cutpoints + 1)
        self.exclusions = <const uint8_t*>get_address(exclusions, 1, 2 * matrix.n_rows)
        self.iterator = create_iterator(matrix, 1, capacity, quantity != GRADIENT)
        self.iterator.enable_gradient()
        self.iterator.allocate_coefficients(&self.direction_coefficients)
        cdef double* space = self.arena.allocate_zeros(9 * capacity + 4 * slots + matrix.dense.n_columns)
        for side in range(2):
            self.sides[side] = self.iterator.block
            self.sides[side].z, self.sides[side].y = space, space + capacity
            self.sides[side].residual, self.sides[side].curvature = space + 2 * capacity, space + 3 * capacity
            space += 4 * capacity
        self.classes, self.cutpoints = <int32_t*>space, space + capacity
        self.cutpoint_steps, self.cutpoint_sums = self.cutpoints + slots, self.cutpoints + 2 * slots
        self.cutpoint_magnitudes, self.dense_magnitudes = self.cutpoints + 3 * slots, self.cutpoints + 4 * slots
        self.cutpoints[0], self.cutpoints[self.n_cutpoints + 1] = -MISSING_CUTPOINT, MISSING_CUTPOINT

    cdef void run(self) noexcept nogil:
        cdef idx k, n_columns = self.size - self.n_cutpoints
        cdef double* totals = self.out + self.size
        cdef double loss = 0
        self.begin(False)
        memcpy(self.cutpoints + 1, self.theta + n_columns, self.n_cutpoints * 8)
        memset(self.cutpoint_sums, 0, (self.dense_magnitudes - self.cutpoint_sums) * 8)
        self.chi_squared = self.shrinkage = 0
        if self.quantity == HESSIAN:
            self.gram.begin(self.out)
        elif self.quantity == CORRECTION:
            self.load_theta(&self.direction_coefficients, self.direction, NULL)
            memcpy(self.cutpoint_steps + 1, self.direction + n_columns, self.n_cutpoints * 8)
        while self.iterator.advance():
            self.apply_losses()
            if self.quantity == GRADIENT:
                self.add_residuals()
            elif self.quantity == HESSIAN:
                self.add_curvatures()
            else:
                self.correct_rows()
        if self.start == 0 < self.stop:
            loss = self.add_barriers()
        if self.quantity == HESSIAN:
            for k in range(self.n_cutpoints):
                self.gram.add_pair(n_columns + k, n_columns + k, self.cutpoint_sums[k + 1] / 2)
            self.gram.finish()
            return
        self.iterator.write_gradient(self.out)  # in the layout of a model with one intercept
        loss += self.out[n_columns + 1 + <idx>LOSS]
        memcpy(self.out + n_columns, self.cutpoint_sums + 1, self.n_cutpoints * 8)
        totals[<idx>LOSS], totals[<idx>CHI_SQUARED], totals[<idx>SHRINKAGE] = loss, self.chi_squared, self.shrinkage**4
        if self.quantity == CORRECTION:
            self.move_dense_sums(self.dense_magnitudes, totals + <idx>N_TOTALS)
            memcpy(totals + <idx>N_TOTALS + n_columns, self.cutpoint_magnitudes + 1, self.n_cutpoints * 8)

    cdef void apply_losses(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef Block* terms
        cdef const double* cutpoints
        cdef idx i, side, n = block.n
        self.examples.load_labels(block)
        self.iterator.compute_scores(&self.iterator.coefficients)
        for i in range(n):
            self.classes[i] = <int32_t>block.y[i]
        for side in range(2):
            terms, cutpoints = &self.sides[side], self.cutpoints + side
            terms.n, terms.weighted = n, block.weighted
            for i in range(n):
                terms.z[i], terms.y[i] = block.z[i] - cutpoints[self.classes[i]], 1 - side
            for i in range(n if self.exclusions else 0):
                if self.exclusions[2 * (block.start + i) + side]:
                    terms.z[i] = -MISSING_CUTPOINT if side else MISSING_CUTPOINT
            apply_logistic_loss(terms)
        self.iterator.accumulate_loss()

    cdef void add_residuals(self) noexcept nogil:
        """Add the gradient that the residuals of `sides` give."""
        cdef Block* block = &self.iterator.block
        cdef const double* lower = self.sides[0].residual
        cdef const double* upper = self.sides[1].residual
        cdef double* sums = self.cutpoint_sums
        cdef idx i
        for i from 0 <= i < round_up(block.n, 8) by LANES:
            vstore(block.residual + i, vload(lower + i) + vload(upper + i))
        for i in range(block.n):
            sums[self.classes[i]] -= lower[i]
        for i in range(block.n):
            sums[self.classes[i] + 1] -= upper[i]
        self.iterator.add_gradient(self.out)

    cdef inline void load_block_row(self, idx i) noexcept nogil:
        self.load_row(<const double*>self.iterator.packed.values + i * self.iterator.packed.row_stride, self.iterator.block.start + i)

    cdef void add_curvatures(self) noexcept nogil:
        cdef idx i, side, slot, first = self.size - self.n_cutpoints - 1
        cdef double curvature, total
        for i in range(self.iterator.block.n):
            self.load_block_row(i)
            total = 0
            for side in range(2):
                curvature = self.sides[side].curvature[i] + self.damping * fabs(self.sides[side].residual[i])
                slot, total = self.classes[i] + side, total + curvature
                self.cutpoint_sums[slot] += curvature
                self.gram.add_line(first + min(max(slot, 1), self.n_cutpoints), -curvature, &self.row)  # 0 at both ends
            self.gram.add_square(total, &self.row)

    cdef void correct_rows(self) noexcept nogil:
        """Replace the residuals by W (q - p), and add their sums."""
        cdef Block* block = &self.iterator.block
        cdef Block* terms
        cdef double step
        cdef idx i, side, slot
        self.iterator.compute_scores(&self.direction_coefficients)
        for i in range(block.n):
            self.load_block_row(i)
            self.add_magnitudes(self.sides[1].residual[i] - self.sides[0].residual[i], self.dense_magnitudes)
            for side in range(2):
                terms, slot = &self.sides[side], self.classes[i] + side
                step = block.z[i] - self.cutpoint_steps[slot] if terms.curvature[i] else 0
                self.cutpoint_magnitudes[slot] += fabs(terms.residual[i])
                terms.residual[i] = terms.curvature[i] * step
                self.chi_squared += terms.residual[i] * step
                self.shrinkage = max(self.shrinkage, fabs(step))  # q / p is 1 + (1 - p) step
        self.add_residuals()

    cdef double add_barriers(self) noexcept nogil:
        """Add the terms of the classes between two cutpoints, and return their loss."""
        cdef idx k, first = self.size - self.n_cutpoints - 1
        cdef double loss = 0, weight, width, mean, curvature, slope, step
        for k in range(1, self.n_cutpoints):
            weight, width = self.barrier_weights[k], self.cutpoints[k + 1] - self.cutpoints[k]
            if not weight:
                continue
            if not width > 0:
                loss = INFINITY
                continue
            mean = 1 / expm1(width)
            loss += weight * log1p(mean)
            slope, curvature = -weight * mean, weight * mean * (1 + mean)
            if self.quantity == HESSIAN:
                self.cutpoint_sums[k] += curvature
                self.cutpoint_sums[k + 1] += curvature
                self.gram.add_pair(first + k, first + k + 1, -curvature)
                continue
            if self.quantity == CORRECTION:
                step = self.cutpoint_steps[k + 1] - self.cutpoint_steps[k] if mean else 0
                self.cutpoint_magnitudes[k] -= slope
                self.cutpoint_magnitudes[k + 1] -= slope
                slope = curvature * step
                self.chi_squared += GEOMETRIC_FACTOR * slope * step
                self.shrinkage = max(self.shrinkage, (1 + mean) * step)
            self.cutpoint_sums[k] -= slope
            self.cutpoint_sums[k + 1] += slope
        return loss
