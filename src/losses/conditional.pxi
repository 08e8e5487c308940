# The loss of the conditional likelihood, given each group's number of events.
# Uses: losses/{likelihood,conditional_bernoulli}, matrix/{dense,sparse,signed_gram}.
#
# theta has the slopes, and then an intercept that has no effect. A group's loss is a softmax over its
# subsets S of k rows, with the scores sum(z[S]). So its dual point is the softmax's: with u = X d,
# q(S) / p(S) = 1 + sum(u[S]) - its mean, which is at least 1 - min(k, n - k) (max u - min u).

def arrange_groups(codes, y, weight, rows, starts, event_counts):
    """Fill the last three arrays for the groups that have both outcomes, by a counting sort.

    Return their number and largest size, and the number of other groups and of their rows. Rows of
    zero weight count nowhere. Each int32 code must be less than `len(starts) - 1`.
    """
    cdef idx i, g, size, n_rows = len(codes), n_codes = len(starts) - 1
    cdef idx n_groups = 0, max_size = 0, n_dropped_groups = 0, n_dropped_rows = 0
    cdef const int32_t* code = <const int32_t*>get_address(codes, 4, n_rows)
    cdef const uint8_t* is_event = <const uint8_t*>get_address(y, 1, n_rows)
    cdef const double* weights = get_input(weight, n_rows)
    cdef int64_t* order = <int64_t*>get_address(rows, 8, n_rows, True)
    cdef int64_t* bounds = <int64_t*>get_address(starts, 8, n_codes + 1, True)
    cdef int64_t* events = <int64_t*>get_address(event_counts, 8, n_codes, True)
    cdef Arena arena = Arena.__new__(Arena)
    cdef int64_t* slots = <int64_t*>arena.allocate_zeros(2 * n_codes)  # counts, then the next indices in `rows`
    cdef int64_t* slot
    with nogil:
        for i in range(n_rows):
            slots[2 * <idx>code[i] + (not is_event[i])] += not weights or weights[i] > 0
        bounds[0] = 0
        for g in range(n_codes):
            slot = slots + 2 * g
            size = slot[0] + slot[1]
            if slot[0] and slot[1]:
                events[n_groups], bounds[n_groups + 1] = slot[0], bounds[n_groups] + size
                slot[0], slot[1] = bounds[n_groups], bounds[n_groups] + events[n_groups]
                n_groups, max_size = n_groups + 1, max(max_size, size)
            else:
                slot[0] = slot[1] = -1
                n_dropped_groups, n_dropped_rows = n_dropped_groups + (size > 0), n_dropped_rows + size
        for i in range(n_rows):
            slot = slots + 2 * <idx>code[i] + (not is_event[i])
            if slot[0] >= 0 and (not weights or weights[i] > 0):
                order[slot[0]] = i
                slot[0] += 1
    return n_groups, max_size, n_dropped_groups, n_dropped_rows


