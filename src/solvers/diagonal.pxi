# Applies the diagonal block of the Kronecker preconditioner in one pass over its vectors.
# Uses: memory, simd/vector.

def solve_diagonal(gradient, probe, means, inverses, idx n_outputs):
    """The step for a gradient[column, output] whose columns are centered at `means`.

    Also returns probe' inverse probe. The last column is the intercept's, with a mean of zero.
    """
    cdef idx column_count = len(means), size = column_count * n_outputs, intercept_offset = size - n_outputs, j, k, offset, remaining
    cdef const double* g = get_input(gradient, size)
    cdef const double* p = get_input(probe, size)
    cdef const double* mean = get_input(means, column_count)
    cdef const double* inverse = get_input(inverses, size)
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* shifts = arena.allocate_zeros(n_outputs)
    cdef vec quadratic_form = vsplat(0), shift = quadratic_form, center, scale, x
    step = empty(size)
    cdef double* out = get_output(step, size)
    with nogil:
        if n_outputs == 1:
            for j from 0 <= j < column_count by LANES:
                remaining = column_count - j
                center, scale = load(mean + j, remaining), load(inverse + j, remaining)
                x = solve_entries(g + j, p + j, center * g[intercept_offset], center * p[intercept_offset], scale, remaining, &quadratic_form)
                store(out + j, remaining, x)
                shift += center * x
            shifts[0] = vsum(shift)
        else:
            for j in range(column_count):
                for k from 0 <= k < n_outputs by LANES:
                    offset, remaining = j * n_outputs + k, n_outputs - k
                    x = solve_entries(
                        g + offset, p + offset, mean[j] * load(g + intercept_offset + k, remaining), mean[j] * load(p + intercept_offset + k, remaining),
                        load(inverse + offset, remaining), remaining, &quadratic_form,
                    )
                    store(out + offset, remaining, x)
                    vadd(shifts + k, mean[j] * x)
        for k in range(n_outputs):
            out[intercept_offset + k] -= shifts[k]
    return step, vsum(quadratic_form)


cdef inline vec solve_entries(
    const double* gradient, const double* probe, vec gradient_mean, vec probe_mean, vec inverse, idx remaining, vec* quadratic_form
) noexcept nogil:
    cdef vec centered_probe = load(probe, remaining) - probe_mean
    quadratic_form[0] += centered_probe * inverse * centered_probe
    return (load(gradient, remaining) - gradient_mean) * inverse
