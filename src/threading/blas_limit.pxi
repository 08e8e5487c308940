# Uses: no other file.
# Limits BLAS to one thread. Compiled code keeps the GIL and handles no signal between two
# statements, so neither another thread nor Ctrl-C can interrupt an update of this state.

from cpython.pythread cimport PyThread_get_thread_ident

cdef dict blas_limit_owners = {}  # the thread identifier of each active BlasLimit, by address
cdef list saved_process_wide_counts = []


cdef int limit_libraries(tuple libraries, list saved_counts) except -1:
    for get_count, set_count in libraries:
        count = get_count()
        if count > 1:
            saved_counts.append((get_count, set_count, count))
            set_count(1)
    return 0


cdef int restore_libraries(list saved_counts) except -1:
    while saved_counts:
        get_count, set_count, count = saved_counts.pop()
        if get_count() == 1:  # otherwise other code has set a newer value
            set_count(count)
    return 0


@cython.final
@cython.no_gc
cdef class BlasLimit:
    """A context manager. Each library is a pair of functions that get and set its thread count.
    A process-wide count is restored when the last context of any thread exits."""

    cdef tuple process_wide, thread_local
    cdef list saved_thread_local_counts

    def __cinit__(self, tuple process_wide, tuple thread_local):
        self.process_wide, self.thread_local = process_wide, thread_local
        self.saved_thread_local_counts = []

    def __enter__(self):
        is_first = not blas_limit_owners
        blas_limit_owners[<size_t><void*>self] = PyThread_get_thread_ident()
        if is_first:
            limit_libraries(self.process_wide, saved_process_wide_counts)
        limit_libraries(self.thread_local, self.saved_thread_local_counts)

    def __exit__(self, error_type, error, traceback):
        self.release()

    def __dealloc__(self):
        self.release()  # a KeyboardInterrupt just after __enter__ skips __exit__

    cdef int release(self) except -1:
        if blas_limit_owners.pop(<size_t><void*>self, None) is None:
            return 0
        if not blas_limit_owners:
            restore_libraries(saved_process_wide_counts)
        return restore_libraries(self.saved_thread_local_counts)


def reset_blas_limit():
    """In a forked child, release the contexts of the threads that it did not inherit."""
    for address, thread in list(blas_limit_owners.items()):
        if thread != PyThread_get_thread_ident():
            del blas_limit_owners[address]
    if not blas_limit_owners:
        restore_libraries(saved_process_wide_counts)
