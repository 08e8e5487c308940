# Uses: no other file.
# Access to NumPy arrays, and an arena allocator for the scratch memory of one call.
# It calls NumPy's C API because a small pass takes less time than a few typed memoryviews.

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject
    enum: NPY_FLOAT, NPY_DOUBLE, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE
    int _import_array() except -1
    bint PyArray_Check(object)
    bint PyArray_CheckExact(object)
    bint PyArray_CHKFLAGS(PyArrayObject*, int)
    bint PyArray_ISBEHAVED_RO(PyArrayObject*)
    bint PyArray_ISONESEGMENT(PyArrayObject*)
    int PyArray_TYPE(PyArrayObject*)
    int PyArray_NDIM(PyArrayObject*)
    idx PyArray_ITEMSIZE(PyArrayObject*)
    idx PyArray_SIZE(PyArrayObject*)
    idx* PyArray_DIMS(PyArrayObject*)
    idx* PyArray_STRIDES(PyArrayObject*)
    void* PyArray_DATA(PyArrayObject*)
    object PyArray_SimpleNew(int, idx*, int)
    object PyArray_SimpleNewFromData(int, idx*, int, void*)
    object PyArray_ZEROS(int, idx*, int, int)

_import_array()


cdef inline PyArrayObject* as_array(object array) except NULL:
    if not PyArray_Check(array):
        raise TypeError(f"expected a NumPy array, got {type(array).__name__}")
    return <PyArrayObject*>array


cdef void* get_address(object array, idx itemsize, idx count, bint writable=False) except? NULL:
    """The data pointer of a C-contiguous array, or NULL for None."""
    if array is None:
        return NULL
    cdef PyArrayObject* view = as_array(array)
    if not (
        PyArray_CHKFLAGS(view, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_WRITEABLE * writable)
        and PyArray_ITEMSIZE(view) == itemsize and PyArray_SIZE(view) >= count
    ):
        raise ValueError(f"expected a C-contiguous array of at least {count} items with itemsize={itemsize}")
    return PyArray_DATA(view)


cdef inline const double* get_input(object array, idx count) except? NULL:
    return <const double*>get_address(array, 8, count)


cdef inline double* get_output(object array, idx count) except? NULL:
    return <double*>get_address(array, 8, count, True)


cdef inline empty(idx count):
    return PyArray_SimpleNew(1, &count, NPY_DOUBLE)


cdef inline view_doubles(const double* values, idx count):
    """An array that does not own its memory."""
    return PyArray_SimpleNewFromData(1, &count, NPY_DOUBLE, <void*>values)


cdef inline zeros(idx count):
    return PyArray_ZEROS(1, &count, NPY_DOUBLE, 0)


cdef inline empty_matrix(idx size):
    return PyArray_SimpleNew(2, [size, size], NPY_DOUBLE)


cdef PyArrayObject* as_contiguous_floats(array) noexcept:
    """The array if it is contiguous, aligned and of native floats; otherwise NULL."""
    cdef PyArrayObject* view = <PyArrayObject*>array
    if PyArray_CheckExact(array) and PyArray_TYPE(view) in (NPY_FLOAT, NPY_DOUBLE):
        return view if PyArray_ISBEHAVED_RO(view) and PyArray_ISONESEGMENT(view) else NULL
    return NULL


cdef struct Allocation:
    Allocation* previous
    idx uninitialized_words


@cython.final
cdef class Arena:
    """Memory that lives as long as this object. Each allocation starts on a cache line, and is
    padded so that a full vector can be accessed at its end."""

    cdef Allocation* last

    def __dealloc__(self):
        cdef Allocation* previous
        while self.last:
            previous = self.last.previous
            free(self.last)
            self.last = previous

    cdef double* allocate(self, idx count) except NULL:
        """`count` doubles, uninitialised until `clear`, so that the first touch is on the task's thread."""
        cdef idx words = (count + 15) // 8 * 8
        cdef Allocation* allocation = <Allocation*>malloc(words * 8 + 64 + sizeof(Allocation))
        if not allocation:
            raise MemoryError(f"cannot allocate {count * 8e-9:.1f} GB of working memory")
        allocation.previous, allocation.uninitialized_words, self.last = self.last, words, allocation
        return get_aligned_start(allocation)

    cdef double* allocate_zeros(self, idx count) except NULL:
        self.allocate(count)
        return zero_allocation(self.last)

    cdef void clear(self) noexcept nogil:
        cdef Allocation* allocation = self.last
        while allocation:
            if allocation.uninitialized_words:
                zero_allocation(allocation)
            allocation = allocation.previous


cdef inline double* get_aligned_start(Allocation* allocation) noexcept nogil:
    return <double*>((<size_t>(allocation + 1) + 63) // 64 * 64)


cdef inline double* zero_allocation(Allocation* allocation) noexcept nogil:
    memset(get_aligned_start(allocation), 0, allocation.uninitialized_words * 8)
    allocation.uninitialized_words = 0
    return get_aligned_start(allocation)
