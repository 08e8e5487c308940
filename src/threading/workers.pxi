# Uses: memory, threading/{pool,thread_count}.
# Splits rows into ranges, runs a task on each, and sums the results in a fixed order.


cdef enum:  # costs are approximate nanoseconds on one core
    TASK_COST = 10_000  # of constructing and dispatching a compiled task
    CALL_COST = 80_000  # the same for a Python function, which waits for the GIL
    MAX_TASK_COST = 200_000_000  # bounds the latency of Ctrl-C
    ROW_ENTRIES = 16  # the fixed cost of a sparse row, in entries


@cython.final
@cython.no_gc
cdef class Call(Task):
    """A Python function. It runs in the caller's context, so that `np.errstate` and the thread
    limit are the same on every thread."""

    cdef object context, arguments, error

    def __init__(self, start, stop, function, tuple arguments):
        self.context, self.arguments = contextvars.copy_context(), (function, start, stop) + arguments

    cdef void run(self) noexcept nogil:
        with gil:
            try:
                self.result = self.context.run(*self.arguments)
            except BaseException as error:
                self.error = error


cdef idx get_range_start(idx index, idx count, idx n_rows, const int64_t* starts) noexcept nogil:
    """The first row of range `index` of `count`. Sparse row offsets `starts` balance the entries."""
    cdef idx low = 0, high = n_rows, row
    if index == count:
        return n_rows
    if not starts:
        return n_rows * index // count // 8 * 8
    while low < high:
        row = (low + high) // 2
        if starts[row] + ROW_ENTRIES * row < (starts[n_rows] + ROW_ENTRIES * n_rows) * index // count:
            low = row + 1
        else:
            high = row
    return low // 8 * 8


cdef accumulate_result(total, term, bint is_compiled):
    """A compiled task's arrays are contiguous doubles, which need none of NumPy's dispatch."""
    if not (is_compiled and PyArray_Check(total)):
        total += term
        return total
    cdef idx i, n = PyArray_SIZE(<PyArrayObject*>total)
    cdef double* sums = get_output(total, n)
    cdef const double* terms = get_input(term, n)
    for i in range(n):
        sums[i] += terms[i]
    return total


cdef sum_tasks(task_type, tuple arguments, idx n_rows, double cost, double overhead, n_jobs, const int64_t* starts=NULL):
    """The sum of the results of `task_type` over the rows. Each task costs the caller `overhead`."""
    # Minimises the elapsed time, cost / thread_count + overhead * thread_count.
    cdef idx thread_count = min(<idx>(sqrt(cost / (TASK_COST + overhead)) + 0.5), n_rows // 8), first, i
    thread_count = min(thread_count, get_thread_count(n_jobs)) if thread_count > 1 else 1
    cdef idx count = thread_count * (1 + <idx>(cost / thread_count / (MAX_TASK_COST + 4 * overhead)))
    cdef Task task
    if count == 1 and task_type is not Call:
        task = task_type(0, n_rows, *arguments)
        with nogil:
            task.run()
        return task.result
    total = None
    for first from 0 <= first < count by thread_count:
        tasks = [
            task_type(
                get_range_start(i, count, n_rows, starts), get_range_start(i + 1, count, n_rows, starts), *arguments
            )
            for i in range(first, first + thread_count)
        ]
        run_tasks(tasks)
        for task in tasks:
            if type(task) is Call and (<Call>task).error is not None:
                error, (<Call>task).error = (<Call>task).error, None
                raise error
            total = task.result if total is None else accumulate_result(total, task.result, task_type is not Call)
        PyErr_CheckSignals()
    return total


def sum_ranges(function, idx n_rows, double cost, n_jobs, *arguments, double overhead=0):
    """The sum of `function(start, stop, *arguments)` over ranges that begin at multiples of 8."""
    if cost < 2 * CALL_COST or n_rows < 16:
        return function(0, n_rows, *arguments)
    return sum_tasks(Call, (function, arguments), n_rows, cost, CALL_COST + overhead, n_jobs)
