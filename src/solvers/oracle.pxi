# What the solver may ask of the data: values, gradients, Hessians and dual corrections.
# Uses: losses/{examples,evaluate,hessian,dual,sampling}, threading/workers, costs.

cdef struct HessianSpec:  # determines a Hessian approximation, and so the dual corrections that go with it
    const double* theta
    double fraction  # of the rows to sample; 1 for all
    const double* scales  # of the squared columns in a row's norm; NULL to sample by curvature alone
    uint64_t seed
    double damping
    bint is_root


@cython.no_gc
cdef class Oracle:
    cdef idx n_rows, n_columns, size
    cdef double pass_cost, hessian_row_cost
    cdef double sample_size  # the rows in a first Hessian
    cdef bint has_sparse_columns
    cdef bint needs_fresh_hessian  # its dual corrections use the curvature at `theta`, whatever the HessianSpec

    cdef int open(self) except -1:
        """Acquire threads for a run of calls without the GIL."""
        return 0

    cdef int close(self) except -1:
        return 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        """Write the loss's gradient and the Totals."""
        return 0

    cdef int compute_column_curvatures(self, const double* theta, double* out) except -1 nogil:
        """Write the Hessian's diagonal, summed over the classes."""
        return 0

    cdef int compute_hessian(self, const HessianSpec* spec, double* out) except -1 nogil:
        return 0

    cdef double get_mean_inflation(self, const HessianSpec* spec) noexcept nogil:
        """About the ratio of a dual correction's chi-squared to Newton's decrement."""
        return 1 / spec.fraction

    cdef int begin_corrections(self, const double* theta) except -1 nogil:
        return 0

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        """Write a CorrectionTask's result."""
        return 0


cdef void write_column_curvatures(const double* sums, idx n_columns, idx size, double* out) noexcept nogil:
    cdef idx j
    for j in range(n_columns):
        out[j] = sums[size + <idx>N_TOTALS + 2 * j + 1]
    out[n_columns] = sums[size + <idx>CURVATURE]


@cython.final
@cython.no_gc
cdef class CallbackOracle(Oracle):
    """Calls the methods of a Python data set, such as one in partitions."""

    cdef object data, evaluate_function

    def __init__(self, data, evaluate_function):
        self.data, self.evaluate_function = data, evaluate_function
        self.n_rows, self.n_columns, self.size = data.n_rows, data.n_columns, data.n_parameters
        self.pass_cost, self.hessian_row_cost = data.pass_cost, data.estimate_hessian_row_cost(data.n_columns)
        # Any Hessian of partitions costs a round of tasks, so a small sample saves nothing.
        self.sample_size = max(2 * self.pass_cost / self.hessian_row_cost, 12 * self.n_columns)
        self.sample_size = getattr(data, "resident_row_count", self.sample_size)  # these rows cost no pass
        self.has_sparse_columns = data.entries_per_row > 0

    cdef copy_array(self, const double* values, idx count):
        return view_doubles(values, count).copy() if values else None

    cdef tuple pack_spec(self, const HessianSpec* spec):
        scales = self.copy_array(spec.scales, self.n_columns + 1)
        return self.copy_array(spec.theta, self.size), spec.fraction, scales, spec.seed, spec.damping, spec.is_root

    cdef int copy_result(self, result, idx count, double* out) except -1:
        memcpy(out, get_input(result, count), count * 8)
        return 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        with gil:
            return self.copy_result(self.evaluate_function(self.copy_array(theta, self.size)).sums, self.size + <idx>N_TOTALS, out)

    cdef int compute_column_curvatures(self, const double* theta, double* out) except -1 nogil:
        with gil:
            sums = self.data.evaluate(self.copy_array(theta, self.size), moments=True).sums
            write_column_curvatures(get_input(sums, self.size + 2 * self.n_columns), self.n_columns, self.size, out)
        return 0

    cdef int compute_hessian(self, const HessianSpec* spec, double* out) except -1 nogil:
        with gil:
            return self.copy_result(self.data.approximate_hessian(self.pack_spec(spec)), self.size * self.size, out)

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        with gil:
            arguments = self.copy_array(theta, self.size), self.copy_array(direction, self.size), has_magnitudes
            sums = self.data.correct_dual(*arguments, self.pack_spec(spec))
            return self.copy_result(sums, len(sums), out)


