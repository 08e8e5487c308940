# The oracles of a batch: on one thread, for a range of rows, and with exact Hessians.
# Uses: solvers/oracle, losses/{losses,evaluate,hessian,dual}.

cdef enum:
    TILE_ROWS = 256
    MAX_TILED_SIZE = 32  # parameters; with more, the general Gram kernel is as fast
    MAX_TILED_CELLS = 4_000_000


@cython.no_gc
cdef class RangeOracle(Oracle):
    cdef Examples examples
    cdef Arena arena
    cdef idx start, stop
    cdef double* last_gradient  # of the loss, at the point of `last_hessian`
    cdef double* last_hessian
    cdef double last_damping

    cdef int prepare(self, Examples examples, idx max_rows) except -1:
        cdef Matrix matrix = examples.matrix
        self.examples, self.arena, self.start = examples, Arena.__new__(Arena), -1
        self.n_rows, self.n_columns, self.size, self.sample_size = max_rows, matrix.n_columns, examples.n_parameters, INFINITY
        self.pass_cost = max_rows * matrix.get_pass_cost(examples.n_outputs) / matrix.n_rows
        self.hessian_row_cost = matrix.get_hessian_cost(1, matrix.n_columns, examples.n_outputs)
        return 0

    cdef void load_problem(self, bint has_new_rows) noexcept nogil:
        """Call after a change of the range, the center, the labels or the weights."""

    cdef int update_hessian(self, const double* theta, double damping) except -1 nogil:
        """Set `last_gradient` and `last_hessian`."""
        return 0

    cdef int compute_hessian(self, const HessianSpec* spec, double* out) except -1 nogil:
        if spec.is_root:  # such an ill-conditioned problem is left to the general solver
            raise_not_finite()
        self.update_hessian(spec.theta, spec.damping)
        self.last_damping = spec.damping
        memcpy(out, self.last_hessian, self.size * self.size * 8)
        return 0


@cython.final
@cython.no_gc
cdef class TaskOracle(RangeOracle):
    """For any storage and loss."""

    cdef EvaluationTask evaluation
    cdef HessianTask hessian
    cdef CorrectionTask correction

    def __init__(self, Examples examples, idx max_rows):
        self.prepare(examples, max_rows)
        self.evaluation = EvaluationTask(0, max_rows, examples, None, True, False)
        self.hessian = HessianTask(0, max_rows, examples, None, True, None, None, None)
        self.correction = CorrectionTask(0, max_rows, examples, False)
        self.last_gradient, self.last_hessian = self.hessian.out, self.hessian.out + self.hessian.hessian_start

    cdef int run_task(self, RowTask task, const double* theta, double* out) except -1 nogil:
        task.theta, task.start, task.stop = theta, self.start, self.stop
        task.run()
        if out:
            memcpy(out, task.out, task.length * 8)
        return 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        return self.run_task(self.evaluation, theta, out)

    cdef int update_hessian(self, const double* theta, double damping) except -1 nogil:
        self.hessian.damping = damping
        return self.run_task(self.hessian, theta, NULL)

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        self.correction.hessian_theta = spec.theta if memcmp(spec.theta, theta, self.size * 8) else NULL
        self.correction.direction, self.correction.has_magnitudes = direction, has_magnitudes
        return self.run_task(self.correction, theta, out)


cdef inline void add_tile_scores(const double* tile, idx height, idx size, const double* theta, double* z, idx n) noexcept nogil:
    cdef vec sums[4]
    cdef idx i, j, v
    for i from 0 <= i < n by 4 * LANES:
        for v in range(4):
            sums[v] = vload(z + i + v * LANES)
        for j in range(size):
            for v in range(4):
                sums[v] += theta[j] * vload(tile + j * height + i + v * LANES)
        for v in range(4):
            vstore(z + i + v * LANES, sums[v])


cdef inline void add_tile_products(
    const double* tile, idx height, idx size, const double* first, const double* second, bint takes_magnitudes, idx n, double* out, double* second_out
) noexcept nogil:
    """out += tile' first. Any second_out += tile' second, or |tile|' second. Columns are taken by fours."""
    cdef vec sums[4]
    cdef vec others[4]
    cdef vec x
    cdef idx i, j, c
    for j in range(0, size, 4):
        for c in range(4):
            sums[c] = others[c] = vsplat(0)
        for i from 0 <= i < n by LANES:
            for c in range(4):
                x = vload(tile + (j + c) * height + i)
                sums[c] += x * vload(first + i)
                if second_out:
                    others[c] += (vabs(x) if takes_magnitudes else x) * vload(second + i)
        vadd_sums(out + j, sums[0], sums[1], sums[2], sums[3])
        if second_out:
            vadd_sums(second_out + j, others[0], others[1], others[2], others[3])


