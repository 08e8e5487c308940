# Seeded samples of rows: by importance for Hessians, and by class for starting points.
# Uses: matrix/{block_iterator,products}, losses/examples, threading/workers.

cdef enum:
    PROBE_ROWS = 2048  # on which the expected size of a sample is calibrated
    DRAW_ROWS = 256

# As multiples of the sampled fraction. A large inflation would loosen the duality gap, so a row
# is either never drawn or drawn with at least the second probability.
cdef double NEGLIGIBLE_PROBABILITY = 0.01, MIN_PROBABILITY = 0.15


cdef inline double next_uniform(uint64_t* state) noexcept nogil:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's generator
    return <int64_t>(state[0] >> 11) / 9007199254740992.0


@cython.final
@cython.no_gc
cdef class NormTask(Task):
    cdef BlockIterator iterator
    cdef idx start, stop
    cdef const double* scales
    cdef uint16_t* out

    def __init__(self, idx start, idx stop, Matrix matrix, scales, size_t out):
        self.iterator = create_iterator(matrix, 1, matrix.get_block_rows(1, stop - start, False), False)
        self.start, self.stop, self.scales = start, stop, get_input(scales, matrix.n_columns + 1)
        self.out, self.result = <uint16_t*>out, 0

    cdef void run(self) noexcept nogil:
        self.iterator.begin(self.start, self.stop, NULL, False)
        self.iterator.load_coefficients(&self.iterator.coefficients, self.scales, self.scales + self.iterator.matrix.n_columns, NULL)
        while self.iterator.advance():
            compute_row_norms(self.iterator)
            write_quantized(&self.iterator.block, self.iterator.block.z, self.out)


