# Uses: threading/pool.pxi, threading/platform.h.
# How many threads a call may use.

cdef extern from "threading/platform.h":
    bint has_affinity_changed()

cdef object contextvars
import contextvars

cdef idx cpu_count = 0  # cached for each affinity, since joblib reads the cgroup quota from files

# The limits from threadpoolctl; 0 is no limit. A thread's own limit overrides the process's.
cdef idx process_thread_limit = 0
cdef object context_thread_limit = contextvars.ContextVar("fastlogreg_thread_limit", default=0)


def get_thread_limit(bint is_process_wide):
    return process_thread_limit if is_process_wide else context_thread_limit.get()


def set_thread_limit(idx limit, bint is_process_wide):
    global process_thread_limit
    if is_process_wide:
        process_thread_limit = limit
    else:
        context_thread_limit.set(limit)


cpdef idx get_thread_count(n_jobs) except -1:
    """`n_jobs` as in joblib. None is the CPU count, up to threadpoolctl's limit or OMP_NUM_THREADS."""
    global cpu_count
    if has_affinity_changed():
        cpu_count = 0
        stop_workers()  # a thread keeps the affinity that it inherited at its start
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, 2**20)
    cdef idx count = cpu_count
    if not count:
        count = cpu_count = joblib.cpu_count()
    if n_jobs is not None:
        return max(1, count + 1 + n_jobs)
    cdef idx limit = context_thread_limit.get() or process_thread_limit
    if limit:
        return min(count, limit)
    cdef const char* variable = getenv("OMP_NUM_THREADS")  # joblib sets it in its worker processes
    return max(1, min(count, atoi(variable))) if variable and b"0" <= variable[0] <= b"9" else count