@cython.final
@cython.no_gc
cdef class TaskPool:
    """One RowTask for each thread, prepared once and run many times without the GIL."""

    cdef list tasks
    cdef Arena arena
    cdef void** pointers
    cdef idx count
    cdef double overhead

    def __init__(self, task_class, tuple arguments, idx n_rows, double cost, double overhead, idx max_threads):
        cdef idx i
        self.overhead, self.count, self.arena = overhead, max_threads, Arena.__new__(Arena)
        self.count = self.count_threads(n_rows, cost)
        self.tasks = [task_class(0, round_up(n_rows // self.count + 1, 8), *arguments) for i in range(self.count)]
        self.pointers = <void**>self.arena.allocate(self.count)
        for i in range(self.count):
            self.pointers[i] = <void*>self.tasks[i]

    cdef inline idx count_threads(self, idx n_rows, double cost) noexcept nogil:
        return max(1, min(<idx>(sqrt(cost / (HANDOVER_COST + self.overhead)) + 0.5), n_rows // 8, self.count))

    cdef int run(self, Worker* workers, const double* theta, Sample sample, double cost, double* out) except -1 nogil:
        cdef idx first, i, threads = self.count_threads(sample.count, cost)
        cdef idx n_ranges = threads * (1 + <idx>(cost / threads / (MAX_TASK_COST + 4 * self.overhead)))
        cdef const int64_t* starts = NULL if sample.rows else (<RowTask>self.pointers[0]).examples.matrix.sparse.starts
        for first from 0 <= first < n_ranges by threads:
            for i in range(threads):
                (<RowTask>self.pointers[i]).theta, (<RowTask>self.pointers[i]).sample = theta, sample
                (<RowTask>self.pointers[i]).start = get_range_start(first + i, n_ranges, sample.count, starts)
                (<RowTask>self.pointers[i]).stop = get_range_start(first + i + 1, n_ranges, sample.count, starts)
            run_on_workers(workers, self.pointers, threads)
            for i in range(threads):
                if first + i:
                    (<RowTask>self.pointers[i]).merge_into(out)
                else:
                    memcpy(out, (<RowTask>self.pointers[0]).out, (<RowTask>self.pointers[0]).length * 8)
            if n_ranges > threads:
                check_signals_after(MAX_TASK_COST)
        return 0


@cython.final
@cython.no_gc
cdef class LocalOracle(Oracle):
    """For rows in this process. It caches the last evaluation, the rows' norms and the last sample."""

    cdef Examples examples
    cdef Arena arena
    cdef Worker* workers
    cdef idx max_threads
    cdef double work  # since the last check for Ctrl-C
    cdef TaskPool evaluation_pool, hessian_pool, root_pool, correction_pool
    cdef bint corrects_samples  # whether `correction_pool` takes a list of rows
    cdef RowSampler sampler
    cdef double* evaluated_theta
    cdef double* sums
    cdef bint has_sums
    cdef double* norm_scales
    cdef HessianSpec sample_spec
    cdef Sample sample, all_rows
    cdef double mean_inflation
    cdef double* row_changes
    cdef double* corrected_theta
    cdef readonly object dual_record  # of the last dual point, if it is recorded: theta, and W (q - p) as [row, output]
    cdef object row_curvatures
    cdef readonly idx pass_count
    cdef readonly double hessian_rows

    def __init__(self, Examples examples, bint records_dual=False):
        cdef Matrix matrix = examples.matrix
        cdef idx size = examples.n_parameters
        self.examples, self.arena = examples, Arena.__new__(Arena)
        self.n_rows, self.n_columns, self.size = matrix.n_rows, matrix.n_columns, size
        self.pass_cost = matrix.get_pass_cost(examples.n_outputs)
        self.has_sparse_columns = matrix.has_entries()
        self.hessian_row_cost = matrix.get_hessian_cost(1, matrix.n_columns, examples.n_outputs)
        self.hessian_row_cost += GATHER_COST * matrix.dense.n_columns * (matrix.dense.column_stride != 1)
        self.sample_size = get_hessian_sample_size(self.n_rows, self.n_columns, examples.n_outputs, self.pass_cost, self.hessian_row_cost)
        self.all_rows = Sample(NULL, NULL, self.n_rows)
        self.evaluated_theta = self.arena.allocate_zeros(3 * size + <idx>N_TOTALS + self.n_columns + 1)
        self.sample_spec.theta, self.sums = self.evaluated_theta + size, self.evaluated_theta + 2 * size
        self.norm_scales = self.sums + size + <idx>N_TOTALS
        self.max_threads = 1
        if self.n_rows * self.hessian_row_cost > 2 * HANDOVER_COST:
            self.max_threads = get_thread_count(examples.n_jobs)
        if records_dual:
            self.dual_record = zeros(size), zeros(self.n_rows * examples.n_outputs)
            self.corrected_theta, self.row_changes = get_output(self.dual_record[0], 0), get_output(self.dual_record[1], 0)

    cdef int open(self) except -1:
        self.workers = acquire_workers(self.max_threads - 1) if self.max_threads > 1 else NULL
        return 0

    cdef int close(self) except -1:
        release_workers(self.workers)
        self.workers = NULL
        return 0

    cdef TaskPool create_pool(self, task_class, tuple arguments, double row_cost, double overhead):
        return TaskPool(task_class, (self.examples, *arguments), self.n_rows, self.n_rows * row_cost, overhead, self.max_threads)

    cdef int run_pool(self, TaskPool pool, const double* theta, Sample sample, double row_cost, double* out) except -1 nogil:
        self.work = check_signals_after(self.work + sample.count * row_cost)
        return pool.run(self.workers, theta, sample, sample.count * row_cost, out)

    cdef int prepare_evaluation(self) except -1:
        cdef EvaluationTask task
        self.evaluation_pool = self.create_pool(EvaluationTask, (None, True, False), self.pass_cost / self.n_rows, self.size)
        if self.n_rows > MIN_SAMPLED_ROWS:
            self.sampler = RowSampler(self.n_rows)
            for task in self.evaluation_pool.tasks:
                task.quantized_curvatures = self.sampler.curvatures
        return 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        if not (self.has_sums and memcmp(theta, self.evaluated_theta, self.size * 8) == 0):
            if self.evaluation_pool is None:
                with gil:
                    self.prepare_evaluation()
            self.has_sums, self.pass_count = False, self.pass_count + 1
            memcpy(self.evaluated_theta, theta, self.size * 8)
            self.run_pool(self.evaluation_pool, theta, self.all_rows, self.pass_cost / self.n_rows, self.sums)
            self.has_sums = True
        if out:
            memcpy(out, self.sums, (self.size + <idx>N_TOTALS) * 8)
        return 0

    cdef int compute_column_curvatures(self, const double* theta, double* out) except -1 nogil:
        with gil:
            pool = self.create_pool(EvaluationTask, (None, False, True), self.pass_cost / self.n_rows, self.size)
            sums = empty(self.size + <idx>N_TOTALS + 2 * self.n_columns)
            self.run_pool(pool, theta, self.all_rows, self.pass_cost / self.n_rows, get_output(sums, 0))
            write_column_curvatures(get_input(sums, 0), self.n_columns, self.size, out)
        return 0

    cdef int select_sample(self, const HessianSpec* spec) except -1 nogil:
        cdef idx i, scale_bytes = (self.n_columns + 1) * 8
        cdef double total = 0, weighted = 0, curvature
        if spec.fraction >= 1 or self.n_rows <= MIN_SAMPLED_ROWS:
            self.sample, self.sample_spec.fraction, self.mean_inflation = self.all_rows, 1, 1
            return 0
        if (spec.fraction == self.sample_spec.fraction and spec.seed == self.sample_spec.seed
                and memcmp(spec.theta, self.sample_spec.theta, self.size * 8) == 0):
            return 0
        self.evaluate(spec.theta, NULL)
        self.sampler.has_norms = spec.scales != NULL
        if spec.scales and memcmp(spec.scales, self.norm_scales, scale_bytes):
            with gil:
                self.close()
                self.sampler.compute_norms(self.examples.matrix, view_doubles(spec.scales, self.n_columns + 1), self.examples.n_jobs)
                self.open()
            memcpy(self.norm_scales, spec.scales, scale_bytes)
        self.sample = self.sampler.draw(spec.fraction, spec.seed)
        self.sample_spec.fraction, self.sample_spec.seed = spec.fraction, spec.seed
        memcpy(<double*>self.sample_spec.theta, spec.theta, self.size * 8)
        for i from 0 <= i < self.sample.count by 1 + self.sample.count // 256:
            curvature = self.sample.inflation[i] * dequantize(self.sampler.curvatures[self.sample.rows[i]])
            total, weighted = total + curvature, weighted + curvature * self.sample.inflation[i]
        self.mean_inflation = weighted / total if total > 0 else 1
        return 0

    cdef int compute_hessian(self, const HessianSpec* spec, double* out) except -1 nogil:
        cdef double row_cost = get_root_row_cost(self.size, self.examples.n_outputs) if spec.is_root else self.hessian_row_cost
        cdef idx i
        if (self.root_pool is None if spec.is_root else self.hessian_pool is None):
            with gil:
                if spec.is_root:
                    self.root_pool = self.create_pool(HessianRootTask, (), row_cost, 4 * get_factor_cost(self.size))
                else:
                    self.hessian_pool = self.create_pool(HessianTask, (None, False, None, None, None), row_cost, get_matrix_cost(self.size))
        cdef void* pool = <void*>self.root_pool if spec.is_root else <void*>self.hessian_pool
        self.select_sample(spec)
        self.hessian_rows += self.sample.count
        for i in range((<TaskPool>pool).count):
            (<SecondOrderTask>(<TaskPool>pool).pointers[i]).damping = spec.damping
        return self.run_pool(<TaskPool>pool, spec.theta, self.sample, row_cost, out)

    cdef double get_mean_inflation(self, const HessianSpec* spec) noexcept nogil:
        return self.mean_inflation

    cdef int begin_corrections(self, const double* theta) except -1 nogil:
        if self.row_changes:
            memset(self.row_changes, 0, self.n_rows * self.examples.n_outputs * 8)
            memcpy(self.corrected_theta, theta, self.size * 8)
        return 0

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        cdef double row_cost = 2 * self.pass_cost / self.n_rows
        cdef const double* hessian_theta = spec.theta if memcmp(spec.theta, theta, self.size * 8) else NULL
        cdef void* task
        cdef idx i
        self.select_sample(spec)
        if self.correction_pool is None or self.corrects_samples != (self.sample.rows != NULL):
            with gil:
                self.corrects_samples = self.sample.rows != NULL
                self.correction_pool = self.create_pool(CorrectionTask, (self.corrects_samples,), row_cost, self.size)
        for i in range(self.correction_pool.count):
            task = self.correction_pool.pointers[i]
            (<CorrectionTask>task).hessian_theta, (<CorrectionTask>task).direction = hessian_theta, direction
            (<CorrectionTask>task).has_magnitudes, (<CorrectionTask>task).row_changes = has_magnitudes, self.row_changes
        return self.run_pool(self.correction_pool, theta, self.sample, row_cost, out)

    # The same operations for Python, with a HessianSpec as a tuple. They free their workspace, since a
    # partitioned data set has an oracle for each partition.

    cdef HessianSpec unpack_spec(self, tuple spec) except *:
        return HessianSpec(get_input(spec[0], self.size), spec[1], get_input(spec[2], self.n_columns + 1), spec[3], spec[4], spec[5])

    def get_row_curvatures(self, theta):
        """Each row's weighted curvature. After the first call, every evaluation records it for later ones."""
        cdef const double* x = get_input(theta, self.size)
        cdef EvaluationTask task
        if self.row_curvatures is None:
            if self.evaluation_pool is None:
                self.prepare_evaluation()
            self.row_curvatures, self.has_sums = empty(self.n_rows), False
            for task in self.evaluation_pool.tasks:
                task.row_curvatures = get_output(self.row_curvatures, 0)
        self.open()
        try:
            with nogil:
                self.evaluate(x, NULL)
        finally:
            self.close()
        return self.row_curvatures

    def begin_dual_point(self, theta):
        self.begin_corrections(get_input(theta, self.size))

    def approximate_hessian(self, tuple spec):
        hessian = empty_matrix(self.size)
        cdef HessianSpec unpacked = self.unpack_spec(spec)
        cdef double* out = get_output(hessian, 0)
        self.open()
        try:
            with nogil:
                self.compute_hessian(&unpacked, out)
        finally:
            self.close()
            self.hessian_pool = self.root_pool = None
        return hessian

    def compute_correction(self, theta, direction, bint has_magnitudes, tuple spec):
        sums = empty((1 + has_magnitudes) * (self.size + <idx>N_TOTALS))
        cdef HessianSpec unpacked = self.unpack_spec(spec)
        cdef const double* x = get_input(theta, self.size)
        cdef const double* step = get_input(direction, self.size)
        cdef double* out = get_output(sums, 0)
        self.open()
        try:
            with nogil:
                self.correct_dual(&unpacked, x, step, has_magnitudes, out)
        finally:
            self.close()
            self.correction_pool = None
        return sums
