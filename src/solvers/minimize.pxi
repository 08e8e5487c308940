# The one descent loop and its line search. It ends when a method's duality gap meets the target.
# Uses: solvers/{penalty,oracle}.

cpdef enum Status:
    CERTIFIED
    STOPPED  # at max_iter, or because no step makes progress
    LOSS_VANISHED  # the classes are separated, so no relative gap can be reached
    NEEDS_RELAXATION  # rows that are almost surely predicted prevent a dual point


cdef enum:
    MAX_TRIALS = 60  # in one line search
    MAX_STALLS = 8  # consecutive iterations without progress
    MAX_FAILURES = 20  # consecutive line searches without a step, which max_iter does not count
    MAX_ITERATIONS = 1_000_000

cdef double OBJECTIVE_NOISE = 2e-15  # relative
cdef double ARMIJO_FRACTION = 1e-4
cdef double MAX_DECREMENT_RATIO = 8  # to the objective, which is never negative: no accurate model predicts more
cdef double WOLFE_SLOPE = 0.9  # of the initial slope


cdef struct Iterate:
    double* theta
    double* gradient  # of the loss plus the ridge, followed by the pass's Totals
    double loss, value


cdef struct Direction:
    double* step
    double* next_theta  # theta + step, exactly at any active point
    double decrement  # the decrease that the step would give if the smooth part were linear
    double extrapolation_slope  # as a fraction of the initial slope: a steeper end doubles the step
    double gap  # the duality gap at theta; infinite if none was computed
    bint improves_certified  # whether to take the step even if `gap` meets the target
    bint carries_gap  # whether the next iterate may end the loop on this dual point
    bint needs_relaxation
    bint is_in_tail  # whether it makes progress that neither the objective nor the decrement can show


cdef struct Tolerance:
    double relative, absolute  # the gap must meet both
    double sufficient  # or else this
    double vanished_loss


