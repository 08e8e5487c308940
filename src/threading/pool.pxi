# Uses: simd/vector.pxi, threading/platform.h.
# The pool of worker threads.
#
# A ThreadPoolExecutor takes 50 us to dispatch a task, which is longer than many whole passes.
# These workers need no GIL, and spin between the passes of a fit.

from cpython.pythread cimport PyThread_free_lock

cdef extern from "threading/platform.h" nogil:
    unsigned long PyThread_get_thread_native_id()
    void wait_for_thread_exit(unsigned long native_id)

cdef enum:
    SPIN_COUNT = 8192  # about 0.4 ms, after which a waiting thread blocks


@cython.no_gc
cdef class Task:
    """The work on one range. It is constructed with the GIL, from (start, stop, *arguments)."""

    cdef object result

    cdef void run(self) noexcept nogil:
        pass


cdef struct Worker:
    # Each lock is a semaphore: one thread releases it and the other acquires it.
    PyThread_type_lock posted, done
    void* task  # NULL tells the thread to exit
    unsigned long native_id
    idx generation
    Worker* next


# The GIL guards these. A worker of an earlier generation is not returned to the pool.
cdef Worker* idle_workers = NULL
cdef idx worker_count = 0, pool_generation = 0, fork_generation = 0


cdef void wait_for(PyThread_type_lock semaphore) noexcept nogil:
    cdef int attempt
    for attempt in range(1, SPIN_COUNT):
        if PyThread_acquire_lock(semaphore, NOWAIT_LOCK):
            return
        if attempt % 32 == 0:
            yield_core()  # in case another thread is runnable on this core
    PyThread_acquire_lock(semaphore, WAIT_LOCK)


cdef void run_worker_loop(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    worker.native_id = PyThread_get_thread_native_id()
    while True:
        wait_for(worker.posted)
        if not worker.task:
            break
        (<Task>worker.task).run()
        PyThread_release_lock(worker.done)
    PyThread_release_lock(worker.done)


cdef void free_worker(Worker* worker) noexcept:
    if worker.posted:
        PyThread_free_lock(worker.posted)
    if worker.done:
        PyThread_free_lock(worker.done)
    free(worker)


cdef Worker* start_worker() noexcept:
    """A new worker, or NULL if the system has no memory or thread for it."""
    global worker_count
    cdef Worker* worker = <Worker*>malloc(sizeof(Worker))
    if not worker:
        return NULL
    worker.posted, worker.done = PyThread_allocate_lock(), PyThread_allocate_lock()
    worker.generation = pool_generation
    if worker.posted and worker.done:
        PyThread_acquire_lock(worker.posted, WAIT_LOCK)
        PyThread_acquire_lock(worker.done, WAIT_LOCK)
        if <long>PyThread_start_new_thread(run_worker_loop, worker) != -1:
            worker_count += 1
            return worker
    free_worker(worker)
    return NULL


cdef void stop_worker(Worker* worker) noexcept:
    """End an idle worker's thread, and wait for its exit."""
    worker.task = NULL
    PyThread_release_lock(worker.posted)
    wait_for(worker.done)
    wait_for_thread_exit(worker.native_id)
    free_worker(worker)


cpdef void stop_workers() noexcept:
    """Stop the idle workers now, and the busy ones on their release. Later calls start new ones."""
    global idle_workers, worker_count, pool_generation
    cdef Worker* worker
    while idle_workers:
        worker, idle_workers = idle_workers, idle_workers.next
        stop_worker(worker)
    worker_count = 0
    pool_generation += 1


def reset_workers():
    """Empty the pool in a forked child, which has none of its parent's threads."""
    global idle_workers, fork_generation
    idle_workers = NULL
    stop_workers()
    fork_generation = pool_generation


cdef Worker* acquire_workers(idx count) noexcept:
    """A linked list of up to `count` workers: fewer, or NULL, if other callers hold the rest."""
    global idle_workers
    cdef Worker* workers = NULL
    cdef Worker* worker
    cdef idx i
    for i in range(count):
        if worker := idle_workers:
            idle_workers = worker.next
        elif worker_count >= count or not (worker := start_worker()):
            break
        worker.next, workers = workers, worker
    return workers


cdef void release_workers(Worker* workers) noexcept:
    """Return the list from `acquire_workers` to the pool, in its previous order."""
    global idle_workers
    cdef Worker* worker
    while workers:
        worker, workers = workers, workers.next
        if worker.generation == pool_generation:
            worker.next, idle_workers = idle_workers, worker
        elif worker.generation >= fork_generation:  # otherwise its thread is the parent's
            stop_worker(worker)


cdef void run_on_workers(Worker* workers, void** tasks, idx count) noexcept nogil:
    """Run `count` borrowed Task pointers, and return when all are done. Each worker gets one of
    the last tasks; the caller runs the others, and any whose worker has not woken."""
    cdef Worker* unused = workers
    cdef idx i
    while count > 1 and unused:
        count -= 1
        unused.task = tasks[count]
        PyThread_release_lock(unused.posted)
        unused = unused.next
    for i in range(count):
        (<Task>tasks[i]).run()
    while workers != unused:
        if PyThread_acquire_lock(workers.posted, NOWAIT_LOCK):
            (<Task>workers.task).run()
        else:
            wait_for(workers.done)
        workers = workers.next


cdef int run_tasks(list tasks) except -1:
    cdef idx i, count = len(tasks)
    cdef void** pointers = <void**>malloc((count + 1) * sizeof(void*))
    if not pointers:
        raise MemoryError
    for i in range(count):
        pointers[i] = <void*>tasks[i]
    cdef Worker* workers = acquire_workers(count - 1)
    with nogil:
        run_on_workers(workers, pointers, count)
    release_workers(workers)
    free(pointers)
    return 0
