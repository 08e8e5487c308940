# The distribution of which k of a group's n rows are the events: P(S) is proportional to exp(sum of z over S).
# Uses: simd/{vector,elementary}, memory.
#
# It is that of independent trials with p = sigmoid(z + t), for any t, given that their sum N is k. With t
# such that N has a mean near k, P(N = k) is not small, and a discrete Fourier inversion of N's
# characteristic function gives it without cancellation or overflow. The function's modulus is at most
# exp(-V (1 - cos(w))) for a variance V, so at most MAX_FREQUENCIES terms exceed the rounding error,
# whatever n and k. The same terms give the covariance as a diagonal plus a matrix of low rank.

cdef enum:
    MAX_FREQUENCIES = 40
    MAX_SHIFT_ITERATIONS = 60

cdef double NEGLIGIBLE_LOG = 45  # a probability or a Fourier term under exp(-this) is omitted


cdef double select_largest(double* values, idx n, idx rank) noexcept nogil:
    """Hoare's selection: move the `rank` largest values to the front, and return the next."""
    cdef idx low = 0, high = n - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = get_median(values[low], values[(low + high) // 2], values[high]), low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]


@cython.final
@cython.no_gc
cdef class ConditionalBernoulli:
    """The covariance is diag(diagonal) + sum(sign * factor factor'), over the `rank` results of `load_factor`."""

    cdef idx n, rank, n_frequencies
    cdef idx anchor  # a row of large variance. Subtracting its value from all rows avoids cancellation.
    cdef double* z  # the input
    cdef double* event  # each row's probability of being an event,
    cdef double* non_event  # and its complement, to full relative precision
    cdef double* factor
    cdef double* p  # of the independent trials
    cdef double* q
    cdef double* mean_shift  # the first factor
    # At each frequency w: exp(iw) - 1, and its term in P(N = k) as a share of the total.
    cdef double step_real[MAX_FREQUENCIES]
    cdef double step_imag[MAX_FREQUENCIES]
    cdef double term_real[MAX_FREQUENCIES]
    cdef double term_imag[MAX_FREQUENCIES]

    def __init__(self, idx capacity, Arena arena):
        capacity = round_up(capacity, 8) + 8
        self.z = arena.allocate_zeros(7 * capacity)
        self.event, self.non_event, self.factor = self.z + capacity, self.z + 2 * capacity, self.z + 3 * capacity
        self.p, self.q, self.mean_shift = self.z + 4 * capacity, self.z + 5 * capacity, self.z + 6 * capacity

    cdef double solve(self, idx n, idx k) noexcept nogil:
        """Set the probabilities from finite scores `z`. Return -log P(the first k rows), for 0 < k < n."""
        self.n = n
        if k == 1:
            return self.solve_softmax(1, 0, self.event, self.non_event)
        if k == n - 1:
            return self.solve_softmax(-1, k, self.non_event, self.event)
        cdef double variance = self.shift_scores(k), loss = 0
        cdef vec z, losses = vsplat(0)
        cdef idx i
        self.anchor = 0
        for i in range(n):
            loss += max(-self.z[i] if i < k else self.z[i], 0.0)
            self.anchor = i if fabs(self.z[i]) < fabs(self.z[self.anchor]) else self.anchor
        for i from 0 <= i < n by LANES:
            z = vload(self.p + i)
            losses += log1p_nonnegative(vat_most(z, vload(self.q + i)) / vat_least(z, vload(self.q + i)))
        loss += vsum(losses) + log(self.invert_transform(k, variance))
        self.condition_probabilities()
        return max(loss, 0.0)

    cdef double solve_softmax(self, double sign, idx observed, double* chosen, double* other) noexcept nogil:
        """Exactly one row is chosen, with the scores sign * z."""
        cdef idx i, top = 0, n = self.n
        cdef double* z = self.z
        for i in range(1, n):
            top = i if sign * z[i] > sign * z[top] else top
        for i from 0 <= i < n by LANES:
            vstore(chosen + i, exp_nonpositive(sign * (load(z + i, n - i) - z[top])))
        cdef double other_sum = 0
        for i in range(n):
            other_sum += chosen[i] if i != top else 0
        cdef double scale = 1 / (1 + other_sum)
        for i in range(n):
            self.mean_shift[i] = chosen[i] = chosen[i] * scale
            other[i] = 1 - chosen[i]
        other[top] = other_sum * scale
        self.anchor, self.rank = top, 1
        return log1p(other_sum) + sign * (z[top] - z[observed])

    cdef double shift_scores(self, idx k) noexcept nogil:
        """Add t to `z`, set `p` and `q`, and return the variance of N."""
        cdef idx i, _, n = self.n
        cdef double* z = self.z
        memcpy(self.p, z, n * 8)
        cdef double below = select_largest(self.p, n, k), above = self.p[0]
        for i in range(1, k):
            above = min(above, self.p[i])
        for i in range(n):
            z[i] -= above / 2 + below / 2
        for i in range(n, round_up(n, LANES)):
            z[i] = -1e4  # padding with p = 0
        # Now k scores are positive, so the root is within log(n) of zero, however extreme the others are.
        cdef double shift = 0, low = -INFINITY, high = INFINITY, surplus, excess, deficit, variance
        cdef vec zero = vsplat(0), score, scale, unlikely, likely, positives, excesses, deficits, lower_variance, upper_variance
        cdef Odds odds
        for _ in range(MAX_SHIFT_ITERATIONS):
            positives = excesses = deficits = lower_variance = upper_variance = zero
            for i from 0 <= i < n by LANES:
                score = vload(z + i) + shift
                odds = odds_of(reduce_for_exp(-vabs(score)))
                scale = vsplat(1) / (odds.likely + odds.unlikely)
                likely, unlikely = odds.likely * scale, odds.unlikely * scale
                vstore(self.p + i, vif_negative(score, unlikely, likely))
                vstore(self.q + i, vif_negative(score, likely, unlikely))
                positives += vif_negative(score, zero, vsplat(1))
                excesses += vif_negative(score, unlikely, zero)
                deficits += vif_negative(score, zero, unlikely)
                lower_variance += vif_negative(score, likely * unlikely, zero)
                upper_variance += vif_negative(score, zero, likely * unlikely)
            # The mean of N minus k is excess - deficit. Newton's method on the log of their ratio is fast in the tails.
            surplus, variance = vsum(positives) - k, vsum(lower_variance + upper_variance)
            excess, deficit = vsum(excesses) + max(surplus, 0.0), vsum(deficits) + max(-surplus, 0.0)
            if not fabs(excess - deficit) > min(variance, sqrt(variance)) + 1e-290:
                break
            low, high = (low, shift) if excess > deficit else (shift, high)
            shift -= log(excess / deficit) / (vsum(lower_variance) / excess + vsum(upper_variance) / deficit)
            low, high = max(low, -log(n) - 1), min(high, log(n) + 1)
            if not low < shift < high:
                shift = (low + high) / 2
        for i in range(n):
            z[i] += shift
        return variance

    cdef double invert_transform(self, idx k, double variance) noexcept nogil:
        """Set the frequencies and their terms, and return P(N = k)."""
        # The sum over `period` frequencies is P(N = k modulo period), and Bernstein's inequality bounds
        # the other values. An odd period avoids w = pi, where a trial's characteristic function can be 0.
        cdef double tail = NEGLIGIBLE_LOG / 3 + sqrt(NEGLIGIBLE_LOG * (NEGLIGIBLE_LOG / 9 + 2 * variance)) + sqrt(variance)
        cdef idx i, m, count = 0, period = (min(max(k, self.n - k), <idx>tail) + 1) | 1
        cdef double sine = sin(M_PI / period), first_real = -2 * sine * sine, first_imag = 2 * sine * sqrt(1 - sine * sine)
        cdef double angle = -2 * M_PI * (k % period) / period, turn_real = cos(angle), turn_imag = sin(angle)
        cdef double real = 0, imag = 0, phase_real = 1, phase_imag = 0, total = 1
        while count < min(period // 2, <idx>MAX_FREQUENCIES):
            real, imag = real + first_real + (real * first_real - imag * first_imag), imag + first_imag + (real * first_imag + imag * first_real)
            if (0.5 - variance) * real > NEGLIGIBLE_LOG:  # a covariance needs the function without two rows
                break
            phase_real, phase_imag = phase_real * turn_real - phase_imag * turn_imag, phase_real * turn_imag + phase_imag * turn_real
            self.step_real[count], self.step_imag[count] = real, imag
            self.term_real[count], self.term_imag[count] = 2 * phase_real, 2 * phase_imag  # for w and -w
            count += 1
        cdef vec step_real, step_imag, term_real, term_imag, trial_real, trial_imag
        for m from 0 <= m < count by LANES:
            step_real, step_imag = load(self.step_real + m, count - m), load(self.step_imag + m, count - m)
            term_real, term_imag = load(self.term_real + m, count - m), load(self.term_imag + m, count - m)
            for i in range(self.n):
                trial_real, trial_imag = 1.0 + self.p[i] * step_real, self.p[i] * step_imag
                term_real, term_imag = term_real * trial_real - term_imag * trial_imag, term_real * trial_imag + term_imag * trial_real
            vstore(self.term_real + m, term_real)
            vstore(self.term_imag + m, term_imag)
            total += vsum(term_real)
        for m in range(count):
            self.term_real[m] /= total
            self.term_imag[m] /= total
        self.n_frequencies, self.rank = count, 1 + 2 * count
        return total / period

    cdef inline vec compute_response(self, idx m, idx i, double real, double imag) noexcept nogil:
        """The real part of (real + i imag) times the change of p, for LANES rows, under a tilt by exp(iw)."""
        cdef vec p = vload(self.p + i), q = vload(self.q + i)
        cdef vec trial_real = 1.0 + p * self.step_real[m], trial_imag = p * self.step_imag[m]
        cdef vec numerator = (real * self.step_real[m]) * (q - p) - imag * self.step_imag[m]
        return p * q * numerator / (trial_real * trial_real + trial_imag * trial_imag)

    cdef void condition_probabilities(self) noexcept nogil:
        cdef vec shift
        cdef idx i, m
        for i from 0 <= i < self.n by LANES:
            shift = vsplat(0)
            for m in range(self.n_frequencies):
                shift += self.compute_response(m, i, self.term_real[m], self.term_imag[m])
            vstore(self.mean_shift + i, shift)
            vstore(self.event + i, vat_least(vload(self.p + i) + shift, vsplat(0)))
            vstore(self.non_event + i, vat_least(vload(self.q + i) - shift, vsplat(0)))

    cdef void load_variances(self, double* diagonal) noexcept nogil:
        cdef idx i
        for i in range(self.n):
            diagonal[i] = self.event[i] * self.non_event[i]

    cdef double load_factor(self, idx index, double* diagonal) noexcept nogil:
        """Set `factor`, subtract its part of each variance from `diagonal`, and return its sign."""
        cdef idx i, m = (index - 1) // 2
        cdef double sign = 1 if index % 2 else -1, real, imag
        if index:  # Re(term r r') is a a' - b b', where a + i b = sqrt(term) r
            real = sqrt((sqrt(self.term_real[m] ** 2 + self.term_imag[m] ** 2) + fabs(self.term_real[m])) / 2)
            imag = self.term_imag[m] / (2 * real) if real > 1e-70 else 0
            if self.term_real[m] < 0:
                real, imag = imag, real
            if sign < 0:
                real, imag = imag, -real
            for i from 0 <= i < self.n by LANES:
                vstore(self.factor + i, self.compute_response(m, i, real, imag))
        else:
            memcpy(self.factor, self.mean_shift, self.n * 8)
        for i in range(self.n):
            diagonal[i] -= sign * self.factor[i] * self.factor[i]
        return sign
