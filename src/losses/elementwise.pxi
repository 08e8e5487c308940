# Uses: memory.pxi, simd/vector.pxi, simd/elementary.pxi, losses/losses.pxi, threading/workers.pxi.
# sigmoid, log_sigmoid and logistic_loss over flat arrays.

cdef enum Elementwise:
    SIGMOID
    LOG_SIGMOID
    LOGISTIC_LOSS


cdef enum:
    ELEMENTWISE_BATCH = 256  # values that pass through each stage together


cdef inline void apply_to_batch(
    Elementwise function, const real* z, const real* y, real* out, idx n, idx lane_count
) noexcept nogil:
    """`n` values, `lane_count` per vector: the constant LANES, except in the tail of the array."""
    cdef double reduced[ELEMENTWISE_BATCH]
    cdef double offsets[ELEMENTWISE_BATCH]
    cdef vec zero = vsplat(0), x, log_term, error_weight
    cdef idx i
    if function == SIGMOID and real is float:
        for i from 0 <= i < n by LANES:
            store_reduced(reduced, offsets, i, reduce_for_floats(load(z + i, lane_count)))
        for i from 0 <= i < n by LANES:
            store(out + i, lane_count, sigmoid_for_floats(load_reduced(reduced, offsets, i)))
        return
    for i from 0 <= i < n by LANES:
        store_reduced(reduced, offsets, i, reduce_for_exp(-vabs(load(z + i, lane_count))))
    if function == SIGMOID:
        for i from 0 <= i < n by LANES:
            store(out + i, lane_count, sigmoid(load(z + i, lane_count), odds_of(load_reduced(reduced, offsets, i))))
        return
    for i from 0 <= i < n by LANES:
        vstore(reduced + i, exp_of(load_reduced(reduced, offsets, i)))
    for i from 0 <= i < n by LANES:
        store_reduced(reduced, offsets, i, reduce_for_log1p(vload(reduced + i)))
    for i from 0 <= i < n by LANES:
        x, log_term = load(z + i, lane_count), log1p_of(load_reduced(reduced, offsets, i))
        if function == LOG_SIGMOID:
            store(out + i, lane_count, log_sigmoid(x, log_term))
        else:
            error_weight = wrong_share(x, load(y + i, lane_count))
            store(out + i, lane_count, vif_equal(error_weight, zero, zero, error_weight * vabs(x)) + log_term)


cdef void apply_typed(Elementwise function, const real* z, const real* y, real* out, idx n) noexcept nogil:
    cdef idx first, count, tail_start = n - n % LANES
    for first from 0 <= first < tail_start by ELEMENTWISE_BATCH:
        count = min(<idx>ELEMENTWISE_BATCH, tail_start - first)
        apply_to_batch(function, z + first, y + first, out + first, count, LANES)
    if tail_start < n:
        apply_to_batch(function, z + tail_start, y + tail_start, out + tail_start, n - tail_start, n - tail_start)


cdef struct ElementwiseArrays:
    Elementwise function
    idx itemsize
    char* z
    char* y
    char* out


cdef void apply_to_range(const ElementwiseArrays* arrays, idx start, idx stop) noexcept nogil:
    cdef char* z = arrays.z + start * arrays.itemsize
    cdef char* y = arrays.y + start * arrays.itemsize
    cdef char* out = arrays.out + start * arrays.itemsize
    if arrays.itemsize == 4:
        apply_typed(arrays.function, <const float*>z, <const float*>y, <float*>out, stop - start)
    else:
        apply_typed(arrays.function, <const double*>z, <const double*>y, <double*>out, stop - start)


@cython.final
@cython.no_gc
cdef class ElementwiseTask(Task):
    cdef const ElementwiseArrays* arrays
    cdef idx start, stop

    def __init__(self, idx start, idx stop, size_t arrays):
        self.arrays, self.start, self.stop, self.result = <const ElementwiseArrays*>arrays, start, stop, 0

    cdef void run(self) noexcept nogil:
        apply_to_range(self.arrays, self.start, self.stop)


cdef try_elementwise(Elementwise function, z, y):
    """The result, or None unless `z` is a C-contiguous float array. `y` is None or has its layout."""
    cdef PyArrayObject* view = as_contiguous_floats(z)
    if view == NULL or not (PyArray_NDIM(view) and PyArray_CHKFLAGS(view, NPY_ARRAY_C_CONTIGUOUS)):
        return None
    cdef idx count = PyArray_SIZE(view), itemsize = PyArray_ITEMSIZE(view)
    cdef double cost = count if function == SIGMOID else 2 * count
    out = PyArray_SimpleNew(PyArray_NDIM(view), PyArray_DIMS(view), PyArray_TYPE(view))
    cdef void* labels = PyArray_DATA(view) if y is None else get_address(y, itemsize, count)
    cdef ElementwiseArrays arrays = ElementwiseArrays(
        function, itemsize, <char*>PyArray_DATA(view), <char*>labels, <char*>PyArray_DATA(<PyArrayObject*>out)
    )
    if cost < 2 * TASK_COST:
        apply_to_range(&arrays, 0, count)
    else:
        sum_tasks(ElementwiseTask, (<size_t>&arrays,), count, cost, 0, None)
    return out


# With binding=False these use METH_O, which builds no argument tuple.
@cython.binding(False)
def try_fast_sigmoid(z, /):
    return try_elementwise(SIGMOID, z, None)


@cython.binding(False)
def try_fast_log_sigmoid(z, /):
    return try_elementwise(LOG_SIGMOID, z, None)


def try_fast_logistic_loss(z, y):
    return try_elementwise(LOGISTIC_LOSS, z, y)
