# Bootstrap resamples, and the area under the ROC curve of each.
# Uses: memory, losses/sampling.

cdef inline uint64_t mix_bits(uint64_t x) noexcept nogil:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


def draw_resamples(uint64_t seed, idx first, idx count, idx unit_count):
    """Return [resample, unit]: how often each unit is drawn. A resample depends only on `seed` and its index."""
    counts = zeros(count * unit_count)
    cdef double* out = get_output(counts, 0)
    cdef uint64_t state
    cdef idx i, draw
    with nogil:
        for i in range(count):
            state = mix_bits((seed << 32) + first + i + 0x9E3779B97F4A7C15ULL)
            for draw in range(unit_count):
                out[i * unit_count + min(<idx>(next_uniform(&state) * unit_count), unit_count - 1)] += 1
    return counts.reshape(count, unit_count)


def compute_areas(scores, order, shares, weights):
    """Return each model's AUC, in which a tie counts half. `order` sorts each row of scores[model, row]."""
    cdef idx model, i, row, count = len(scores), n = len(shares)
    cdef const double* z = get_input(scores, count * n)
    cdef const int64_t* rows = <const int64_t*>get_address(order, 8, count * n)
    cdef const double* y = get_input(shares, n)
    cdef const double* weight = get_input(weights, count * n)
    cdef double area, events, non_events, tied_events, tied_non_events
    areas = empty(count)
    cdef double* out = get_output(areas, count)
    with nogil:
        for model in range(count):
            area = events = non_events = tied_events = tied_non_events = 0
            for i in range(n):
                row = rows[i]
                tied_events, tied_non_events = tied_events + weight[row] * y[row], tied_non_events + weight[row] * (1 - y[row])
                if i == n - 1 or z[rows[i + 1]] != z[row]:
                    area += tied_events * (non_events + tied_non_events / 2)
                    events, non_events, tied_events, tied_non_events = events + tied_events, non_events + tied_non_events, 0, 0
            out[model] = area / (events * non_events)
            z, rows, weight = z + n, rows + n, weight + n
    return areas
