# Minimizes a quadratic model of the objective under the penalty, exactly, by an active-set method.
# Uses: solvers/{penalty,linear_algebra}.
#
# Coordinate descent releases active coefficients. A triangular solve then sets the free ones, on
# which coordinate descent alone is slow when the columns are correlated.

cdef enum:
    MAX_ROUNDS = 40
    MIN_SWEEPS = 5  # of coordinate descent at the start, and more for a larger model
    SIZE_PER_SWEEP = 16
    MAX_SWEEPS = 20
    FIRST_RELEASES = 100
    LATER_RELEASES = 10
    SIZE_PER_UPDATE = 20  # a factor is updated, not rebuilt, if at most one column in so many changes

cdef double SETTLED_GAIN = 2e-3  # of the total gain: a sweep that adds less has little left to gain
cdef double SETTLED_ROUND_GAIN = 0.05
cdef double TIED_GAIN = 1e-12
cdef double GRAM_SHIFT = 1e-13  # of the diagonal; it limits steps in directions that have no curvature
cdef double ROOT_SHIFT = 1e-12  # the same for the norms of a root's columns
cdef double MIN_CURVATURE = 1e-250


cpdef enum Start:
    SWEEPS
    FACE  # of theta, since the solution is near
    REFINEMENT  # the same, without class shifts, which would cost a tiny step its precision