@cython.final
@cython.no_gc
cdef class RowSampler:
    """Draws rows with probabilities in proportion to curvature times squared norm, which estimates leverage."""

    cdef Arena arena
    cdef idx n_rows
    cdef uint16_t* curvatures
    cdef uint16_t* norms
    cdef bint has_norms
    cdef int64_t* rows
    cdef double* inflation

    def __init__(self, idx n_rows):
        cdef idx words = n_rows // 4 + 4
        self.arena, self.n_rows = Arena.__new__(Arena), n_rows
        self.curvatures = <uint16_t*>self.arena.allocate(2 * words + 2 * n_rows + 2)  # mostly never touched
        self.norms, self.rows = self.curvatures + 4 * words, <int64_t*>(self.curvatures + 8 * words)
        self.inflation = <double*>(self.rows + n_rows + 1)
        memset(self.curvatures + n_rows, 0, 16)
        memset(self.norms + n_rows, 0, 16)

    cdef int compute_norms(self, Matrix matrix, scales, n_jobs) except -1:
        sum_tasks(NormTask, (matrix, scales, <size_t>self.norms), self.n_rows, matrix.get_pass_cost(1) / 2, 0, n_jobs, matrix.sparse.starts)
        return 0

    cdef inline vec load_sizes(self, idx first) noexcept nogil:
        cdef vec sizes = vload_quantized(self.curvatures + first)
        if self.has_norms:
            sizes = vif_equal(sizes, vsplat(0), sizes, sizes * vload_quantized(self.norms + first))
        return vat_most(sizes, vsplat(1e300))

    cdef double calibrate(self, double fraction) noexcept nogil:
        """The factor that turns sizes into probabilities whose mean, once capped at 1, is `fraction`."""
        cdef idx i, attempt, stride = round_up(LANES * self.n_rows // PROBE_ROWS + 1, LANES)
        cdef double count = min((self.n_rows + stride - 1) // stride * LANES, self.n_rows), factor, mean
        cdef vec total = vsplat(0)
        for i from 0 <= i < self.n_rows by stride:
            total += self.load_sizes(i)
        factor = fraction * count / (vsum(total) + 1e-290)
        for attempt in range(4):
            total = vsplat(0)
            for i from 0 <= i < self.n_rows by stride:
                total += compute_draw_probabilities(factor * self.load_sizes(i), fraction)
            mean = vsum(total) / count
            if mean > 0.9 * fraction or not mean:
                break
            factor *= min(fraction / mean, 1e3)
        return factor

    cdef Sample draw(self, double fraction, uint64_t seed) noexcept nogil:
        """Systematic sampling, with a random phase for each run of rows, which covers sorted data evenly."""
        cdef double probabilities[DRAW_ROWS]
        cdef double factor = self.calibrate(fraction)
        cdef uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15ULL
        cdef int64_t position = 0  # the sample's size, in 32-bit fixed point
        cdef int64_t* rows = self.rows
        cdef double* inflation = self.inflation
        cdef idx first, i, n, count = 0
        for first from 0 <= first < self.n_rows by DRAW_ROWS:
            n = min(<idx>DRAW_ROWS, self.n_rows - first)
            for i from 0 <= i < n by LANES:
                vstore(probabilities + i, compute_draw_probabilities(factor * self.load_sizes(first + i), fraction))
            position = <int64_t>(next_uniform(&state) * 4294967296.0)
            for i in range(n):  # each row overwrites the next free entry, and keeps it on a carry
                rows[count + (position >> 32)] = i
                position += <int64_t>(probabilities[i] * 4294967296.0)
            for i in range(count, count + (position >> 32)):
                rows[i], inflation[i] = first + rows[i], 1 / probabilities[rows[i]]
            count += position >> 32
        return Sample(rows, inflation, count)


cdef inline vec compute_draw_probabilities(vec sizes, double fraction) noexcept nogil:
    cdef vec clipped = vat_most(vat_least(sizes, vsplat(MIN_PROBABILITY * fraction)), vsplat(1))
    return vif_less(vsplat(NEGLIGIBLE_PROBABILITY * fraction), sizes, clipped, vsplat(0))


def draw_rows(sizes, double count, uint64_t seed):
    """Draw about `count` rows in proportion to `sizes`. Return them, and the inverses of their probabilities."""
    cdef idx i, n = len(sizes)
    cdef const double* values = get_input(sizes, n)
    cdef RowSampler sampler = RowSampler(n)
    cdef Sample sample
    with nogil:
        for i in range(n):
            sampler.curvatures[i] = quantize(values[i])
        sample = sampler.draw(min(count / n, 1), seed)
    return view_doubles(<double*>sample.rows, sample.count).view("int64").copy(), view_doubles(sample.inflation, sample.count).copy()


def draw_by_class(Examples examples, strides, idx n_classes, uint64_t seed, rows, inflation):
    """Draw one row at random from every strides[class] rows of each class. Return how many were drawn."""
    cdef const int64_t* steps = <const int64_t*>get_address(strides, 8, n_classes)
    cdef idx capacity = len(rows), count = 0, i, k, index
    cdef int64_t* drawn = <int64_t*>get_address(rows, 8, capacity, True)
    cdef double* inverse = get_output(inflation, capacity)
    cdef Arena arena = Arena.__new__(Arena)
    cdef int64_t* countdown = <int64_t*>arena.allocate_zeros(2 * n_classes)
    cdef int64_t* remainder = countdown + n_classes  # of the stride, after the row that is drawn
    cdef uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15ULL
    with nogil:
        for k in range(n_classes):
            countdown[k] = <idx>(next_uniform(&state) * steps[k])
            remainder[k] = steps[k] - countdown[k] - 1
        for i in range(examples.matrix.n_rows):
            if examples.label_size == 1:
                k = (<const uint8_t*>examples.y)[i]
            elif examples.label_size == 4:
                k = (<const int32_t*>examples.y)[i]
            else:
                k = not examples.shares and (<const double*>examples.y)[i] > 0.5  # soft labels are one stratum
            countdown[k] -= 1
            if countdown[k] < 0 and count < capacity:
                drawn[count], inverse[count] = i, steps[k]
                count += 1
                index = <idx>(next_uniform(&state) * steps[k])
                countdown[k], remainder[k] = remainder[k] + index, steps[k] - index - 1
    return count