@cython.final
@cython.no_gc
cdef class ConditionalTask(LikelihoodTask):
    """It takes the groups whose first index in `rows` is in its range."""

    cdef const int64_t* rows  # by group, with the events first
    cdef const int64_t* starts  # of each group in `rows`, and their end
    cdef const int64_t* event_counts
    cdef idx n_groups, n_dense, stride
    cdef double* probabilities  # [row, 2]
    cdef ConditionalBernoulli group
    cdef Block block  # the group's rows
    cdef double* packed  # [row, stride]: their dense columns, minus a typical row
    cdef double* diagonal
    cdef double* steps
    cdef double* changes
    cdef double* dense_theta
    cdef double* dense_direction
    cdef double* dense_sums
    cdef double* dense_magnitudes
    cdef double* dense_vector
    # A constant within a group has no effect, so the anchor's sparse entries are subtracted from every row.
    cdef idx anchor_start, anchor_stop
    cdef double* anchor_values  # by column, as are the next three, which are zero between uses
    cdef double* shared_sums
    cdef double* sparse_vector
    cdef uint8_t* is_listed

    def __init__(self, idx start, idx stop, Examples examples, Quantity quantity, rows, starts, event_counts, idx max_size, probabilities=None):
        cdef Matrix matrix = examples.matrix
        self.allocate(examples, quantity, matrix.n_columns + 1)
        self.n_groups, self.n_dense, self.stride = len(event_counts), matrix.dense.n_columns, round_up(matrix.dense.n_columns, LANES)
        self.starts = <const int64_t*>get_address(starts, 8, self.n_groups + 1)
        self.event_counts = <const int64_t*>get_address(event_counts, 8, self.n_groups)
        self.rows = <const int64_t*>get_address(rows, 8, self.starts[self.n_groups])
        self.probabilities = get_output(probabilities, 2 * matrix.n_rows)
        self.group, self.packed = ConditionalBernoulli(max_size, self.arena), self.arena.allocate(max_size * self.stride)
        self.diagonal = self.arena.allocate(3 * max_size)
        self.steps, self.changes = self.diagonal + max_size, self.diagonal + 2 * max_size
        self.dense_theta = self.arena.allocate_zeros(5 * self.stride + 4 * self.size)
        self.dense_direction, self.dense_sums = self.dense_theta + self.stride, self.dense_theta + 2 * self.stride
        self.dense_magnitudes, self.dense_vector = self.dense_theta + 3 * self.stride, self.dense_theta + 4 * self.stride
        self.sparse_vector = self.dense_theta + 5 * self.stride
        self.anchor_values, self.shared_sums = self.sparse_vector + self.size, self.sparse_vector + 2 * self.size
        self.is_listed = <uint8_t*>(self.sparse_vector + 3 * self.size)
        self.block.start = -1

    cdef void run(self) noexcept nogil:
        cdef idx i, k, g = 0, high = self.n_groups
        cdef double* totals = self.out + self.size
        cdef double weight, term, compensation = 0, loss = 0, total
        memset(self.out, 0, self.length * 8)
        for i in range(self.n_dense):
            self.dense_theta[i] = self.theta[self.examples.matrix.get_position(i)]
            self.dense_direction[i] = self.direction[self.examples.matrix.get_position(i)] if self.quantity == CORRECTION else 0
        if self.quantity == HESSIAN:
            self.gram.begin(self.out)
        while g < high:
            i = (g + high) // 2
            g, high = (i + 1, high) if self.starts[i] < self.start else (g, i)
        while g < self.n_groups and self.starts[g] < self.stop:
            self.load_group(g)
            k, g = self.event_counts[g], g + 1
            weight = self.examples.weight[self.block.rows[0]] if self.examples.weight else 1.0
            if not self.compute_scores(self.dense_theta, self.theta, self.examples.offset, self.group.z):
                loss = self.out[0] = NAN
                continue
            term = weight * self.group.solve(self.block.n, k) - compensation
            total = loss + term  # Kahan summation, since a line search compares sums of millions of groups
            compensation, loss = (total - loss) - term, total
            self.load_anchor_entries()
            if self.quantity == GRADIENT:
                for i in range(self.block.n):
                    self.changes[i] = weight * self.get_residual(i, k)
                self.add_product(self.changes, self.dense_sums, self.out)
            elif self.quantity == HESSIAN:
                self.add_covariance(weight, k)
            elif self.quantity == CORRECTION:
                self.correct_group(weight, k)
            else:
                for i in range(self.block.n):
                    self.probabilities[2 * self.block.rows[i]] = self.group.non_event[i]
                    self.probabilities[2 * self.block.rows[i] + 1] = self.group.event[i]
        if self.quantity == HESSIAN:
            self.gram.finish()
            return
        self.move_dense_sums(self.dense_sums, self.out)
        totals[<idx>LOSS], totals[<idx>SHRINKAGE] = loss, totals[<idx>SHRINKAGE] ** 4
        if self.quantity == CORRECTION:
            self.move_dense_sums(self.dense_magnitudes, totals + <idx>N_TOTALS)

    cdef inline double get_residual(self, idx i, idx event_count) noexcept nogil:
        return -self.group.non_event[i] if i < event_count else self.group.event[i]

    cdef inline void load_anchor_entries(self) noexcept nogil:
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef idx at, row = self.block.rows[self.group.anchor]
        if not sparse.starts:
            return
        for at in range(self.anchor_start, self.anchor_stop):
            self.anchor_values[sparse.columns[at]] = 0
        self.anchor_start, self.anchor_stop = sparse.starts[row], sparse.starts[row + 1]
        for at in range(self.anchor_start, self.anchor_stop):
            self.anchor_values[sparse.columns[at]] = get_sparse_value(sparse, at)

    cdef inline void load_group_row(self, idx i) noexcept nogil:
        """Set `self.row`, with the anchor's entries subtracted."""
        cdef const int32_t* columns = self.examples.matrix.sparse.columns
        cdef MixedVector* row = &self.row
        cdef idx a, at
        self.load_row(self.packed + i * self.stride, self.block.rows[i])
        for a in range(row.count):
            row.values[a] -= self.anchor_values[row.indices[a]]
            self.is_listed[row.indices[a]] = True
        for at in range(self.anchor_start, self.anchor_stop):
            if not self.is_listed[columns[at]] and row.count < self.size:
                row.indices[row.count], row.values[row.count] = columns[at], -self.anchor_values[columns[at]]
                row.count += 1
        for a in range(row.count):
            self.is_listed[row.indices[a]] = False

    cdef void load_group(self, idx g) noexcept nogil:
        """Subtract a median of three rows, so that large differences between groups cost no digits."""
        cdef idx i, j, n = self.starts[g + 1] - self.starts[g], stride = self.stride
        cdef vec first, middle, center
        cdef double* x
        self.block.rows, self.block.n = <int64_t*>self.rows + self.starts[g], n
        if self.n_dense:
            pack_rows(&self.examples.matrix.dense, &self.block, NULL, self.n_dense, self.packed, stride)
        for j from 0 <= j < self.n_dense by LANES:
            x = self.packed + j
            first, middle = load(x, self.n_dense - j), load(x + n // 2 * stride, self.n_dense - j)
            center = vat_least(vat_most(first, middle), vat_most(vat_least(first, middle), load(x + (n - 1) * stride, self.n_dense - j)))
            for i in range(n):
                vstore(x + i * stride, load(x + i * stride, self.n_dense - j) - center)

    cdef void subtract_anchor(self) noexcept nogil:
        cdef idx i, j
        cdef vec anchor
        for j from 0 <= j < self.n_dense by LANES:
            anchor = vload(self.packed + self.group.anchor * self.stride + j)
            for i in range(self.block.n):
                vadd(self.packed + i * self.stride + j, -anchor)

    cdef bint compute_scores(self, const double* dense_coef, const double* coef, const double* offset, double* out) noexcept nogil:
        """Return whether all are finite."""
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef double score, check = 0
        cdef idx i, at, row
        for i in range(self.block.n):
            row, score = self.block.rows[i], dot(self.packed + i * self.stride, dense_coef, self.stride)
            if sparse.starts:
                for at in range(sparse.starts[row], sparse.starts[row + 1]):
                    score += get_sparse_value(sparse, at) * coef[sparse.columns[at]]
            out[i] = score + (offset[row] - offset[self.block.rows[0]]) if offset else score
            check += out[i] - out[i]
        return check == 0

    cdef void add_product(self, const double* values, double* dense_sums, double* sparse_sums) noexcept nogil:
        """Add X' values, with the anchor's entries subtracted from every row."""
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef idx i, j, at
        cdef double value, value_sum = 0
        cdef vec total
        for j from 0 <= j < self.n_dense by LANES:
            total = vsplat(0)
            for i in range(self.block.n):
                total += values[i] * vload(self.packed + i * self.stride + j)
            vadd(dense_sums + j, total)
        for i in range(self.block.n if sparse.starts else 0):
            value = values[i] if i != self.group.anchor else 0
            value_sum += value
            for at in range(sparse.starts[self.block.rows[i]], sparse.starts[self.block.rows[i] + 1]):
                j = sparse.columns[at]
                sparse_sums[j] += value * (get_sparse_value(sparse, at) - self.anchor_values[j])
                self.shared_sums[j] += value if self.anchor_values[j] else 0
        for at in range(self.anchor_start, self.anchor_stop):  # the rows that lack the anchor's entry
            j = sparse.columns[at]
            sparse_sums[j] -= self.anchor_values[j] * (value_sum - self.shared_sums[j])
            self.shared_sums[j] = 0

    cdef void list_sparse_columns(self) noexcept nogil:
        """Set the indices of `self.row` to the sparse columns that the group has entries in."""
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef idx i, at, count = 0
        for i in range(self.block.n if sparse.starts else 0):
            for at in range(sparse.starts[self.block.rows[i]], sparse.starts[self.block.rows[i] + 1]):
                self.row.indices[count] = sparse.columns[at]
                count += not self.is_listed[sparse.columns[at]]
                self.is_listed[sparse.columns[at]] = True
        for i in range(count):
            self.is_listed[self.row.indices[i]] = False
        self.row.dense, self.row.count = self.dense_vector, count

    cdef void add_covariance(self, double weight, idx event_count) noexcept nogil:
        cdef idx i, index
        cdef double sign
        self.subtract_anchor()
        self.list_sparse_columns()
        self.group.load_variances(self.diagonal)
        for index in range(self.group.rank):
            sign = self.group.load_factor(index, self.diagonal)
            for i from 0 <= i < self.n_dense by LANES:
                vstore(self.dense_vector + i, vsplat(0))
            self.add_product(self.group.factor, self.dense_vector, self.sparse_vector)
            for i in range(self.row.count):
                self.row.values[i], self.sparse_vector[self.row.indices[i]] = self.sparse_vector[self.row.indices[i]], 0
            self.gram.add_square(sign * weight, &self.row)
        for i in range(self.block.n):
            self.load_group_row(i)
            self.gram.add_square(weight * (self.diagonal[i] + self.damping * fabs(self.get_residual(i, event_count))), &self.row)

    cdef void correct_group(self, double weight, idx event_count) noexcept nogil:
        """Add X' Cov u, the chi-squared u' Cov u, the shrinkage and the magnitudes."""
        cdef double* totals = self.out + self.size
        cdef double* steps = self.steps
        cdef idx i, index, n = self.block.n
        cdef double lowest = 0, highest = 0, chi_squared = 0, product
        self.compute_scores(self.dense_direction, self.direction, NULL, steps)
        cdef double anchor = steps[self.group.anchor]
        self.group.load_variances(self.diagonal)
        for i in range(n):
            # A row that is certain to be an event, or not to be one, changes no subset's probability.
            steps[i], self.changes[i] = steps[i] - anchor if self.diagonal[i] else 0, 0
            lowest, highest = min(lowest, steps[i]), max(highest, steps[i])
        for index in range(self.group.rank):
            product = self.group.load_factor(index, self.diagonal)
            product *= dot(self.group.factor, steps, n)
            for i in range(n):
                self.changes[i] += product * self.group.factor[i]
        for i in range(n):
            self.changes[i] = weight * (self.changes[i] + self.diagonal[i] * steps[i])
            chi_squared += self.changes[i] * steps[i]
            self.load_group_row(i)
            self.add_magnitudes(weight * self.get_residual(i, event_count), self.dense_magnitudes)
        self.add_product(self.changes, self.dense_sums, self.out)
        totals[<idx>CHI_SQUARED] += fabs(chi_squared)
        totals[<idx>SHRINKAGE] = max(totals[<idx>SHRINKAGE], min(event_count, n - event_count) * (highest - lowest))
