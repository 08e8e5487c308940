# Uses: memory.pxi, matrix/{matrix,block_iterator,scans}.pxi, losses/{losses,evaluate}.pxi.
# The cost and gradient for arguments that need no conversion. On a small X, the general path's
# checks in Python take longer than the pass.

cdef inline bint is_float64_vector(array, idx length) noexcept:
    cdef PyArrayObject* view = as_contiguous_floats(array)
    return view != NULL and PyArray_ITEMSIZE(view) == 8 and PyArray_NDIM(view) == 1 and PyArray_DIMS(view)[0] == length


def try_fast_cost(X, y, w, b, lambda_, Loss loss, gradient):
    """(J, dJ_dw, dJ_db), or None if the general path must convert or reject an argument."""
    cdef PyArrayObject* view = as_contiguous_floats(X)
    if view == NULL or not (PyArray_NDIM(view) == 2 and isinstance(b, (float, int)) and isinstance(lambda_, (float, int))):
        return None
    cdef idx n = PyArray_DIMS(view)[0], d = PyArray_DIMS(view)[1], j
    if not (n and d and is_float64_vector(y, n) and is_float64_vector(w, d) and lambda_ >= 0):
        return None
    if loss == LOGISTIC and not is_within(y, n, 0, 1):
        return None
    theta = empty(d + 1)
    cdef double* x = get_output(theta, d + 1)
    memcpy(x, get_input(w, d), d * 8)
    x[d] = b
    cdef Matrix matrix = Matrix.__new__(Matrix)
    cdef Examples examples = Examples.__new__(Examples)
    matrix.view(n, d, X, None, None, None, None, None, 1)
    examples.view(matrix, loss, 1, y, None, None, None)
    sums = evaluate(examples, theta, gradient)
    dJ_dw = empty(d)
    cdef const double* totals = get_input(sums, d + 1 + <idx>N_TOTALS)
    cdef double* weight_gradient = get_output(dJ_dw, d)
    cdef double ridge = lambda_, value = totals[d + 1 + <idx>LOSS]
    for j in range(d):
        value += ridge * x[j] * x[j] / 2
        weight_gradient[j] = (totals[j] + ridge * x[j]) / n
    return (value / n, dJ_dw, totals[d] / n) if isfinite(value) else None