@cython.final
@cython.no_gc
cdef class TileOracle(RangeOracle):
    """For two classes and a few dense columns, where a general pass is mostly overhead.

    It packs the centered rows of positive weight as column-major tiles, with the intercept's column last.
    It keeps the last evaluation's residuals and curvatures, so a Hessian or a dual correction needs no exponential.
    """

    cdef idx height, width  # of a tile, with its padding
    cdef idx count
    cdef int64_t* rows
    cdef double* tiles
    cdef double* residuals
    cdef double* curvatures
    cdef double* hessian_curvatures
    cdef double* evaluated_theta
    cdef double* sums
    cdef double* products  # [width, width]
    cdef double* labels
    cdef double* weights
    cdef double* offsets
    cdef double* scratch  # three columns of a tile
    cdef double* accumulator
    cdef bint has_sums

    def __init__(self, Examples examples, idx max_rows):
        self.prepare(examples, max_rows)
        self.height, self.width = min(<idx>TILE_ROWS, round_up(max_rows, 4 * LANES)) + 8, round_up(self.size, 4)
        cdef idx tile_count = (max_rows + TILE_ROWS - 1) // TILE_ROWS, length = tile_count * (self.height - 8), width = self.width
        self.tiles = self.arena.allocate_zeros(tile_count * self.height * width)
        self.residuals = self.arena.allocate_zeros(7 * length + 3 * self.height + 4 * LANES)
        self.curvatures, self.hessian_curvatures, self.labels = self.residuals + length, self.residuals + 2 * length, self.residuals + 3 * length
        self.weights, self.offsets, self.rows = self.labels + length, self.labels + 2 * length, <int64_t*>(self.labels + 3 * length)
        self.scratch, self.accumulator = self.labels + 4 * length, self.labels + 4 * length + 3 * self.height
        self.products = self.arena.allocate_zeros(width * (2 * width + 3) + <idx>N_TOTALS)
        self.last_hessian, self.last_gradient = self.products + width * width, self.products + 2 * width * width
        self.evaluated_theta, self.sums = self.last_gradient + width, self.last_gradient + 2 * width

    cdef inline double* get_tile(self, idx first_row) noexcept nogil:
        return self.tiles + first_row // TILE_ROWS * self.height * self.width

    cdef void load_problem(self, bint has_new_rows) noexcept nogil:
        cdef const double* weight = self.examples.weight
        cdef int64_t* rows = self.rows
        cdef Block block
        cdef idx i, count = 0
        for i in range(self.start, self.stop):
            rows[count] = i
            count += not weight or weight[i] != 0
        if has_new_rows or count != self.count or count != self.stop - self.start:
            self.count = count
            self.pack_tiles()
        self.has_sums, block.n, block.start, block.gap, block.rows = False, count, -1, 0, rows
        if self.examples.label_size == 1:
            gather_rows(<const uint8_t*>self.examples.y, &block, self.labels)
        else:
            gather_rows(<const double*>self.examples.y, &block, self.labels)
        if weight:
            gather_rows(weight, &block, self.weights)
            memset(self.weights + count, 0, (round_up(count, 8) - count) * 8)
        if self.examples.offset:
            gather_rows(self.examples.offset, &block, self.offsets)

    cdef void pack_tiles(self) noexcept nogil:
        cdef const Dense* dense = &self.examples.matrix.dense
        cdef double* column
        cdef idx first, i, j, n
        for first from 0 <= first < self.count by TILE_ROWS:
            n = min(<idx>TILE_ROWS, self.count - first)
            for j in range(self.size):
                column = self.get_tile(first) + j * self.height
                if j == self.n_columns:
                    for i in range(n):
                        column[i] = self.examples.matrix.unit
                elif dense.is_float32:
                    copy_centered(<const float*>dense.values + j * dense.column_stride, dense.row_stride, self.rows + first, dense.center[j], n, column)
                else:
                    copy_centered(<const double*>dense.values + j * dense.column_stride, dense.row_stride, self.rows + first, dense.center[j], n, column)
                for i in range(n, round_up(n, 4 * LANES)):
                    column[i] = 0

    cdef int evaluate(self, const double* theta, double* out) except -1 nogil:
        if not (self.has_sums and memcmp(theta, self.evaluated_theta, self.size * 8) == 0):
            self.run_pass(theta)
        if out:
            memcpy(out, self.sums, (self.size + <idx>N_TOTALS) * 8)
        return 0

    cdef void run_pass(self, const double* theta) noexcept nogil:
        cdef Block block
        cdef double loss = 0
        cdef idx first, n = self.count
        memcpy(self.evaluated_theta, theta, self.size * 8)
        memset(self.sums, 0, (self.width + <idx>N_TOTALS) * 8)
        block.z, block.accumulator, block.weighted, self.has_sums = self.scratch, self.accumulator, self.examples.weight != NULL, True
        reset_accumulator(&block)
        for first from 0 <= first < n by TILE_ROWS:
            block.n, block.y, block.weight = min(<idx>TILE_ROWS, n - first), self.labels + first, self.weights + first
            block.residual, block.curvature = self.residuals + first, self.curvatures + first
            memcpy(block.z, self.offsets + first, round_up(block.n, 4 * LANES) * 8)
            add_tile_scores(self.get_tile(first), self.height, self.size, theta, block.z, block.n)
            apply_logistic_loss(&block)
            add_tile_products(self.get_tile(first), self.height, self.size, block.residual, NULL, False, block.n, self.sums, NULL)
            if (first + TILE_ROWS) % ACCUMULATOR_ROWS == 0 or first + TILE_ROWS >= n:
                loss += flush_loss(&block)
        self.sums[self.size + <idx>LOSS] = loss

    cdef int update_hessian(self, const double* theta, double damping) except -1 nogil:
        cdef idx first, i, j, n, height = self.height, width = self.width, size = self.size, count = self.count
        cdef const double* tile
        cdef double* factors
        self.evaluate(theta, NULL)
        memcpy(self.last_gradient, self.sums, size * 8)
        memset(self.products, 0, width * width * 8)
        for first from 0 <= first < count by TILE_ROWS:
            tile, n, factors = self.get_tile(first), min(<idx>TILE_ROWS, count - first), self.hessian_curvatures + first
            for i from 0 <= i < n by LANES:
                vstore(factors + i, vload(self.curvatures + first + i) + damping * vabs(vload(self.residuals + first + i)))
            for j in range(0, size, 2):  # two rows of the lower triangle
                for i from 0 <= i < n by LANES:
                    vstore(self.scratch + i, vload(factors + i) * vload(tile + j * height + i))
                    vstore(self.scratch + height + i, vload(factors + i) * vload(tile + (j + 1) * height + i))
                add_tile_products(tile, height, j + 2, self.scratch, self.scratch + height, False, n, self.products + j * width, self.products + (j + 1) * width)
        for j in range(size):
            for i in range(j + 1):
                self.last_hessian[j * size + i] = self.last_hessian[i * size + j] = self.products[j * width + i]
        return 0

    cdef int correct_dual(
        self, const HessianSpec* spec, const double* theta, const double* direction, bint has_magnitudes, double* out
    ) except -1 nogil:
        """As CorrectionTask, for the last Hessian. The largest |q - p| / (p (1 - p)) bounds the shrinkage."""
        cdef idx first, i, n, size = self.size, count = self.count
        cdef double* changes = self.scratch
        cdef double* magnitudes = self.scratch + self.height
        cdef vec zero = vsplat(0), chi_squared = zero, largest = zero, change, ratio
        cdef double shrinkage = 0
        self.evaluate(theta, NULL)
        memset(self.products, 0, 2 * self.width * 8)
        for first from 0 <= first < count by TILE_ROWS:
            n = min(<idx>TILE_ROWS, count - first)
            memset(changes, 0, self.height * 8)
            add_tile_scores(self.get_tile(first), self.height, size, direction, changes, n)
            for i from 0 <= i < n by LANES:
                change = vload(self.hessian_curvatures + first + i) * vload(changes + i)
                ratio = vif_equal(change, zero, zero, change / vload(self.curvatures + first + i))
                chi_squared, largest = chi_squared + change * ratio, vat_least(largest, vabs(ratio))
                vstore(changes + i, change)
                vstore(magnitudes + i, vabs(vload(self.residuals + first + i)))
            add_tile_products(self.get_tile(first), self.height, size, changes, magnitudes, True, n, self.products, self.products + self.width)
        memset(out, 0, (1 + has_magnitudes) * (size + <idx>N_TOTALS) * 8)
        memcpy(out, self.products, size * 8)
        memcpy(out + size + <idx>N_TOTALS, self.products + self.width, has_magnitudes * size * 8)
        vstore(changes, largest)
        for i in range(LANES):
            shrinkage = max(shrinkage, changes[i])
        out[size + <idx>CHI_SQUARED], out[size + <idx>SHRINKAGE] = vsum(chi_squared), shrinkage**4
        return 0


