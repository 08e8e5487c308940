# Finds exact dependencies among columns, and moves a lasso optimum along them to the minimum norm.
# Uses: memory, matrix/{matrix,dense,block_iterator}, threading/workers.

from libc.stdlib cimport qsort

cdef enum:
    PROJECTION_COUNT = 3  # a vector of ones, and two pseudorandom vectors
    MAX_TIE_SWEEPS = 200
    MAX_PAIRED_SETS = 20  # of dummies, in a model without an intercept
    MAX_ENUMERATED = 8  # levels or classes, all of whose subsets are tried as directions

cdef double TIE_TOLERANCE = 1e-10  # relative, for equal projections and for equal sums of L1 weights
cdef double TIE_STEP_TOLERANCE = 1e-8  # relative to the largest coefficient
cdef double NORM_WEIGHT = 1e-6  # of the squared norm beside the L1 penalty, small enough only to break ties


cdef inline uint64_t hash_integer(uint64_t x) noexcept nogil:
    """The output function of SplitMix64."""
    x = (x + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31


@cython.final
@cython.no_gc
cdef class ProjectionTask(Task):
    cdef BlockIterator iterator
    cdef idx start, stop, length
    cdef uint64_t seed
    cdef const double* weight
    cdef double* out

    def __init__(self, idx start, idx stop, Matrix matrix, weight, uint64_t seed):
        self.iterator = create_iterator(matrix, PROJECTION_COUNT, matrix.get_block_rows(PROJECTION_COUNT, stop - start, False), True)
        self.iterator.enable_gradient()
        self.start, self.stop, self.weight, self.seed = start, stop, get_input(weight, stop), seed << 32
        self.length = (matrix.n_columns + 1) * <idx>PROJECTION_COUNT + <idx>N_TOTALS
        self.result = empty(self.length)
        self.out = get_output(self.result, self.length)

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef double* totals = self.out + self.iterator.matrix.n_columns * <idx>PROJECTION_COUNT
        cdef double* row
        cdef double is_used, row_count = 0, first_sum = 0, second_sum = 0
        cdef uint64_t bits
        cdef idx i
        self.iterator.begin(self.start, self.stop, NULL, False)
        memset(self.out, 0, self.length * 8)
        while self.iterator.advance():
            for i in range(round_up(block.n, 8)):
                is_used = i < block.n and (not self.weight or self.weight[block.start + i] != 0)
                row, bits = block.residual + i * block.width, hash_integer(self.seed + block.start + i)
                row[0], row[1], row[2] = is_used, is_used * <int32_t>bits * 2.0**-32, is_used * <int32_t>(bits >> 32) * 2.0**-32
                row_count, first_sum, second_sum = row_count + row[0], first_sum + row[1], second_sum + row[2]
            self.iterator.add_gradient(self.out)
        self.iterator.write_gradient(self.out)
        totals[0], totals[1], totals[2] = row_count, first_sum, second_sum


def project_columns(Matrix matrix, weight, seed, n_jobs):
    """Return [column or intercept, PROJECTION_COUNT], flat, over the rows of nonzero `weight`."""
    return sum_tasks(
        ProjectionTask, (matrix, weight, seed), matrix.n_rows, matrix.get_pass_cost(PROJECTION_COUNT) / 2,
        (matrix.n_columns + 1) * <idx>PROJECTION_COUNT, n_jobs, matrix.sparse.starts,
    )


def can_have_dependencies(Matrix matrix, weight, l1_weights):
    """False if two rows alone rule out dummies and duplicates, as for most continuous data."""
    cdef const double* weights = get_input(weight, matrix.n_rows)
    cdef const double* l1 = get_input(l1_weights, matrix.n_columns)
    cdef idx j, first = 0, last = matrix.n_rows - 1
    if matrix.has_entries():
        return True
    while weights and first < last and not weights[first]:
        first += 1
    while weights and first < last and not weights[last]:
        last -= 1
    ratio_array = empty(matrix.n_columns)
    cdef double* ratios = get_output(ratio_array, matrix.n_columns)
    cdef double difference
    for j in range(matrix.n_columns):
        difference = fabs(get_dense_value(&matrix.dense, first, j) - get_dense_value(&matrix.dense, last, j))
        if difference == 0 or difference == 1 or not l1[j]:
            return True
        ratios[j] = difference / l1[j]
    ratio_array.sort()
    for j in range(1, matrix.n_columns):
        if ratios[j - 1] >= ratios[j] * (1 - 1e-6):
            return True
    return False


cdef struct TiedColumn:
    double mean  # of the centered column
    double first, second  # its projections, after subtracting the mean
    double scale  # +-l1: duplicates have equal x / scale
    idx next_duplicate  # 0 ends the list
    idx last_moved_sweep

cdef struct DummySet:  # two ranges of `candidates` whose sums differ by a constant; the second can be empty
    idx start, stop, negated_start, negated_stop

cdef struct TiedEntry:  # a coefficient and its bounds, multiplied by `sign`
    double value, l1, lower, upper, sign
    idx column, output


cdef int compare_entries(const void* a, const void* b) noexcept nogil:
    cdef double difference = (<const TiedEntry*>a).value - (<const TiedEntry*>b).value
    return (difference > 0) - (difference < 0)


cdef inline idx get_hash_slot(double key, idx mask) noexcept:
    """Keys within a relative TIE_TOLERANCE have the same or adjacent leading 38 bits."""
    cdef uint64_t bits
    memcpy(&bits, &key, 8)
    return hash_integer(bits >> 26) & mask


cdef inline idx count_subsets(idx size) noexcept:
    """All subsets, or for a large `size` those of at most one element and their complements."""
    return 1 << size if size <= MAX_ENUMERATED else 2 * size + 2


cdef inline bint is_in_subset(idx element, idx subset, idx size) noexcept:
    if size <= MAX_ENUMERATED:
        return subset >> element & 1
    return element == subset if subset <= size else element != 2 * size + 1 - subset


cdef void sum_subsets(const double* values, idx size, double* sums) noexcept:
    """The complement of subset s is count_subsets(size) - 1 - s."""
    cdef idx k, subset
    cdef double total = sum_values(values, size)
    if size > MAX_ENUMERATED:
        for k in range(size + 1):
            sums[k] = values[k] if k < size else 0
            sums[2 * size + 1 - k] = total - sums[k]
        return
    sums[0] = 0
    for k in range(size):
        for subset in range(1 << k):
            sums[(1 << k) + subset] = sums[subset] + values[k]


@cython.final
@cython.no_gc
cdef class LassoTies:
    cdef idx column_count, output_count, group_count, set_count, sweep, last_moved_sweep
    cdef bint has_intercept
    cdef double min_step
    cdef const double* l1
    cdef const double* lower  # NULL without bounds
    cdef const double* upper
    cdef double* coef  # [column or intercept, output]
    cdef TiedColumn* columns
    cdef idx* group_heads  # the first column of each list of duplicates
    cdef idx* candidates  # the columns that can be dummies
    cdef DummySet* sets
    cdef TiedEntry* entries
    cdef double* scratch
    cdef Arena arena
    cdef object owners

    def __init__(self, projections, center, bint has_intercept, idx output_count, l1, bounds):
        """`projections` is from `project_columns`, or None if the columns have no dependencies."""
        cdef idx i, count = len(l1), level_count = 1
        self.column_count, self.output_count, self.has_intercept = count, output_count, has_intercept
        self.owners, self.arena, self.l1 = (l1, bounds), Arena.__new__(Arena), get_input(l1, count)
        if bounds is not None:
            self.lower, self.upper = get_input(bounds[0], count), get_input(bounds[1], count)
        self.columns = <TiedColumn*>self.arena.allocate_zeros(count * sizeof(TiedColumn) // 8)
        if projections is not None:
            self.find_dependencies(get_input(projections, (count + 1) * <idx>PROJECTION_COUNT), get_input(center, count))
        for i in range(self.set_count):
            level_count = max(level_count, self.sets[i].stop - self.sets[i].start + self.sets[i].negated_stop - self.sets[i].negated_start)
        self.entries = <TiedEntry*>self.arena.allocate(level_count * output_count * sizeof(TiedEntry) // 8)
        self.scratch = self.arena.allocate(2 * output_count + 3 * count_subsets(min(level_count, output_count)) + 3 * (1 << MAX_ENUMERATED))

    cdef int find_dependencies(self, const double* projections, const double* center) except -1:
        cdef const double* totals = projections + self.column_count * <idx>PROJECTION_COUNT
        cdef const double* sums
        cdef idx j
        for j in range(self.column_count):
            sums = projections + j * <idx>PROJECTION_COUNT
            self.columns[j].mean = sums[0] / totals[0]
            self.columns[j].first = sums[1] - self.columns[j].mean * totals[1]
            self.columns[j].second = sums[2] - self.columns[j].mean * totals[2]
        self.find_dummy_sets(center, totals[0])
        for j in range(0 if self.has_intercept else self.column_count):  # no intercept absorbs a constant
            sums = projections + j * <idx>PROJECTION_COUNT
            self.columns[j].first, self.columns[j].second = sums[1], sums[2]
        return self.find_duplicates()

    cdef int find_dummy_sets(self, const double* center, double row_count) except -1:
        """Find the ranges of adjacent candidates that sum to 1, with a sliding window over their means."""
        cdef idx i, j, start = 0, stop = 0, count = 0
        cdef double size, first, second, l1_sum, mean_sum = 0, tolerance = TIE_TOLERANCE * sqrt(row_count)
        cdef DummySet* ranges = <DummySet*>self.arena.allocate(4 * self.column_count)
        self.candidates = <idx*>self.arena.allocate(self.column_count)
        for j in range(self.column_count):
            size = fabs(self.columns[j].first) + fabs(self.columns[j].second)
            if not (0 < self.columns[j].mean + center[j] < 1 and tolerance < size < row_count):
                continue
            self.candidates[stop], stop, mean_sum = j, stop + 1, mean_sum + (self.columns[j].mean + center[j])
            while mean_sum > 1 + 1e-9:
                mean_sum -= self.columns[self.candidates[start]].mean + center[self.candidates[start]]
                start += 1
            if mean_sum < 1 - 1e-9:
                continue
            first = second = l1_sum = 0
            for i in self.candidates[start:stop]:
                first, second, l1_sum = first + self.columns[i].first, second + self.columns[i].second, l1_sum + self.l1[i]
            if l1_sum and fabs(first) + fabs(second) <= tolerance:
                ranges[count], count = DummySet(start, stop, 0, 0), count + 1
        if self.has_intercept:
            self.sets, self.set_count = ranges, count
            return 0
        count = min(count, <idx>MAX_PAIRED_SETS)
        self.sets = <DummySet*>self.arena.allocate(2 * count * count)
        for i in range(count):
            for j in range(i + 1, count):
                if ranges[i].stop <= ranges[j].start:
                    self.sets[self.set_count] = DummySet(ranges[i].start, ranges[i].stop, ranges[j].start, ranges[j].stop)
                    self.set_count += 1
        return 0

    cdef int find_duplicates(self) except -1:
        """Link the columns with equal projections / scale, through a hash table of their sizes."""
        cdef idx j, head, slot, other_slot, capacity = 8
        cdef double size
        cdef TiedColumn* column
        while capacity < 2 * self.column_count:
            capacity *= 2
        cdef int32_t* table = <int32_t*>self.arena.allocate_zeros(capacity // 2)  # column + 1, or 0 if empty
        self.group_heads = <idx*>self.arena.allocate(self.column_count)
        for j in range(self.column_count):
            column = self.columns + j
            if not (self.l1[j] and column.second):
                continue
            column.scale = copysign(self.l1[j], column.second)
            column.first, column.second = column.first / column.scale, column.second / column.scale
            size = fabs(column.first) + column.second
            slot = get_hash_slot(size * (1 - TIE_TOLERANCE), capacity - 1)
            other_slot = get_hash_slot(size * (1 + TIE_TOLERANCE), capacity - 1)
            head = self.find_equal_column(table, slot, capacity - 1, column)
            if head < 0 and other_slot != slot:
                head = self.find_equal_column(table, other_slot, capacity - 1, column)
                slot = get_hash_slot(size, capacity - 1)
            if head < 0:
                while table[slot]:
                    slot = slot + 1 & capacity - 1
                table[slot] = j + 1
                continue
            if not self.columns[head].next_duplicate:
                self.group_heads[self.group_count], self.group_count = head, self.group_count + 1
            column.next_duplicate = self.columns[head].next_duplicate
            self.columns[head].next_duplicate = j
        return 0

    cdef inline idx find_equal_column(self, const int32_t* table, idx slot, idx mask, const TiedColumn* column) noexcept:
        cdef const TiedColumn* other
        while table[slot]:
            other = self.columns + table[slot] - 1
            if fabs(other.first - column.first) + fabs(other.second - column.second) <= TIE_TOLERANCE * (fabs(column.first) + column.second):
                return table[slot] - 1
            slot = slot + 1 & mask
        return -1

    def canonicalize(self, theta):
        """Return the minimum-norm optimum with the probabilities of `theta`."""
        cdef bint shifts_classes = self.output_count % 2 == 0  # an odd count has a unique median
        cdef idx i, size = self.column_count * self.output_count
        cdef double largest = 0
        if not (shifts_classes or self.set_count or self.group_count):
            return theta
        result = theta.copy()
        self.coef = get_output(result, size + self.output_count)
        for i in range(size):
            largest = max(largest, fabs(self.coef[i]))
        for i in range(self.column_count):
            self.columns[i].last_moved_sweep = -1
        self.min_step, self.sweep, self.last_moved_sweep = TIE_STEP_TOLERANCE * largest, 0, -1
        while self.sweep < MAX_TIE_SWEEPS and self.last_moved_sweep == self.sweep - 1:
            for i in range(self.group_count):
                self.average_duplicates(self.group_heads[i])
            for i in range(self.column_count if shifts_classes else 0):
                if self.has_moved(i):
                    self.shift_classes(i)
            for i in range(self.set_count):
                self.shift_dummies(self.sets[i])
            self.sweep += 1
        return result

    cdef inline bint has_moved(self, idx column) noexcept:
        return self.columns[column].last_moved_sweep >= self.sweep - 1

    cdef inline TiedEntry get_entry(self, idx column, idx output, double sign, double l1) noexcept:
        cdef double lower = self.lower[column] if self.lower else -INFINITY, upper = self.upper[column] if self.upper else INFINITY
        if sign < 0:
            lower, upper = -upper, -lower
        return TiedEntry(sign * self.coef[column * self.output_count + output], l1, lower, upper, sign, column, output)

    cdef inline void set_coefficient(self, idx column, idx output, double value) noexcept:
        cdef double change = value - self.coef[column * self.output_count + output]
        self.coef[column * self.output_count + output] = value + 0.0  # never -0.0
        if self.has_intercept:
            self.coef[self.column_count * self.output_count + output] -= self.columns[column].mean * change
        if fabs(change) > self.min_step:
            self.columns[column].last_moved_sweep = self.last_moved_sweep = self.sweep

    cdef void average_duplicates(self, idx head) noexcept:
        cdef idx j, k, count, _
        cdef double total
        cdef bint is_feasible
        for k in range(self.output_count):
            j, total, count = head, 0, 0
            while j or not count:
                total += self.coef[j * self.output_count + k] * self.columns[j].scale
                j, count = self.columns[j].next_duplicate, count + 1
            if not total:
                continue
            j, is_feasible = head, True
            for _ in range(count if self.lower else 0):
                is_feasible &= self.lower[j] <= total / count / self.columns[j].scale <= self.upper[j]
                j = self.columns[j].next_duplicate
            j = head
            for _ in range(count if is_feasible else 0):
                self.set_coefficient(j, k, total / count / self.columns[j].scale)
                j = self.columns[j].next_duplicate

    cdef void shift_classes(self, idx column) noexcept:
        cdef idx k, nonzero_count = 0
        for k in range(self.output_count):
            nonzero_count += self.coef[column * self.output_count + k] != 0
        if 2 * nonzero_count >= self.output_count:  # otherwise zero is the unique median
            for k in range(self.output_count):
                self.entries[k] = self.get_entry(column, k, 1, 1)
            self.shift_entries(self.output_count)

    cdef void shift_dummies(self, DummySet dummies) noexcept:
        cdef idx i, j, k, first_count = dummies.stop - dummies.start
        cdef idx level_count = first_count + dummies.negated_stop - dummies.negated_start
        cdef bint has_moved = False, is_transposed = level_count < self.output_count
        for i in range(level_count):
            j = self.candidates[dummies.start + i if i < first_count else dummies.negated_start + i - first_count]
            has_moved |= self.has_moved(j)
            for k in range(self.output_count):
                self.entries[k * level_count + i if is_transposed else i * self.output_count + k] = self.get_entry(
                    j, k, 1 if i < first_count else -1, self.l1[j]
                )
        if has_moved and self.output_count == 1:
            self.shift_entries(level_count)
        elif has_moved:
            self.shift_entries(self.select_direction(max(level_count, self.output_count), min(level_count, self.output_count)))

    cdef idx select_direction(self, idx height, idx width) noexcept:
        """Keep the entries of the steepest descent over entries[i, k] + a[i] - b[k]; return their count.

        Single levels and classes are not enough as directions, since zeros tie them together. The
        objective is L-convex (Murota, 2003), so directions with `a` and `b` in {0, 1} are enough.
        """
        cdef idx i, k, subset, direction, best = 0, count = 0, subset_count = count_subsets(width)
        cdef double* slopes = self.scratch
        cdef double* up_sums = slopes + subset_count
        cdef double* down_sums = up_sums + subset_count
        cdef double largest = 0, infeasible_slope = 0
        cdef TiedEntry entry
        for i in range(height * width):
            largest = max(largest, fabs(self.entries[i].l1 * self.entries[i].value))
            infeasible_slope += 4 * self.entries[i].l1
        if not largest:
            return 0
        memset(slopes, 0, subset_count * 8)
        for i in range(height):
            sum_slopes(self.entries + i * width, width, NORM_WEIGHT / largest, infeasible_slope, up_sums, down_sums)
            for subset in range(subset_count):
                slopes[subset] += min(up_sums[subset_count - 1 - subset], down_sums[subset])
        for subset in range(subset_count):
            best = subset if slopes[subset] < slopes[best] else best
        if slopes[best] > -TIE_STEP_TOLERANCE * NORM_WEIGHT * infeasible_slope:
            return 0
        for i in range(height):
            sum_slopes(self.entries + i * width, width, NORM_WEIGHT / largest, infeasible_slope, up_sums, down_sums)
            for k in range(width):
                entry = self.entries[i * width + k]
                direction = (up_sums[subset_count - 1 - best] < down_sums[best]) - is_in_subset(k, best, width)
                if direction:
                    self.entries[count], count = self.get_entry(entry.column, entry.output, entry.sign * direction, entry.l1), count + 1
        return count

    cdef void shift_entries(self, idx count) noexcept:
        """Add to the entries the feasible constant that minimizes their L1 penalty, and then their norm."""
        cdef TiedEntry* entries = self.entries
        cdef TiedEntry entry
        cdef double total = 0, slope = 0, zero_weight = 0, cumulative = 0, squares = 0, shift = 0, value
        cdef double low_median = -INFINITY, high_median = INFINITY, min_shift = -INFINITY, max_shift = INFINITY
        for entry in entries[:count]:
            total, squares, shift = total + entry.l1, squares + entry.l1 * entry.l1, shift + entry.l1 * entry.l1 * entry.value
            slope += entry.l1 * ((entry.value > 0) - (entry.value < 0))
            zero_weight += entry.l1 * (entry.value == 0)
            min_shift, max_shift = max(min_shift, entry.value - entry.upper), min(max_shift, entry.value - entry.lower)
        if not total or fabs(slope) < zero_weight * (1 - TIE_TOLERANCE):
            return
        qsort(entries, count, sizeof(TiedEntry), compare_entries)
        for entry in entries[:count]:
            if cumulative < total / 2 * (1 - TIE_TOLERANCE):
                low_median = entry.value
            if cumulative <= total / 2 * (1 + TIE_TOLERANCE):
                high_median = entry.value
            cumulative += entry.l1
        shift = min(max(min(max(shift / squares, low_median), high_median), min_shift), max_shift)
        for entry in entries[:count]:
            value = entry.value - shift
            value = 0 if fabs(value) < 1e-13 * fabs(entry.value) else value  # tied values reach zero together
            self.set_coefficient(entry.column, entry.output, entry.sign * min(max(value, entry.lower), entry.upper))


cdef void sum_slopes(
    const TiedEntry* entries, idx count, double norm_weight, double infeasible_slope, double* up_sums, double* down_sums
) noexcept:
    """Write the objective's slope for raising, and for lowering, each subset of `entries`."""
    cdef double* up = down_sums + count_subsets(count)
    cdef double* down = up + count
    cdef double norm_slope, value, l1
    cdef idx k
    for k in range(count):
        value, l1 = entries[k].value, entries[k].l1
        norm_slope = norm_weight * l1 * l1 * value
        up[k] = (-l1 if value < 0 else l1) + norm_slope if value < entries[k].upper else infeasible_slope
        down[k] = (-l1 if value > 0 else l1) - norm_slope if value > entries[k].lower else infeasible_slope
    sum_subsets(up, count, up_sums)
    sum_subsets(down, count, down_sums)
