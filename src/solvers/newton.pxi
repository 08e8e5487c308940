# Newton's method and proximal Newton, with L-BFGS corrections between rebuilds of the Hessian.
# Uses: solvers/{minimize,oracle,quadratic_model,duality_gap,penalty}, costs.
#
# Everything here that depends on a cost changes only the time. The gap is valid for any Hessian.

cdef enum:
    HISTORY_SIZE = 16
    MAX_REFINEMENTS = 4  # corrections in one dual point
    MAX_MARGIN_FAILURES = 3  # with exact Hessians, before a relaxation is requested

cdef double INITIAL_DAMPING = 0.03, MIN_DAMPING = 1e-4
cdef double FRESH_SLOPE = 0.3, STALE_SLOPE = 0.5  # an exponential tail ends a Newton step at 1 / e
cdef double MAX_GRAM_CONDITION = 1e12  # along a step; beyond it the Hessian is factorized by QR
cdef double PRECISE_FACTOR = 1e-5  # on the target, if the last step will not be an exact Newton step


@cython.final
@cython.no_gc
cdef class NewtonMethod(Method):
    """It keeps its Hessian from one penalty to the next."""

    cdef Arena arena
    cdef QuadraticModel model
    cdef DualPoint dual
    cdef idx size
    cdef bint is_precise, is_warm_start
    cdef public bint allows_relaxation
    cdef HessianSpec spec
    cdef double* hessian  # of the loss, or its root
    cdef double* scales
    cdef double* sums
    cdef double* vector
    cdef double* dual_theta
    cdef double sample_size, looseness
    cdef bint has_hessian, is_fresh, is_outdated, needs_larger_sample, has_failed, has_escalated, may_damp
    cdef double damping, hessian_decrement, last_decrement
    cdef idx age, margin_failures
    cdef double* steps  # [HISTORY_SIZE, size], a ring buffer
    cdef double* gradient_changes
    cdef double curvatures[HISTORY_SIZE]
    cdef idx history_count, history_end
    cdef readonly idx hessian_count, certificate_count

    def __init__(self, Oracle oracle, Penalty penalty, bint is_precise, bint is_warm_start, uint64_t seed):
        """`is_precise` asks for coefficients near full precision; `is_warm_start` for no more than a rough fit."""
        cdef idx size = penalty.size, stride = round_up(size + <idx>N_TOTALS, 8)
        self.oracle, self.size, self.is_precise, self.is_warm_start = oracle, size, is_precise, is_warm_start
        self.arena, self.model, self.dual = Arena.__new__(Arena), QuadraticModel(penalty), DualPoint(penalty)
        self.scales = self.arena.allocate(6 * stride + (2 * HISTORY_SIZE + size) * size)
        self.vector, self.dual_theta, self.spec.theta = self.scales + stride, self.scales + 2 * stride, self.scales + 3 * stride
        self.sums, self.steps = self.scales + 4 * stride, self.scales + 6 * stride
        self.gradient_changes = self.steps + HISTORY_SIZE * size
        self.hessian = self.gradient_changes + HISTORY_SIZE * size
        self.spec.seed = seed
        self.sample_size = oracle.sample_size * (0.5 if is_warm_start else 1)
        self.set_penalty(penalty)

    def set_penalty(self, Penalty penalty):
        self.penalty = self.dual.penalty = penalty
        self.model.set_penalty(penalty)
        self.restart()

    cdef int reset(self) except -1 nogil:
        """Return to the state after construction, for other rows in an oracle that never samples."""
        self.has_hessian = self.is_outdated = self.spec.is_root = False
        self.hessian_count = self.history_end = 0
        return self.restart()

    cdef int restart(self) except -1 nogil:
        self.is_fresh = self.has_failed = self.has_escalated = self.needs_larger_sample = False
        self.hessian_decrement = self.last_decrement = INFINITY
        self.history_count = self.margin_failures = 0
        self.allows_relaxation, self.may_damp, self.damping = True, True, 0
        self.has_hessian &= not self.spec.damping
        if self.has_hessian:
            self.looseness = self.oracle.get_mean_inflation(&self.spec)
            self.model.set_hessian(self.hessian, self.spec.is_root)

    cdef inline double get_hessian_cost(self) noexcept nogil:
        """As a multiple of the cost of an iteration without one."""
        cdef double row_cost = get_root_row_cost(self.size, self.penalty.n_outputs) if self.spec.is_root else self.oracle.hessian_row_cost
        cdef double cost = self.spec.fraction * self.oracle.n_rows * row_cost + get_factor_cost(self.size)
        cdef double solve_cost = get_matrix_cost(self.size) * (3 if self.penalty.l1 else 1)
        if self.penalty.l1 and self.spec.is_root:  # each change of face needs another factorization
            solve_cost += cost / 2
        return cost / (self.oracle.pass_cost + solve_cost)

    cdef int rebuild_hessian(self, const Iterate* current) except -1 nogil:
        cdef idx j, n_outputs = self.penalty.n_outputs
        if self.needs_larger_sample:
            self.sample_size *= SAMPLE_GROWTH
        self.spec.fraction = self.sample_size / self.oracle.n_rows
        if self.spec.fraction > get_max_sampled_fraction(self.oracle.hessian_row_cost * self.oracle.n_rows / self.oracle.pass_cost) or self.damping:
            self.spec.fraction = 1
        elif self.has_hessian and (self.needs_larger_sample or (self.hessian_count >= 2 and not self.spec.scales)):
            for j in range(self.penalty.n_columns):
                self.scales[j] = 1 / sum_values(self.model.diagonal + j * n_outputs, n_outputs)
            self.spec.scales = self.scales
        elif not self.spec.scales and (self.oracle.has_sparse_columns or self.spec.fraction > MIN_LEVERAGE_FRACTION):
            self.oracle.compute_column_curvatures(current.theta, self.scales)
            for j in range(self.penalty.n_columns):
                self.scales[j] = 1 / (self.scales[j] + n_outputs * self.penalty.ridge[j] + MIN_CURVATURE)
            self.spec.scales = self.scales
        memcpy(<double*>self.spec.theta, current.theta, self.size * 8)
        self.spec.seed, self.spec.damping = self.spec.seed + 1, self.damping
        self.has_hessian = False
        self.oracle.compute_hessian(&self.spec, self.hessian)
        self.model.set_hessian(self.hessian, self.spec.is_root)
        self.has_hessian = self.is_fresh = True
        self.needs_larger_sample = self.has_failed = self.is_outdated = False
        self.looseness, self.last_decrement = self.oracle.get_mean_inflation(&self.spec), INFINITY
        self.age = self.history_count = 0
        self.hessian_count += 1
        return 0

    cdef int compute_direction(self, const Iterate* current, double target, bint is_last, Direction* out) except -1 nogil:
        cdef double required
        out.carries_gap = not self.is_precise
        if is_last:
            self.damping = 0
        if not self.has_hessian or self.is_outdated or self.damping != self.spec.damping:
            self.rebuild_hessian(current)
        while True:
            self.compute_step(current, target, out)
            required = 2 * target / self.looseness
            if self.is_precise and not (self.is_fresh and self.spec.fraction == 1 or self.oracle.needs_fresh_hessian):
                required = min(required, PRECISE_FACTOR * target)
            if self.damping and out.decrement <= 1e-3 * current.value * self.damping:
                self.damping, self.may_damp = 0, False
            elif not self.damping and (out.decrement <= required or is_last):
                if self.is_warm_start:
                    out.gap = out.decrement / 2  # only an estimate, but such a fit is never returned
                    return 0
                if self.oracle.needs_fresh_hessian and not self.is_fresh:
                    self.rebuild_hessian(current)
                    continue
                self.certify(current, target, out)
                if out.gap <= target or out.needs_relaxation:
                    return 0
                if is_last:
                    if self.is_fresh and (out.gap < INFINITY or not self.escalate()):
                        return 0
                elif not self.needs_new_hessian(current, out, 2 * target / self.looseness):
                    break
            elif not self.needs_new_hessian(current, out, required):
                break
            self.rebuild_hessian(current)
        self.last_decrement = out.decrement
        out.extrapolation_slope = FRESH_SLOPE if self.is_fresh else STALE_SLOPE
        if self.is_fresh:
            self.hessian_decrement = out.decrement
        return 0

    cdef bint needs_new_hessian(self, const Iterate* current, const Direction* direction, double required) noexcept nogil:
        """Whether a new Hessian should reach the `required` decrement sooner. It also sets what kind."""
        cdef double decrement = direction.decrement, squared_length = 0, cost, rate, remaining
        cdef idx i
        if not decrement <= MAX_DECREMENT_RATIO * current.value:
            if self.is_fresh and (self.spec.fraction == 1 or self.spec.scales):
                if self.damping or not self.may_damp:
                    return False
                self.damping = INITIAL_DAMPING
            self.needs_larger_sample = self.is_fresh and not (self.damping and self.may_damp)
            return True
        for i in range(0 if self.spec.is_root else self.size):
            squared_length += self.model.diagonal[i] * direction.step[i] * direction.step[i]
        if squared_length > MAX_GRAM_CONDITION * max(decrement, 1e-15 * current.value) and get_factor_cost(self.size) <= <double>MAX_ROOT_FACTOR_COST:
            self.spec.is_root = True
            return True
        if self.is_fresh:
            return False
        cost, rate = self.get_hessian_cost(), decrement / self.last_decrement
        remaining = log(required / decrement) / log(rate) if rate < 1 else INFINITY
        if not rate or not is_hessian_due(cost, self.age, remaining, decrement / required):
            return False
        # Near the optimum the curvature hardly changes, so slow progress is due to the sample.
        self.needs_larger_sample = self.has_failed or (rate > SLOW_RATE and self.hessian_decrement < NEAR_DECREMENT * current.value)
        return True

    cdef int compute_step(self, const Iterate* current, double target, Direction* out) except -1 nogil:
        cdef idx i, size = self.size
        cdef bint is_on_face = self.history_count > 0
        # A step that will not end the fit need not be exact, if that would cost more than a pass.
        cdef double sufficient_gain = 1e3 * target if get_factor_cost(size) > self.oracle.pass_cost else INFINITY
        if self.penalty.l1 or not is_on_face:
            is_on_face &= self.model.minimize(current.theta, current.gradient, sufficient_gain, FACE if self.last_decrement < 1e3 * target else SWEEPS)
            memcpy(out.step, self.model.step, size * 8)
            memcpy(out.next_theta, self.model.x, size * 8)
            is_on_face = is_on_face and self.penalty.is_on_face(current.theta, out.next_theta)
        if is_on_face:
            self.apply_history(current)
            for i in range(size):
                self.model.x[i] = current.theta[i] + self.vector[i]
            if self.penalty.is_on_face(current.theta, self.model.x):
                memcpy(out.step, self.vector, size * 8)
                memcpy(out.next_theta, self.model.x, size * 8)
        out.decrement = fabs(self.penalty.compute_decrement(current.theta, current.gradient, out.step, out.next_theta))
        out.improves_certified = self.is_precise or self.oracle.pass_cost < NEGLIGIBLE_PASS_COST
        return 0

    cdef void apply_history(self, const Iterate* current) noexcept nogil:
        """Set `vector` to the L-BFGS step in the free coefficients, with the model as its initial matrix."""
        cdef double weights[HISTORY_SIZE]
        cdef double* step = self.vector
        cdef double scale, weight
        cdef idx a, i, slot, size = self.size, newest = (self.history_end - 1) % HISTORY_SIZE
        memcpy(step, self.gradient_changes + newest * size, size * 8)
        self.model.solve_on_face(step)
        scale = self.curvatures[newest] / dot(step, self.gradient_changes + newest * size, size)
        for i in range(size):
            step[i] = -current.gradient[i] - copysign(self.model.terms[i].l1, current.theta[i])
        for a in range(self.history_count):
            slot = (self.history_end - 1 - a) % HISTORY_SIZE
            weight = weights[slot] = dot(self.steps + slot * size, step, size) / self.curvatures[slot]
            for i in range(size):
                step[i] -= weight * self.gradient_changes[slot * size + i]
        self.model.solve_on_face(step)
        for i in range(size):
            step[i] *= scale
        for a in range(self.history_count - 1, -1, -1):
            slot = (self.history_end - 1 - a) % HISTORY_SIZE
            weight = weights[slot] - dot(self.gradient_changes + slot * size, step, size) / self.curvatures[slot]
            for i in range(size):
                step[i] += weight * self.steps[slot * size + i]
        self.penalty.center_classes(step)

    cdef int observe_step(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef idx i, size = self.size, slot = self.history_end % HISTORY_SIZE
        cdef double* step = self.steps + slot * size
        cdef double* change = self.gradient_changes + slot * size
        for i in range(size):
            step[i], change[i] = new.theta[i] - old.theta[i], new.gradient[i] - old.gradient[i]
        self.curvatures[slot] = dot(step, change, size)
        if self.curvatures[slot] > 1e-290 and self.penalty.is_on_face(old.theta, new.theta):
            self.history_count, self.history_end = min(self.history_count + 1, <idx>HISTORY_SIZE), self.history_end + 1
        else:
            self.history_count = 0
        if self.damping and length >= 1:
            self.damping = self.damping / 10 if self.damping >= 10 * MIN_DAMPING else 0
        if length < 0.1:  # the model lacks curvature that the step has met
            self.needs_larger_sample, self.is_outdated = self.is_fresh, True
        self.is_fresh, self.may_damp, self.age = False, True, self.age + 1
        return 0

    cdef int escalate(self) except -1 nogil:
        """A larger sample, then an exact Hessian at this point, then its QR factorization."""
        if self.damping:
            self.damping, self.may_damp = 0, False
        elif self.spec.fraction == 1 and (self.is_fresh or self.has_escalated):
            if self.spec.is_root or get_factor_cost(self.size) > <double>MAX_ROOT_FACTOR_COST:
                return False
            self.spec.is_root = True
        self.has_escalated |= self.spec.fraction == 1
        self.needs_larger_sample = self.is_outdated = True
        return True

    cdef int certify(self, const Iterate* current, double target, Direction* out) except -1 nogil:
        """Set out.gap. The model's own step gives the dual point, and iterative refinement makes it feasible."""
        cdef idx attempt, i, size = self.size
        cdef bint has_magnitudes = self.spec.is_root or self.penalty.has_unpenalized_columns()
        cdef double gap = INFINITY, divergence = INFINITY, decrement = 0, excess
        self.certificate_count += 1
        self.dual.reset(current.gradient)
        self.oracle.begin_corrections(current.theta)
        memcpy(self.dual_theta, current.theta, size * 8)
        for attempt in range(MAX_REFINEMENTS):
            for i in range(size):
                self.vector[i] = self.dual.slope[i] + (self.model.terms[i].ridge + self.model.get_extra_ridge(i)) * (self.dual_theta[i] - current.theta[i])
            self.model.minimize(self.dual_theta, self.vector, INFINITY, REFINEMENT)
            if not attempt:
                decrement = self.penalty.compute_decrement(current.theta, current.gradient, self.model.step, self.model.x)
            memcpy(self.dual_theta, self.model.x, size * 8)
            self.oracle.correct_dual(&self.spec, current.theta, self.model.step, has_magnitudes, self.sums)
            self.dual.add_sums(self.sums, has_magnitudes)
            gap, divergence = self.dual.bound_gap(current.theta, current.loss), self.dual.bound_divergence()
            if gap <= target or not divergence < INFINITY or gap <= 1.5 * divergence + decrement:
                break
            has_magnitudes = not self.dual.has_magnitudes
        out.gap = gap
        if gap <= target:
            return 0
        self.has_failed = not gap < 100 * target
        excess = gap / target if divergence < INFINITY else (self.dual.shrinkage / (0.8 * MAX_SHRINKAGE)) ** 2
        self.looseness = max(self.looseness, 2.5 * target / out.decrement * (excess if excess < 1e6 else 1e6))
        if not divergence < INFINITY and self.is_fresh and self.spec.fraction == 1:
            self.margin_failures += 1
            out.is_in_tail = 0.9 < self.dual.shrinkage < INFINITY
            out.needs_relaxation = self.allows_relaxation and self.margin_failures >= MAX_MARGIN_FAILURES
        return 0