@cython.final
@cython.no_gc
cdef class QuadraticModel:
    cdef Penalty penalty
    cdef Arena arena
    cdef idx size
    cdef Term* terms  # of each parameter
    cdef double* diagonal  # of `matrix`
    cdef double* matrix  # the Hessian of the loss plus the ridge; for a smooth penalty, `factor` overwrites it
    cdef double* root  # its column-major triangular root, if `has_root`
    cdef bint has_root
    cdef double* factor  # of the rows and columns `free`
    cdef idx* free
    cdef uint8_t* is_factored
    cdef uint8_t* is_candidate  # whether a sweep may move it
    cdef idx n_free
    cdef double* x
    cdef double* step  # x minus its initial value, to full relative precision
    cdef double* slope  # of the model's smooth part at x
    cdef double* free_slope  # in the order of `free`, with the L1 term
    cdef double* vector
    cdef double* change
    cdef double gain  # a lower bound on the model's decrease

    def __init__(self, Penalty penalty):
        cdef idx size = penalty.size, padded = round_up(size, 8)
        self.arena, self.size = Arena.__new__(Arena), size
        self.diagonal = self.arena.allocate_zeros(13 * padded)
        self.x, self.step, self.slope = self.diagonal + padded, self.diagonal + 2 * padded, self.diagonal + 3 * padded
        self.free_slope, self.vector = self.diagonal + 4 * padded, self.diagonal + 5 * padded
        self.change, self.free = self.diagonal + 6 * padded, <idx*>(self.diagonal + 7 * padded)
        self.is_factored, self.terms = <uint8_t*>(self.diagonal + 8 * padded), <Term*>(self.diagonal + 9 * padded)
        self.is_candidate = self.is_factored + padded
        self.matrix = self.factor = self.arena.allocate(size * size)
        self.set_penalty(penalty)

    cdef int set_penalty(self, Penalty penalty) except -1:
        """Call `set_hessian` afterwards."""
        cdef idx i
        self.penalty = penalty
        for i in range(self.size):
            self.terms[i] = penalty.get_term(i // penalty.n_outputs)
        if penalty.l1 and self.matrix == self.factor:
            self.matrix = self.arena.allocate(self.size * self.size)
        return 0

    cdef int set_hessian(self, const double* hessian, bint is_root) except -1 nogil:
        """From the loss's Hessian, or from its root."""
        cdef idx i, size = self.size
        self.has_root, self.n_free = is_root, 0
        memset(self.is_factored, 0, size)
        if is_root:
            self.set_root(hessian)
        else:
            memcpy(self.matrix, hessian, size * size * 8)
            for i in range(size):
                self.diagonal[i] = hessian[i * size + i]
            self.add_ridge(self.matrix, False)
        for i in range(size):
            if not isfinite(self.matrix[i * size + i]):
                raise_not_finite()
            self.diagonal[i] = self.matrix[i * size + i] = max(self.matrix[i * size + i], MIN_CURVATURE)
        return 0 if self.penalty.l1 else self.factorize_free()

    cdef void add_ridge(self, double* matrix, bint as_root) noexcept nogil:
        """Add the ridge's Hessian, or a root of it, given the loss's `diagonal`.

        The softmax is invariant to a common shift of a smooth column's classes. So that column gets
        the ridge after centering, plus a term a a' that fixes the shift and is scaled like the diagonal.
        """
        cdef idx j, k, l, size = self.size, n_outputs = self.penalty.n_outputs
        cdef double* a = self.vector
        cdef double ridge, trace
        for j from 0 <= j < size by n_outputs:
            ridge = sqrt(self.terms[j].ridge) if as_root else self.terms[j].ridge
            for k in range(j, j + n_outputs):
                matrix[k * size + k] += ridge
            if n_outputs == 1 or not is_smooth(self.terms[j]):
                continue
            trace = sum_values(self.diagonal + j, n_outputs) + n_outputs * self.terms[j].ridge + MIN_CURVATURE
            for k in range(j, j + n_outputs):
                a[k] = (self.diagonal[k] + self.terms[j].ridge) / sqrt(trace)
            for k in range(j, j + n_outputs):
                for l in range(j, j + n_outputs):
                    matrix[k * size + l] += a[k] * (1 / sqrt(n_outputs) if as_root else a[l]) - ridge / n_outputs

    cdef int set_root(self, const double* loss_root) except -1 nogil:
        cdef idx i, j, size = self.size
        if not self.root:
            with gil:
                self.root = self.arena.allocate((3 * size + 2 * QR_BLOCK) * size)
        cdef double* root = self.root
        cdef double* panel = root + size * size
        memcpy(root, loss_root, size * size * 8)
        for i in range(size):
            self.diagonal[i] = dot(root + i * size, root + i * size, i + 1)
        memset(panel, 0, size * size * 8)
        self.add_ridge(panel, True)
        update_root(root, size, panel, size, size, panel + 2 * size * size)
        memset(panel, 0, size * size * 8)
        for i in range(size):
            panel[i * size + i] = ROOT_SHIFT * sqrt(dot(root + i * size, root + i * size, i + 1)) + sqrt(MIN_CURVATURE)
        update_root(root, size, panel, size, size, panel + 2 * size * size)
        for i in range(size):
            for j in range(0 if self.penalty.l1 else i, i + 1):
                self.matrix[i * size + j] = self.matrix[j * size + i] = dot(root + i * size, root + j * size, j + 1)
        return 0

    cdef inline double get_extra_ridge(self, idx j) noexcept nogil:
        return ROOT_SHIFT * ROOT_SHIFT * self.diagonal[j] if self.has_root else 0.0

    cdef int factorize_free(self) except -1 nogil:
        """Factorize the block of the coefficients that are not active at x."""
        cdef idx a, b, j, count = 0, size = self.size
        cdef const idx* free = self.free
        cdef double* panel = self.root + size * size
        cdef double* triangle = self.root
        for j in range(size):
            self.is_factored[j] = not is_active(self.terms[j], self.x[j])
            self.free[count] = j
            count += self.is_factored[j]
        self.n_free = count
        if not self.has_root:
            for a in range(count if self.matrix != self.factor else 0):
                for b in range(count):
                    self.factor[a * size + b] = self.matrix[free[a] * size + free[b]]
                self.factor[a * size + a] *= 1 + GRAM_SHIFT
            return factorize_shifted(self.factor, count, size, self.vector)
        if count < size:
            triangle = panel + size * size
            memset(triangle, 0, count * count * 8)
            for a in range(count):
                memcpy(panel + a * size, self.root + free[a] * size, size * 8)
            update_root(triangle, count, panel, size, size, triangle + size * size)
        for a in range(count):
            for b in range(a, count):
                self.factor[a * size + b] = triangle[b * count + a]
        return 0

    cdef int update_factor(self) except -1 nogil:
        """The same, by adding and removing columns if few have changed."""
        cdef idx a, j, changes = 0
        for j in range(self.size):
            changes += self.is_factored[j] == is_active(self.terms[j], self.x[j])
        if changes and (self.has_root or changes > 2 + self.n_free // SIZE_PER_UPDATE):
            return self.factorize_free()
        for a in range(self.n_free - 1 if changes else -1, -1, -1):
            if is_active(self.terms[self.free[a]], self.x[self.free[a]]):
                self.remove_column(a)
        for j in range(self.size if changes else 0):
            if not (self.is_factored[j] or is_active(self.terms[j], self.x[j])):
                self.append_column(j)
        return 0

    cdef void append_column(self, idx j) noexcept nogil:
        cdef idx a, count = self.n_free, size = self.size
        for a in range(count):
            self.vector[a] = self.matrix[j * size + self.free[a]]
        solve_lower(self.factor, count, size, self.vector)
        for a in range(count):
            self.factor[a * size + count] = self.vector[a]
        self.factor[count * size + count] = sqrt(
            fabs(self.diagonal[j] - dot(self.vector, self.vector, count)) + GRAM_SHIFT * self.diagonal[j]
        )
        self.free[count], self.is_factored[j], self.n_free = j, True, count + 1

    cdef void remove_column(self, idx index) noexcept nogil:
        """Delete a column of the factor, and restore the triangle by Givens rotations."""
        cdef idx a, b, size = self.size, count = self.n_free - 1
        cdef double* upper
        cdef double* lower
        cdef double length, cosine, sine
        self.is_factored[self.free[index]] = False
        for a in range(count + 1):
            b = max(index, a - 1)
            memmove(self.factor + a * size + b, self.factor + a * size + b + 1, (count - b) * 8)
        for a in range(index, count):
            self.free[a], self.free_slope[a] = self.free[a + 1], self.free_slope[a + 1]
            upper, lower = self.factor + a * size, self.factor + (a + 1) * size
            length = hypot(upper[a], lower[a])
            cosine, sine = upper[a] / length, lower[a] / length
            for b in range(a, count):
                upper[b], lower[b] = cosine * upper[b] + sine * lower[b], cosine * lower[b] - sine * upper[b]
        self.n_free = count

    cdef void solve_on_face(self, double* values) noexcept nogil:
        """Multiply by the inverse of the factored block in place, with zeros in the other coordinates."""
        cdef idx a
        for a in range(self.n_free):
            self.vector[a] = values[self.free[a]]
        solve_factored(self.factor, self.n_free, self.size, self.vector)
        memset(values, 0, self.size * 8)
        for a in range(self.n_free):
            values[self.free[a]] = self.vector[a]

    cdef inline void add_to_slope(self, idx j, double change) noexcept nogil:
        cdef const double* row = self.matrix + j * self.size
        cdef double* slope = self.slope
        cdef idx i
        for i in range(self.size if change else 0):
            slope[i] += change * row[i]

    cdef inline void set_coordinate(self, idx j, double value) noexcept nogil:
        cdef double change = value - self.x[j]
        self.x[j], self.step[j] = value, self.step[j] + change
        self.add_to_slope(j, change)

    cdef void select_candidates(self, double fraction, idx count) noexcept nogil:
        """Allow about `count` releases, plus a `fraction` of the free coefficients, by largest gain.

        Beyond the Hessian's rank, each release must be undone by a solve and a removal.
        """
        cdef idx j, selected, free_count = 0
        cdef double threshold = 0, residual
        for j in range(self.size):
            residual = compute_kkt_residual(self.terms[j], self.x[j], self.slope[j])
            self.is_candidate[j] = not is_active(self.terms[j], self.x[j])
            self.change[j] = 0 if self.is_candidate[j] else residual * residual / self.diagonal[j]
            free_count, threshold = free_count + self.is_candidate[j], max(threshold, self.change[j])
        count += <idx>(fraction * free_count)
        selected = 0
        for j in range(self.size):
            selected += self.change[j] > 0
        threshold = threshold if selected > count and threshold < INFINITY else 0
        while threshold > 0:
            threshold, selected = threshold / 2, 0
            for j in range(self.size):
                selected += self.change[j] >= threshold
            if selected >= count:
                break
        for j in range(self.size):
            self.is_candidate[j] |= self.change[j] >= threshold

    cdef idx sweep_coordinates(self, bint moves_free) noexcept nogil:
        """Return how many coefficients changed their face."""
        cdef idx j, changes = 0, n_outputs = self.penalty.n_outputs
        cdef double old, new, residual
        cdef Term term
        for j in range(self.size):
            old, term = self.x[j], self.terms[j]
            if not self.is_candidate[j] or (old == 0 and fabs(self.slope[j]) <= (1 + TIE) * term.l1):
                continue
            if not (moves_free or is_active(term, old)):
                continue
            new = solve_coordinate(term, old, self.slope[j], self.diagonal[j])
            if new == old and is_active(term, old) and (residual := compute_kkt_residual(term, old, self.slope[j])):
                new = nextafter(old, -copysign(INFINITY, residual))  # the move is below the bound's precision
            self.gain += self.diagonal[j] * (new - old) * (new - old) / 2
            changes += not is_same_face(term, old, new)
            self.set_coordinate(j, new)
        for j from 0 <= j < (self.size if n_outputs > 1 and moves_free else 0) by n_outputs:
            self.shift_classes(j)
        return changes

    cdef void shift_classes(self, idx first) noexcept nogil:
        cdef idx j, n_outputs = self.penalty.n_outputs
        cdef Term term = self.terms[first]
        cdef double shift = solve_class_shift(term, self.x + first, n_outputs)
        for j in range(first, first + n_outputs if shift else first):
            self.x[j], self.step[j] = clip(self.x[j] + shift, term), self.step[j] + shift
            self.slope[j] += term.ridge * shift

    cdef int solve_free(self) except -1 nogil:
        """Take Newton steps in the free coefficients. One that becomes active stays so."""
        cdef idx a, j, blocked, size = self.size
        cdef double length, limit, move, blocked_value = 0, work = 0
        cdef Term term
        memset(self.change, 0, size * 8)
        for a in range(self.n_free):
            j = self.free[a]
            self.free_slope[a] = self.slope[j] + copysign(self.terms[j].l1, self.x[j])
        while self.n_free:
            work = check_signals_after(work + self.n_free * self.n_free)
            memcpy(self.vector, self.free_slope, self.n_free * 8)
            solve_factored(self.factor, self.n_free, size, self.vector)
            length, blocked = 1, -1
            for a in range(self.n_free):
                j, move = self.free[a], -self.vector[a]
                term = self.terms[j]
                limit = term.lower if move < 0 else term.upper
                if term.l1 > 0 and self.x[j] * move <= 0 and limit * move > 0:
                    limit = 0
                if fabs(self.x[j] - limit) < length * fabs(move):
                    length, blocked, blocked_value = fabs(self.x[j] - limit) / fabs(move), a, limit
            for a in range(self.n_free):
                j = self.free[a]
                move = blocked_value - self.x[j] if a == blocked else -length * self.vector[a]
                self.x[j] = blocked_value if a == blocked else clip(self.x[j] + move, self.terms[j])
                self.change[j] += move
                self.gain -= self.free_slope[a] * move / 2
                self.free_slope[a] *= 1 - length
            if blocked < 0:
                break
            self.remove_column(blocked)
        for j in range(size):
            self.step[j] += self.change[j]
        if self.has_root:  # the step may be long in a direction that `matrix` does not resolve
            memset(self.vector, 0, size * 8)
            for j in range(size):
                add_multiple(self.vector, self.change[j], self.root + j * size, j + 1 - (j + 1) % LANES)
                for a in range(j + 1 - (j + 1) % LANES, j + 1):
                    self.vector[a] += self.change[j] * self.root[j * size + a]
        for j in range(size):
            if self.has_root:
                self.slope[j] += dot(self.root + j * size, self.vector, j + 1)
            else:
                self.add_to_slope(j, self.change[j])
        return 0

    cdef int minimize(self, const double* theta, const double* gradient, double sufficient_gain, Start start) except -1 nogil:
        """Set `x` to the minimizer from `theta`, and `step`. Return whether the solution is exact.

        Sweeps alone end the solve if they settle after a `sufficient_gain`.
        """
        cdef idx i, attempt, size = self.size
        cdef bint is_solved = not self.penalty.l1
        cdef double earlier_gain
        memmove(self.x, theta, size * 8)
        memmove(self.slope, gradient, size * 8)
        for i in range(size):
            self.step[i] = -gradient[i] if is_solved else 0
        if is_solved:
            solve_factored(self.factor, size, size, self.step)
        self.gain = 0
        if not (is_solved or start != SWEEPS) and not self.sweep_until_settled(sufficient_gain):
            self.finish_step(theta)
            return False
        for attempt in range(0 if is_solved else MAX_ROUNDS):
            earlier_gain = self.gain
            if attempt:
                self.select_candidates(0.1, LATER_RELEASES)
                if not self.sweep_coordinates(False):
                    break
            self.update_factor()
            self.solve_free()
            if self.has_root:  # the rounding error of a long step would hide the active coefficients' slopes
                self.solve_free()
            # Ties among equivalent optima release coefficients without end, and gain nothing.
            if attempt and self.gain - earlier_gain <= (SETTLED_ROUND_GAIN if self.gain > sufficient_gain else TIED_GAIN) * self.gain:
                break
        for i from 0 <= i < (size if self.penalty.l1 and self.penalty.n_outputs > 1 and start != REFINEMENT else 0) by self.penalty.n_outputs:
            self.shift_classes(i)
        self.finish_step(theta)
        return True

    cdef int sweep_until_settled(self, double sufficient_gain) except -1 nogil:
        """Return whether a solve must follow."""
        cdef double earlier_gain, work = 0
        cdef idx _, changes
        self.select_candidates(0.5, FIRST_RELEASES)
        for _ in range(MIN_SWEEPS + min(self.size // SIZE_PER_SWEEP, <idx>MAX_SWEEPS)):
            earlier_gain, work = self.gain, check_signals_after(work + self.size * self.size)
            changes = self.sweep_coordinates(True)
            if self.gain > sufficient_gain and self.gain - earlier_gain < SETTLED_GAIN * self.gain:
                return False
            if not changes and self.gain <= sufficient_gain:
                break
        return True

    cdef void finish_step(self, const double* theta) noexcept nogil:
        cdef idx i
        self.penalty.center_classes(self.step)
        for i in range(self.size):
            if is_smooth(self.terms[i]):
                self.x[i] = theta[i] + self.step[i]

    def load_hessian(self, hessian, bint is_root):
        self.set_hessian(get_input(hessian, self.size * self.size), is_root)

    def solve(self, theta, gradient, Start start, double sufficient_gain=INFINITY):
        """Return the step, the minimizer and the decrement."""
        cdef idx size = self.size
        self.minimize(get_input(theta, size), get_input(gradient, size), sufficient_gain, start)
        decrement = self.penalty.compute_decrement(get_input(theta, size), get_input(gradient, size), self.step, self.x)
        return view_doubles(self.step, size).copy(), view_doubles(self.x, size).copy(), decrement


cdef inline double check_signals_after(double work) except -1 nogil:
    """Handle Ctrl-C if `work`, in about nanoseconds, has reached MAX_TASK_COST. Return the work since."""
    if work < MAX_TASK_COST:
        return work
    with gil:
        PyErr_CheckSignals()
    return 0
