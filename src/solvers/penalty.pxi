# The penalty sum(ridge * theta^2 / 2 + l1 * |theta|) within bounds: its value, proximal step and conjugate.
# Uses: memory.
#
# A coefficient is "active" at a non-differentiable point: at zero under an L1 term, or at a bound.

cdef double TIE = 1e-12  # relative to an L1 weight: a smaller excess of the gradient is rounding


cdef struct Term:  # one column's penalty, shared by its classes
    double ridge, l1, lower, upper


@cython.final
@cython.no_gc
cdef class Penalty:
    """Each array has a value for each column and then for the intercept. `l1` and the bounds may all be None."""

    cdef idx n_columns, n_outputs, size  # n_columns includes the intercept
    cdef const double* ridge
    cdef const double* l1
    cdef const double* lower
    cdef const double* upper
    cdef object owners

    def __init__(self, idx n_outputs, ridge, l1=None, lower=None, upper=None):
        cdef idx count = len(ridge)
        self.n_columns, self.n_outputs, self.size, self.owners = count, n_outputs, count * n_outputs, (ridge, l1, lower, upper)
        self.ridge, self.l1 = get_input(ridge, count), get_input(l1, count)
        self.lower, self.upper = get_input(lower, count), get_input(upper, count)

    cdef inline Term get_term(self, idx column) noexcept nogil:
        if not self.l1:
            return Term(self.ridge[column], 0, -INFINITY, INFINITY)
        return Term(self.ridge[column], self.l1[column], self.lower[column], self.upper[column])

    cdef bint has_unpenalized_columns(self) noexcept nogil:
        cdef idx j
        for j in range(self.n_columns - 1):
            if self.ridge[j] == 0 and not (self.l1 and self.l1[j]):
                return True
        return False

    cdef double add_to_gradient(self, const double* theta, double* gradient) noexcept nogil:
        """Add the ridge's gradient, and return the whole penalty's value."""
        cdef idx j, k, first, n_outputs = self.n_outputs, size = self.size
        cdef vec value = vsplat(0), x, slope
        if n_outputs == 1:
            for j from 0 <= j < size by LANES:
                x = load(theta + j, size - j)
                slope = load(self.ridge + j, size - j) * x
                value += 0.5 * slope * x
                if self.l1:
                    value += load(self.l1 + j, size - j) * vabs(x)
                store(gradient + j, size - j, load(gradient + j, size - j) + slope)
            return vsum(value)
        for j in range(self.n_columns):
            for k from 0 <= k < n_outputs by LANES:
                first = j * n_outputs + k
                x = load(theta + first, n_outputs - k)
                slope = self.ridge[j] * x
                value += 0.5 * slope * x + (self.l1[j] if self.l1 else 0.0) * vabs(x)
                store(gradient + first, n_outputs - k, load(gradient + first, n_outputs - k) + slope)
        return vsum(value)

    cdef double compute_decrement(
        self, const double* theta, const double* gradient, const double* step, const double* next_theta
    ) noexcept nogil:
        """The decrease that a full step would give if the smooth part of the objective were linear."""
        cdef double change = 0, slope
        cdef idx j, i
        if not self.l1:
            return -dot(gradient, step, self.size)
        for j in range(self.n_columns):
            for i in range(j * self.n_outputs, (j + 1) * self.n_outputs):
                if theta[i] * next_theta[i] > 0:  # the step has more digits than the difference
                    change += (gradient[i] + copysign(self.l1[j], theta[i])) * step[i]
                else:
                    change += gradient[i] * step[i] + self.l1[j] * (fabs(next_theta[i]) - fabs(theta[i]))
        return -change

    cdef bint is_on_face(self, const double* theta, const double* other) noexcept nogil:
        """Whether `other` is feasible, and has the same active coefficients and signs as `theta`."""
        cdef idx i, j
        cdef Term term
        for j in range(self.n_columns if self.l1 else 0):
            term = self.get_term(j)
            for i in range(j * self.n_outputs, (j + 1) * self.n_outputs):
                if not is_same_face(term, theta[i], other[i]) or clip(other[i], term) != other[i]:
                    return False
        return True

    cdef void center_classes(self, double* theta) noexcept nogil:
        """Make each smooth column sum to zero over the classes, which minimizes its ridge at no change of loss."""
        cdef idx j, k, n_outputs = self.n_outputs
        cdef double mean
        for j in range(self.n_columns if n_outputs > 1 else 0):
            if is_smooth(self.get_term(j)):
                mean = sum_values(theta + j * n_outputs, n_outputs) / n_outputs
                for k in range(j * n_outputs, (j + 1) * n_outputs):
                    theta[k] -= mean

    cdef void project(self, double* theta) noexcept nogil:
        cdef idx i
        self.center_classes(theta)
        for i in range(self.size if self.l1 else 0):
            theta[i] = clip(theta[i], self.get_term(i // self.n_outputs))

    def add_ridge_gradient(self, theta, gradient):
        """Add to `gradient` in place, and return the whole penalty's value."""
        return self.add_to_gradient(get_input(theta, self.size), get_output(gradient, self.size))

    def compute_kkt_violations(self, theta, gradient, out):
        """Write each coefficient's steepest rate of descent, or infinity if it is not active."""
        cdef const double* x = get_input(theta, self.size)
        cdef const double* slopes = get_input(gradient, self.size)
        cdef double* violations = get_output(out, self.size)
        cdef double upward, downward
        cdef idx j, i
        cdef Term term
        for j in range(self.n_columns):
            term = self.get_term(j)
            for i in range(j * self.n_outputs, (j + 1) * self.n_outputs):
                upward = -slopes[i] - (term.l1 if x[i] >= 0 else -term.l1) if x[i] < term.upper else -DBL_MAX
                downward = slopes[i] - (term.l1 if x[i] <= 0 else -term.l1) if x[i] > term.lower else -DBL_MAX
                violations[i] = max(upward, downward) if is_active(term, x[i]) else INFINITY

    def describe_face(self, theta, gradient, residuals, lower, upper):
        """For one output, write the KKT residuals, and the interval in which each can descend smoothly."""
        cdef idx i, count = len(theta)
        cdef const double* x = get_input(theta, count)
        cdef const double* slopes = get_input(gradient, count)
        cdef double* out = get_output(residuals, count)
        cdef double* low = get_output(lower, count)
        cdef double* high = get_output(upper, count)
        cdef Term term
        for i in range(min(count, self.n_columns)):
            term = self.get_term(i)
            out[i], low[i], high[i] = compute_kkt_residual(term, x[i], slopes[i]), term.lower, term.upper
            if term.l1 > 0 and (x[i] > 0 or (x[i] == 0 and out[i] < 0)):
                low[i] = max(term.lower, 0.0)
            elif term.l1 > 0:
                high[i] = min(term.upper, 0.0)


cdef inline bint is_smooth(Term term) noexcept nogil:
    return term.l1 == 0 and term.lower == -INFINITY and term.upper == INFINITY


cdef inline bint is_active(Term term, double x) noexcept nogil:
    return (x == 0 and term.l1 > 0) or x == term.lower or x == term.upper


cdef inline bint is_same_face(Term term, double x, double y) noexcept nogil:
    """Whether the penalty is differentiable from x to y, or both are the same active point."""
    return x == y or not (is_active(term, x) or is_active(term, y) or (term.l1 > 0 and (x > 0) != (y > 0)))


cdef inline double clip(double x, Term term) noexcept nogil:
    return min(max(x, term.lower), term.upper)


cdef inline double solve_coordinate(Term term, double x, double slope, double curvature) noexcept nogil:
    """The soft threshold: one coordinate's minimizer. It equals zero or a bound exactly if it is active."""
    cdef double unpenalized = curvature * x - slope, excess = fabs(unpenalized) - term.l1
    if not curvature > 0:
        return clip(0.0, term) if excess < 0 else x
    return clip(copysign(excess, unpenalized) / curvature if excess > 0 else 0.0, term)


cdef inline double compute_kkt_residual(Term term, double x, double slope) noexcept nogil:
    """The subgradient of least magnitude, given the slope of the smooth part."""
    cdef double right = slope + (term.l1 if x >= 0 else -term.l1), left = slope - (term.l1 if x <= 0 else -term.l1)
    if right < 0 and x < term.upper:
        return right
    return left if left > 0 and x > term.lower else 0.0


cdef inline double compute_fenchel_young_gap(Term term, double x, double c) noexcept nogil:
    """g(x) + g*(-c) + x c. Without a ridge, c must be dual feasible toward any infinite bound."""
    cdef double maximizer, bound = term.lower if c > 0 else term.upper
    if term.ridge > 0:
        maximizer = solve_coordinate(term, 0, c, term.ridge)
    else:
        maximizer = bound if fabs(c) > term.l1 and isfinite(bound) else clip(0.0, term)
    return max((x - maximizer) * (c + term.ridge * (x + maximizer) / 2) + term.l1 * (fabs(x) - fabs(maximizer)), 0.0)


cdef double solve_class_shift(Term term, const double* x, idx n_outputs) noexcept nogil:
    """The best common shift of one column's coefficients over the classes.

    The softmax is invariant to it, so single coordinates converge slowly in that direction, and only
    the penalty decides it. A tie goes to the nearest non-differentiable point.
    """
    cdef idx k, zero_count = 0, sign_sum = 0
    cdef double slope = term.ridge * sum_values(x, n_outputs), curvature = term.ridge * n_outputs
    cdef double l1 = term.l1, tie = 1e-9 * l1 if not curvature else 0.0, distance = 0, limit = INFINITY, nearest = INFINITY, breakpoint
    for k in range(n_outputs):
        zero_count, sign_sum = zero_count + (x[k] == 0), sign_sum + (x[k] > 0) - (x[k] < 0)
        nearest = x[k] if fabs(x[k]) < fabs(nearest) else nearest
    slope += l1 * sign_sum
    cdef double sign = -1 if (slope if fabs(slope) > tie else nearest) > 0 else 1
    slope = l1 * zero_count - fabs(slope)
    if is_smooth(term) or not (l1 or curvature) or (zero_count and slope > -tie):
        return 0
    for k in range(n_outputs):
        limit = min(limit, term.upper - x[k] if sign > 0 else x[k] - term.lower)
    while True:
        breakpoint = limit
        for k in range(n_outputs):
            if distance < -sign * x[k] < breakpoint:
                breakpoint = -sign * x[k]
        if not slope + curvature * (breakpoint - distance) <= tie or breakpoint == INFINITY:
            return sign * (distance - slope / curvature if curvature > 0 and slope < -tie else distance)
        slope, distance = slope + curvature * (breakpoint - distance), breakpoint
        for k in range(n_outputs):
            slope += 2 * l1 * (-sign * x[k] == breakpoint)
        if breakpoint == limit or slope > -tie:
            return sign * distance
