# L-BFGS's history: recent steps, and the changes of the gradient along them.
# Uses: matrix/dense, threading/workers.
#
# With many coefficients this costs as much as a pass. Steps and changes are each kept as the columns of
# a matrix, so a stage of the recursion is one product with a vector, by the dense kernels.

cdef enum:
    MAX_PAIRS = 120  # a multiple of 8, as the dense kernels need
    TILE = 1024  # entries that stay in cache through a stage

cdef double MIN_PAIR_CURVATURE = 1e-290  # division by a smaller curvature can overflow


cdef enum Stage:
    RECORD  # write the newest step and change; compute steps' @ gradient and steps' @ change
    PROJECT_GRADIENT  # compute steps' @ gradient
    REDUCE  # out = gradient + changes * weights
    PROJECT_STEP  # compute changes' @ out
    RESTORE  # out = theta - (scale * out + steps * weights); compute that step @ gradient


@cython.final
@cython.no_gc
cdef class LbfgsHistory:
    cdef idx size, capacity, count
    cdef idx order[MAX_PAIRS]  # the columns in use, oldest first
    cdef double curvatures[MAX_PAIRS][MAX_PAIRS]  # [i][j] is step i times change j
    cdef double slopes[MAX_PAIRS]  # each step times `projected`
    cdef double first_weights[MAX_PAIRS]  # the weights of the recursion's first loop
    cdef double weights[MAX_PAIRS]
    cdef double zero_center[MAX_PAIRS]
    cdef double overshoot  # the fraction of the last step beyond the minimum along it
    cdef Dense steps, changes
    cdef const double* projected
    cdef object storage, n_jobs
    # The inputs and outputs of the current stage.
    cdef const double* theta
    cdef const double* gradient
    cdef const double* old_theta
    cdef const double* old_gradient
    cdef double* out
    cdef double scale
    cdef idx newest, previous

    def __init__(self, idx capacity, idx size, n_jobs):
        cdef idx stride = round_up(size, 8) | 8  # an odd number of cache lines
        self.size, self.capacity, self.n_jobs = size, min(max(capacity, 2), <idx>MAX_PAIRS), n_jobs
        self.storage = empty(2 * self.capacity * stride + 8)
        cdef double* start = <double*>round_up(<idx>get_output(self.storage, 0), 64)
        self.steps = Dense(start, False, 0, 1, stride, &self.zero_center[0], False)
        self.changes = Dense(start + self.capacity * stride, False, 0, 1, stride, &self.zero_center[0], False)

    def __len__(self):
        return self.count

    cpdef clear(self):
        self.count = self.steps.n_columns = self.changes.n_columns = 0
        self.overshoot, self.projected = 0, NULL

    def get_latest(self):
        """The last change, and its curvature."""
        if not self.count:
            raise IndexError("the L-BFGS history is empty")
        cdef idx j = self.order[self.count - 1], offset = get_column(&self.changes, j) - get_input(self.storage, 0)
        return self.storage[offset : offset + self.size], self.curvatures[j][j]

    def add(self, old_theta, old_gradient, theta, gradient, bint conjugate=True):
        """With `conjugate`, the next step will be measured from the minimum along this one.

        That keeps the steps conjugate, as an exact line search would, without another pass.
        """
        cdef idx i, j = 0
        self.old_theta, self.old_gradient = get_input(old_theta, self.size), get_input(old_gradient, self.size)
        self.theta, self.gradient = get_input(theta, self.size), get_input(gradient, self.size)
        if self.count == self.capacity:
            self.count -= 1
            memmove(self.order, self.order + 1, self.count * sizeof(idx))
        while self.is_in_use(j):
            j += 1
        self.newest, self.previous = j, self.order[self.count - 1] if self.count else 0
        self.steps.n_columns = self.changes.n_columns = max(self.steps.n_columns, j + 1)
        sums = self.run(RECORD)
        cdef const double* products = get_input(sums, 2 * MAX_PAIRS)
        memcpy(self.slopes, products, sizeof(self.slopes))
        for i in range(self.steps.n_columns):
            self.curvatures[i][j] = products[MAX_PAIRS + i]
        self.overshoot, self.projected = 0, self.gradient
        if self.curvatures[j][j] > MIN_PAIR_CURVATURE:
            self.order[self.count], self.count = j, self.count + 1
            # Further from the step's end, the gradient cannot be interpolated.
            if conjugate and -1 < self.slopes[j] / self.curvatures[j][j] < 0.8:
                self.overshoot = self.slopes[j] / self.curvatures[j][j]
        elif not isfinite(self.curvatures[j][j]):
            self.clear()  # a zero weight times a non-finite column is NaN

    cdef bint is_in_use(self, idx column) noexcept:
        cdef idx i
        for i in range(self.count):
            if self.order[i] == column:
                return True
        return False

    def add_ridge(self, ridge_increase):
        """Update the gradient changes for an increase of each parameter's ridge weight by `ridge_increase`."""
        cdef const double* ridge = get_input(ridge_increase, self.size)
        cdef const double* step
        cdef double* change
        cdef idx i, j, a
        self.overshoot, self.projected = 0, NULL
        for a in range(self.count):
            j = self.order[a]
            step, change = get_column(&self.steps, j), get_column(&self.changes, j)
            for i in range(self.size):
                change[i] += ridge[i] * step[i]
            self.project(change)
            for i in range(self.steps.n_columns):
                self.curvatures[i][j] = self.slopes[i]
            if not MIN_PAIR_CURVATURE < self.curvatures[j][j] < INFINITY:
                return self.clear()

    cdef int project(self, const double* vector) except -1:
        self.gradient = vector
        sums = self.run(PROJECT_GRADIENT)
        memcpy(self.slopes, get_input(sums, MAX_PAIRS), sizeof(self.slopes))
        return 0

    def reduce(self, gradient):
        """The first loop of the two-loop recursion: return the vector to which the preconditioner applies."""
        cdef idx a, b, i
        cdef double inner_product
        self.gradient = get_input(gradient, self.size)
        memset(self.weights, 0, sizeof(self.weights))
        if not self.count:
            return gradient
        if self.gradient != self.projected:
            self.project(self.gradient)
            self.projected = self.gradient
        for a in range(self.count - 1, -1, -1):
            i = self.order[a]
            inner_product = self.slopes[i]
            for b in range(a + 1, self.count):
                inner_product -= self.curvatures[i][self.order[b]] * self.first_weights[self.order[b]]
            self.first_weights[i] = inner_product / self.curvatures[i][i]
            self.weights[i] = -self.first_weights[i]
        reduced = empty(self.size)
        self.out = get_output(reduced, self.size)
        self.run(REDUCE)
        return reduced

    def restore(self, step, double scale, theta, gradient):
        """The second loop, from the preconditioned `scale * step`: write the next theta to `step`; return the decrement."""
        cdef idx a, b, j
        cdef double inner_product
        self.out, self.scale = get_output(step, self.size), scale
        self.theta, self.gradient = get_input(theta, self.size), get_input(gradient, self.size)
        sums = self.run(PROJECT_STEP) if self.count else None
        cdef const double* products = get_input(sums, MAX_PAIRS)
        for a in range(self.count):
            j = self.order[a]
            inner_product = scale * products[j]
            for b in range(a):
                inner_product += self.curvatures[self.order[b]][j] * self.weights[self.order[b]]
            self.weights[j] = self.first_weights[j] - inner_product / self.curvatures[j][j]
        sums = self.run(RESTORE)
        return fabs(get_input(sums, 1)[0])

    cdef run(self, Stage stage):
        cdef double cost = 0.3 * self.size * (self.steps.n_columns + 3)
        return sum_tasks(LbfgsTask, (self, <int>stage), self.size, cost, 0, self.n_jobs)

    cdef void run_tile(self, Stage stage, idx start, idx n, double* sums) noexcept nogil:
        cdef double tile[TILE]  # the dense kernels read and write full vectors
        cdef const double* theta = self.theta + start
        cdef double* out = self.out + start
        cdef double scale = self.scale
        cdef idx i
        memset(tile + (n - 1) // 8 * 8, 0, 64)
        if stage == RECORD:
            self.record(&self.steps, start, n, theta, self.old_theta + start)
            self.record(&self.changes, start, n, self.gradient + start, self.old_gradient + start)
            memcpy(tile, get_column(&self.changes, self.newest) + start, n * 8)
            add_dense_sums(&self.steps, start, n, 0, tile, sums + MAX_PAIRS, NULL)
        if stage == RESTORE:
            for i in range(n):
                tile[i] = scale * out[i]
            add_dense_scores(&self.steps, start, n, 0, self.weights, tile)
            sums[0] += dot(tile, self.gradient + start, n)
            for i in range(n):
                out[i] = theta[i] - tile[i]
            return
        memcpy(tile, self.out + start if stage == PROJECT_STEP else <double*>self.gradient + start, n * 8)
        if stage == REDUCE:
            add_dense_scores(&self.changes, start, n, 0, self.weights, tile)
            memcpy(out, tile, n * 8)
        else:
            add_dense_sums(&self.changes if stage == PROJECT_STEP else &self.steps, start, n, 0, tile, sums, NULL)

    cdef void record(self, const Dense* matrix, idx start, idx n, const double* new, const double* old) noexcept nogil:
        cdef double* newest = get_column(matrix, self.newest) + start
        cdef const double* previous = get_column(matrix, self.previous) + start if self.overshoot else <double*>new
        cdef double overshoot = self.overshoot
        cdef idx i
        for i in range(n):
            newest[i] = (new[i] - old[i]) + overshoot * previous[i]


cdef inline double* get_column(const Dense* matrix, idx j) noexcept nogil:
    return <double*>matrix.values + j * matrix.column_stride


@cython.final
@cython.no_gc
cdef class LbfgsTask(Task):
    cdef LbfgsHistory history
    cdef Stage stage
    cdef idx start, stop
    cdef double* sums

    def __init__(self, idx start, idx stop, LbfgsHistory history, int stage):
        self.start, self.stop, self.history, self.stage = start, stop, history, <Stage>stage
        self.result = empty(2 * MAX_PAIRS)
        self.sums = get_output(self.result, 2 * MAX_PAIRS)

    cdef void run(self) noexcept nogil:
        cdef idx first
        memset(self.sums, 0, 2 * MAX_PAIRS * 8)
        for first from self.start <= first < self.stop by TILE:
            self.history.run_tile(self.stage, first, min(<idx>TILE, self.stop - first), self.sums)
