# The duality gap: the one stopping rule. docs/architecture.md has the derivation.
# Uses: solvers/penalty, losses/dual.
#
#     objective - optimum <= sum(weight * KL(q || p)) + g(theta) + g*(-c) + theta . c,  c = X' W (q - y)

# Each q / p must be at least 1 - MAX_SHRINKAGE. Near zero, a rounding error in q times a huge cell
# could hide the gradient of all the other rows.
cdef double MAX_SHRINKAGE = 0.5
# c is known only to within its rounding error, so a residual up to these is accepted.
cdef double COLUMN_TOLERANCE = 2e-15  # times |X|' W |p - y|
cdef double INTERCEPT_TOLERANCE = 1e-13  # times the loss


@cython.final
@cython.no_gc
cdef class DualPoint:
    """Probabilities q, known through sums over the rows: p plus any number of corrections."""

    cdef Penalty penalty
    cdef Arena arena
    cdef double* slope  # c plus the ridge's gradient
    cdef double* magnitudes  # |X|' W |p - y|, if `has_magnitudes`
    cdef bint has_magnitudes
    cdef double distance  # at least the root of sum(weight * chi_squared(q, p))
    cdef readonly double shrinkage  # at least the largest 1 - q / p

    def __init__(self, Penalty penalty, gradient=None):
        """Start from q = p, if the `gradient` of the loss plus the ridge is given."""
        self.penalty, self.arena = penalty, Arena.__new__(Arena)
        self.slope = self.arena.allocate(2 * penalty.size)
        self.magnitudes = self.slope + penalty.size
        if gradient is not None:
            self.reset(get_input(gradient, penalty.size))

    cdef void reset(self, const double* gradient) noexcept nogil:
        memcpy(self.slope, gradient, self.penalty.size * 8)
        self.distance, self.shrinkage, self.has_magnitudes = 0, 0, False

    cdef void add_sums(self, const double* sums, bint has_magnitudes) noexcept nogil:
        """Add a CorrectionTask's result."""
        cdef idx i, size = self.penalty.size
        for i in range(size):
            self.slope[i] += sums[i]
        self.distance += sqrt(sums[size + <idx>CHI_SQUARED])
        self.shrinkage += sqrt(sqrt(sums[size + <idx>SHRINKAGE]))
        if has_magnitudes:
            memcpy(self.magnitudes, sums + size + <idx>N_TOTALS, size * 8)
            self.has_magnitudes = True

    def add_correction(self, sums):
        self.add_sums(get_input(sums, self.penalty.size + <idx>N_TOTALS), len(sums) > self.penalty.size + <idx>N_TOTALS)

    def get_slope(self):
        slope = empty(self.penalty.size)
        memcpy(get_output(slope, self.penalty.size), self.slope, self.penalty.size * 8)
        return slope

    cdef double bound_divergence(self) noexcept nogil:
        """Of sum(weight * KL(q || p)), since f log f - f + 1 <= (1/2 + m/4) (f - 1)^2 for f >= 1 - m >= 1/2."""
        if not (self.shrinkage <= MAX_SHRINKAGE and self.distance < INFINITY):
            return INFINITY
        return (0.5 + self.shrinkage / 4) * self.distance * self.distance

    @property
    def divergence(self):
        return self.bound_divergence()

    cdef inline double get_feasible_c(self, Term term, idx i, double x, double tolerance) noexcept nogil:
        cdef double residual = compute_kkt_residual(term, x, self.slope[i]) if tolerance else 0
        return (self.slope[i] - min(max(residual, -tolerance), tolerance)) - term.ridge * x

    cdef inline double get_tolerance_factor(self, idx column) noexcept nogil:
        """For the softmax c sums to zero over the classes, so its computed sum is rounding error too."""
        cdef idx n_outputs = self.penalty.n_outputs, first = column * n_outputs
        if not self.has_magnitudes:
            return 0
        cdef double total = sum_values(self.magnitudes + first, n_outputs)
        if n_outputs == 1 or self.penalty.ridge[column] or not total > 0:
            return COLUMN_TOLERANCE
        return COLUMN_TOLERANCE + min(4 * fabs(sum_values(self.slope + first, n_outputs)) / total, 1e-12)

    cdef double bound_gap(self, const double* theta, double loss) noexcept nogil:
        """An upper bound on objective - optimum at `theta`, or infinity."""
        cdef idx j, i, stage, n_outputs = self.penalty.n_outputs, last = self.penalty.n_columns - 1
        cdef double scale = 1, gap = 0, factor, tolerance, c
        cdef Term term
        # Stage 0 finds the scale of q - y that keeps c within the L1 weights; stage 1 sums the gap.
        for stage in range(2):
            for j in range(last + 1):
                term = self.penalty.get_term(j)
                if term.ridge > 0 and stage == 0:
                    continue
                if term.ridge > 0 and scale == 1 and not self.has_magnitudes and is_smooth(term):
                    for i in range(j * n_outputs, (j + 1) * n_outputs):
                        gap += self.slope[i] * (self.slope[i] / (2 * term.ridge))
                    continue
                factor = self.get_tolerance_factor(j)
                for i in range(j * n_outputs, (j + 1) * n_outputs):
                    tolerance = INTERCEPT_TOLERANCE * loss if j == last else factor * self.magnitudes[i] if factor else 0
                    c = self.get_feasible_c(term, i, theta[i], tolerance)
                    if stage == 1:
                        gap += compute_fenchel_young_gap(term, theta[i], scale * c) if c == c else INFINITY
                    elif fabs(c) * scale > term.l1 and not isfinite(term.lower if c > 0 else term.upper):
                        scale = term.l1 / fabs(c)
            if scale == 0:
                return INFINITY
        # KL is convex in q, and KL(y || p) is at most the loss.
        gap += scale * self.bound_divergence() + (1 - scale) * loss
        return gap if gap == gap else INFINITY

    def compute_gap(self, theta, double loss):
        return self.bound_gap(get_input(theta, self.penalty.size), loss)