cdef inline void copy_centered(const real* values, idx stride, const int64_t* rows, double center, idx n, double* out) noexcept nogil:
    cdef idx i
    for i in range(n):
        out[i] = values[rows[i] * stride] - center


cdef RangeOracle create_range_oracle(Examples examples, idx max_rows):
    cdef idx size = examples.n_parameters
    cdef bint is_dense = examples.matrix.dense.n_columns == examples.matrix.n_columns and not examples.matrix.sparse.starts
    if examples.n_outputs == 1 and is_dense and size <= MAX_TILED_SIZE and size * max_rows <= MAX_TILED_CELLS:
        return TileOracle(examples, max_rows)
    return TaskOracle(examples, max_rows)


def gather_dense_rows(Matrix matrix, rows, out):
    """Copy `rows` of a row-major matrix. NumPy's indexing waits for memory at each one."""
    cdef idx i, line, count = len(rows), row_bytes = matrix.get_row_bytes(), itemsize = 4 if matrix.dense.is_float32 else 8
    cdef const int64_t* indices = <const int64_t*>get_address(rows, 8, count)
    cdef char* target = <char*>get_address(out, itemsize, count * matrix.dense.n_columns, True)
    cdef const char* source = <const char*>matrix.dense.values
    cdef idx stride = matrix.dense.row_stride * itemsize
    with nogil:
        for i in range(count):
            for line in range(0, min(row_bytes, 256) + 63, 64):
                prefetch(source, indices[min(i + 24, count - 1)] * stride + line)
            memcpy(target + i * row_bytes, source + indices[i] * stride, row_bytes)