@cython.no_gc
cdef class Method:
    """Computes descent directions and duality gaps."""

    cdef Oracle oracle
    cdef Penalty penalty

    cdef int compute_direction(self, const Iterate* current, double target, bint is_last, Direction* out) except -1 nogil:
        """If `is_last`, no step will follow, and only the gap matters."""
        return 0

    cdef int observe_step(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        return 0

    cdef int escalate(self) except -1 nogil:
        """After a failed step, switch to a more accurate model. Return false if there is none."""
        return False


@cython.final
@cython.no_gc
cdef class CallbackMethod(Method):
    """A method in Python. Its arguments are views that are valid until the next line search ends."""

    cdef object callbacks
    cdef double extrapolation_slope

    def __init__(self, callbacks, Oracle oracle, Penalty penalty):
        self.callbacks, self.oracle, self.penalty = callbacks, oracle, penalty
        self.extrapolation_slope = callbacks.extrapolation_slope

    cdef tuple view_iterate(self, const Iterate* iterate):
        cdef idx size = self.penalty.size
        return view_doubles(iterate.theta, size), view_doubles(iterate.gradient, size), iterate.loss, iterate.value, iterate.gradient[size + <idx>CURVATURE]

    cdef int compute_direction(self, const Iterate* current, double target, bint is_last, Direction* out) except -1 nogil:
        cdef idx i, size = self.penalty.size
        out.extrapolation_slope, out.carries_gap = self.extrapolation_slope, True
        with gil:
            next_theta = view_doubles(out.next_theta, size)
            self.oracle.close()  # the method's own passes need the workers
            out.gap, out.needs_relaxation = self.callbacks.compute_direction(self.view_iterate(current), target, is_last, next_theta)
            self.oracle.open()
        if not self.penalty.l1 and (out.gap <= target or is_last or out.needs_relaxation):
            return 0
        for i in range(size):
            out.step[i] = out.next_theta[i] - current.theta[i]
        out.decrement = self.penalty.compute_decrement(current.theta, current.gradient, out.step, out.next_theta)
        return 0

    cdef int observe_step(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        with gil:
            self.callbacks.observe_step(self.view_iterate(old), self.view_iterate(new), length)
        return 0

    cdef int escalate(self) except -1 nogil:
        with gil:
            return self.callbacks.escalate()


@cython.final
@cython.no_gc
cdef class Minimizer:
    cdef Method method
    cdef Penalty penalty
    cdef Arena arena
    cdef Iterate current, trial, best
    cdef Direction direction
    cdef double* values  # the objective after each iteration
    cdef idx n_iter
    cdef double gap
    cdef object report

    cdef int evaluate(self, Iterate* iterate) except -1 nogil:
        self.method.oracle.evaluate(iterate.theta, iterate.gradient)
        iterate.loss = iterate.gradient[self.penalty.size + <idx>LOSS]
        iterate.value = iterate.loss + self.penalty.add_to_gradient(iterate.theta, iterate.gradient)
        return 0

    cdef double evaluate_trial(self, double length, double* right_slope) except? -1 nogil:
        """Evaluate the point at this step length, and return the derivative from the left.

        Beyond a full step, coefficients stop at the first active point.
        """
        cdef const double* step = self.direction.step
        cdef const double* end = self.direction.next_theta
        cdef const double* start = self.current.theta
        cdef double* theta = self.trial.theta
        cdef double slope, left_slope = 0
        cdef idx i, j, n_outputs = self.penalty.n_outputs
        cdef Term term
        for i in range(self.penalty.size):
            theta[i] = end[i] if length == 1 else start[i] + length * step[i]
        for j in range(self.penalty.n_columns if self.penalty.l1 and length != 1 else 0):
            term = self.penalty.get_term(j)
            for i in range(j * n_outputs, (j + 1) * n_outputs):
                if length > 1 and is_active(term, end[i]):
                    theta[i] = end[i]
                theta[i] = clip(0.0 if length > 1 and term.l1 > 0 and theta[i] * end[i] < 0 else theta[i], term)
        self.evaluate(&self.trial)
        if not self.penalty.l1:
            right_slope[0] = dot(self.trial.gradient, step, self.penalty.size)
            return right_slope[0]
        right_slope[0] = 0
        for j in range(self.penalty.n_columns):
            term = self.penalty.get_term(j)
            for i in range(j * n_outputs, (j + 1) * n_outputs):
                slope = step[i] * (self.trial.gradient[i] + copysign(term.l1, theta[i] if theta[i] else -step[i]))
                if not is_active(term, theta[i]):
                    right_slope[0] += slope
                elif length <= 1:
                    left_slope += slope
        return left_slope + right_slope[0]

    cdef double search_line(self, double length) except -1 nogil:
        """Put a point that meets Wolfe's conditions in `best`. Return its step length, or 0 if none descends.

        The objective is convex along the line, so its slope decides where its value is too noisy to.
        """
        cdef double decrement = self.direction.decrement, initial = self.current.value, noise = OBJECTIVE_NOISE * initial
        cdef double low = 0, low_value = initial, low_slope = -decrement, high = INFINITY, high_value = 0, high_slope = 0
        cdef double slope, right_slope, value, width, fraction
        cdef bint descends
        cdef idx trial
        if not 0 < decrement < INFINITY:
            return 0
        length = min(length, MAX_DECREMENT_RATIO * initial / decrement)
        for trial in range(MAX_TRIALS):
            slope, value = self.evaluate_trial(length, &right_slope), self.trial.value
            descends = value <= min(initial - ARMIJO_FRACTION * length * decrement, low_value) or (
                value <= min(low_value, initial) + min(slope, 0.0) * (length - low) * (length <= 1) + 1e-7 * initial and (
                    (slope <= 0 and (length <= 1 or not self.penalty.l1))
                    or (not low and length * slope <= max(noise, min(0.8 * length * decrement, 1e-7 * initial)))
                )
            )
            if descends:
                self.trial, self.best = self.best, self.trial
                low, low_value, low_slope = length, value, right_slope
                if right_slope >= -(self.direction.extrapolation_slope if high == INFINITY else WOLFE_SLOPE) * decrement:
                    break
                if high == INFINITY and (trial >= 5 and length > 1 or length * decrement < 1e-6 * noise):
                    break
            elif low >= 1:
                break
            else:
                high, high_value, high_slope = length, value, slope
            if high == INFINITY:
                length = min(4 * length, 1.0) if length < 0.5 else 2 * length
                continue
            # The tangents cross near a sharp bend, and the secant of the slopes finds a parabola's minimum.
            width = high - low
            fraction = (low_value - high_value + high_slope * width) / ((high_slope - low_slope) * width)
            if 0.4 < fraction < 0.6 or high_value - low_value <= 1e3 * noise:
                fraction = max(low_slope / (low_slope - high_slope), 0.01)
            if not high_value < INFINITY:  # an overflow, or a point outside the loss's domain
                fraction = max(0.5 / (1 + trial * trial), 1e-3)
            if descends and trial > 1:  # the bend is further than it seemed
                fraction = max(fraction, min(2 * low / width, 0.5))
            length = low + width * (min(fraction, 0.99) if fraction > 1e-6 else 1e-6)
            if not low < length < high:
                break
        return low

    cdef int run(self, Tolerance tolerance, idx max_iter, double max_decrement) except -1 nogil:
        """Return the Status.

        `max_decrement`, if not 0, bounds the first decrement. From the intercept alone their ratio is an
        R^2, and Newton's step is shorter than the linear discriminant by the factor 1 - R^2.
        """
        cdef Direction* direction = &self.direction
        cdef double target, length, slope, least_value = INFINITY, least_decrement = INFINITY
        cdef idx stalls = 0, failures = 0
        cdef bint is_last = False, has_report = self.report is not None
        while True:
            if self.current.value < min(tolerance.vanished_loss, 1.001 * self.current.loss):  # the penalty has vanished too
                return LOSS_VANISHED
            target = max(min(tolerance.relative * self.current.value, tolerance.absolute), tolerance.sufficient)
            if self.gap <= target:  # the last dual point certifies the step that followed it
                return CERTIFIED
            is_last |= self.n_iter >= max_iter
            direction.gap, direction.improves_certified, direction.extrapolation_slope = INFINITY, False, WOLFE_SLOPE
            direction.needs_relaxation = direction.is_in_tail = False
            self.method.compute_direction(&self.current, target, is_last, direction)
            self.gap = direction.gap
            if direction.gap <= target:
                # The optimum's zeros and bounds are worth one more pass, so that they are exact.
                direction.improves_certified |= not self.penalty.is_on_face(self.current.theta, direction.next_theta)
                if direction.improves_certified and not is_last:
                    self.evaluate_trial(1, &slope)
                    if self.trial.value <= self.current.value + min(1e-13 * self.current.value, target - self.gap):
                        self.current, self.trial = self.trial, self.current
                        self.gap = max(self.gap, self.gap + (self.current.value - self.trial.value))
                        self.values[max(self.n_iter - 1, 0)] = self.current.value
                return CERTIFIED
            if is_last or direction.needs_relaxation:
                return STOPPED if is_last else NEEDS_RELAXATION
            stalls += 1
            if self.current.value < least_value * (1 - 4 * OBJECTIVE_NOISE) or direction.is_in_tail:
                stalls, least_value, least_decrement = 0, self.current.value, direction.decrement
            elif direction.decrement < least_decrement / 2:
                stalls, least_decrement = 0, direction.decrement
            length = 1
            if max_decrement and not self.n_iter:
                length = max_decrement / max(max_decrement - direction.decrement, max_decrement / 4)
            length = self.search_line(length) if stalls < MAX_STALLS else 0
            failures = 0 if length else failures + 1
            if not length:
                is_last, stalls = failures >= MAX_FAILURES or not self.method.escalate(), MAX_STALLS // 2
                continue
            self.method.observe_step(&self.current, &self.best, length)
            self.gap += (self.best.value - self.current.value) + OBJECTIVE_NOISE * self.current.value
            self.gap = max(self.gap, 0.0) if direction.carries_gap else INFINITY
            self.current, self.best = self.best, self.current
            self.values[self.n_iter], self.n_iter = self.current.value, self.n_iter + 1
            if has_report:
                with gil:
                    self.report(view_doubles(self.current.theta, self.penalty.size).copy(), self.current.value)

    cdef int prepare(self, Method method, idx max_iter) except -1:
        """Allocate the workspace, for any number of calls to `solve` with up to `max_iter` iterations."""
        cdef idx stride = round_up(method.penalty.size + <idx>N_TOTALS, 8)
        self.method, self.penalty, self.arena = method, method.penalty, Arena.__new__(Arena)
        cdef double* space = self.arena.allocate(8 * stride + max_iter + 1)
        self.current = Iterate(space, space + stride, 0, INFINITY)
        self.trial, self.best = Iterate(space + 2 * stride, space + 3 * stride, 0, 0), Iterate(space + 4 * stride, space + 5 * stride, 0, 0)
        self.direction.step, self.direction.next_theta, self.values = space + 6 * stride, space + 7 * stride, space + 8 * stride
        return 0

    cdef int solve(
        self, const double* given, const double* null, double null_loss, Tolerance tolerance, idx max_iter, double max_decrement
    ) except -1 nogil:
        """Choose the start as `minimize` says, and return the Status. The result is in `current`."""
        cdef idx size = self.penalty.size
        self.n_iter, self.gap, self.current.value = 0, INFINITY, INFINITY
        if not self.penalty.has_unpenalized_columns():
            tolerance.vanished_loss = 0
        if given:
            memcpy(self.current.theta, given, size * 8)
            self.penalty.project(self.current.theta)
            self.evaluate(&self.current)
        if given and self.current.value <= null_loss:
            max_decrement = 0
        else:
            memcpy(self.best.theta, null, size * 8)
            self.penalty.project(self.best.theta)
            self.evaluate(&self.best)
            if self.current.value < self.best.value:
                max_decrement = 0
            else:
                self.current, self.best = self.best, self.current
        if not isfinite(self.current.value):
            raise_not_finite()
        return self.run(tolerance, max_iter, max_decrement)


def minimize(
    Method method, start, null_theta, double null_loss, tuple tolerances, idx max_iter, double max_decrement, report
):
    """Return theta, its loss and objective, the objective after each iteration, the gap and the Status.

    It begins at `start`, unless that is None or worse than `null_theta`, whose loss is `null_loss` or more.
    `report(theta, objective)` is called after each iteration.
    """
    cdef Minimizer self = Minimizer.__new__(Minimizer)
    cdef idx size = method.penalty.size
    cdef const double* given = get_input(start, size)
    cdef const double* null = get_input(null_theta, size)
    cdef Tolerance tolerance = Tolerance(tolerances[0], tolerances[1], tolerances[2], tolerances[3])
    cdef int status
    max_iter = min(max_iter, <idx>MAX_ITERATIONS)
    self.report = report
    self.prepare(method, max_iter)
    method.oracle.open()
    try:
        with nogil:
            status = self.solve(given, null, null_loss, tolerance, max_iter, max_decrement)
    finally:
        method.oracle.close()
    values = [self.values[i] for i in range(self.n_iter)]
    return view_doubles(self.current.theta, size).copy(), self.current.loss, self.current.value, values, self.gap, status
