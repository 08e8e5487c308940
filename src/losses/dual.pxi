# Moves the fitted probabilities p to a dual point q along a direction d, and measures the move.
# Uses: losses/{examples,losses}, matrix/block_iterator.
#
# With u = x . d, a row's weight * (q - p) is inflation * weight * Cov(p at hessian_theta) u, so the sum
# of x (q - p) over the rows is the sampled Hessian times d. That sum is computed here from the rows,
# so the duality gap does not depend on the accuracy of any Hessian or linear solve.

@cython.final
@cython.no_gc
cdef class CorrectionTask(RowTask):
    """The result is X' W (q - p), the Totals, and with `has_magnitudes` |X|' W |p - y|."""

    cdef const double* hessian_theta  # NULL if it equals `theta`
    cdef const double* direction
    cdef bint has_magnitudes
    cdef double* row_changes  # [row, output], to which W (q - p) is added; or NULL
    cdef Coefficients hessian_coefficients, direction_coefficients
    cdef double* current  # [row, class]: p
    cdef double* earlier  # [row, class]: p at hessian_theta
    cdef double* magnitude_histogram  # of the binned columns, or NULL
    cdef double chi_squared, shrinkage

    def __init__(self, idx start, idx stop, Examples examples, bint is_sampled):
        cdef idx n_outputs = examples.n_outputs, size = examples.n_parameters
        cdef bint packs = n_outputs > 1 or is_sampled
        cdef idx capacity = examples.matrix.get_block_rows(n_outputs, stop - start, False)
        self.prepare(start, stop, examples, None, min(capacity, 64) if packs else capacity, packs, 2 * (size + <idx>N_TOTALS))
        cdef BlockIterator iterator = self.iterator
        cdef idx block_size = iterator.capacity * max(iterator.block.width, 2)
        iterator.enable_gradient()
        iterator.allocate_coefficients(&self.hessian_coefficients)
        iterator.allocate_coefficients(&self.direction_coefficients)
        self.current = iterator.arena.allocate(2 * block_size)
        self.earlier = self.current + block_size
        if examples.matrix.binned.starts:
            self.magnitude_histogram = iterator.allocate_segment_table()

    cdef void run(self) noexcept nogil:
        cdef Block* block = &self.iterator.block
        cdef idx i, k, size = self.examples.n_parameters, n_outputs = block.n_outputs, stride = max(block.width, 2)
        cdef const double* earlier = self.earlier if self.hessian_theta else self.current
        cdef bint moves_columns = False
        self.length = (1 + self.has_magnitudes) * (size + <idx>N_TOTALS)
        self.begin(False)
        self.load_theta(&self.direction_coefficients, self.direction, NULL)
        if self.hessian_theta:
            self.load_theta(&self.hessian_coefficients, self.hessian_theta, self.examples.offset)
        for i in range(size - n_outputs):
            moves_columns |= self.direction[i] != 0
        self.chi_squared = self.shrinkage = 0
        while self.iterator.advance():
            self.load_inflated_labels()
            self.iterator.compute_scores(&self.iterator.coefficients)
            write_probabilities(block, False, self.current, stride)
            if self.has_magnitudes:
                self.add_magnitudes(self.out + size + <idx>N_TOTALS)
            if self.hessian_theta:
                self.iterator.compute_scores(&self.hessian_coefficients)
                write_probabilities(block, False, self.earlier, stride)
            if moves_columns:
                self.iterator.compute_scores(&self.direction_coefficients)
            else:
                self.iterator.initialize_scores(&self.direction_coefficients)
            if n_outputs == 1:
                self.correct_logistic(earlier)
            else:
                self.correct_softmax(earlier)
            self.iterator.add_gradient(self.out)
            for i in range(block.n if self.row_changes else 0):
                for k in range(n_outputs):
                    self.row_changes[self.get_row(i) * n_outputs + k] += block.residual[i * block.width + k]
        self.iterator.write_gradient(self.out)
        if self.has_magnitudes and self.magnitude_histogram:
            flush_histogram(&self.iterator.matrix.binned, block, self.magnitude_histogram, self.out + size + <idx>N_TOTALS)
        self.out[size + <idx>CHI_SQUARED] = self.chi_squared
        self.out[size + <idx>SHRINKAGE] = self.shrinkage**4  # a sum of these over tasks bounds the largest

    cdef inline idx get_row(self, idx i) noexcept nogil:
        return self.iterator.block.rows[i] if self.sample.rows else self.iterator.block.start + i

    cdef void correct_logistic(self, const double* earlier) noexcept nogil:
        """Turn the direction's scores into block.residual = W (q - p)."""
        cdef const Block* block = &self.iterator.block
        cdef const double* inflation = self.sample.inflation + self.iterator.first - block.n
        cdef vec zero = vsplat(0), chi_squared = zero, shrinkage = zero, weight, change, ratio, p_zero, p_one
        cdef idx i
        for i from 0 <= i < round_up(block.n, 8) by LANES:
            weight, p_zero, p_one = vload(block.weight + i), vgather(self.current + 2 * i, 2), vgather(self.current + 2 * i + 1, 2)
            change = weight * vgather(earlier + 2 * i, 2) * vgather(earlier + 2 * i + 1, 2)
            change = vif_equal(change, zero, zero, change * vload(block.z + i))
            change = vif_equal(weight, zero, zero, change)
            if self.sample.inflation and i < block.n:
                weight /= load(inflation + i, block.n - i)
            ratio = vif_equal(change, zero, zero, change / (weight * p_zero * p_one))
            chi_squared += change * ratio
            shrinkage = vat_least(shrinkage, vif_equal(change, zero, zero, ratio * vif_negative(ratio, -p_zero, p_one)))
            vstore(block.residual + i, change)
        self.add_totals(chi_squared, shrinkage)

    cdef void correct_softmax(self, const double* earlier) noexcept nogil:
        cdef const Block* block = &self.iterator.block
        cdef vec zero = vsplat(0), chi_squared = zero, shrinkage = zero, mean, change, ratio, relative_score
        cdef const double* p
        cdef const double* u
        cdef double weight
        cdef idx i, k, top, width = block.width
        memset(block.residual, 0, round_up(block.n, 8) * width * 8)
        for i in range(block.n):
            if not block.weight[i]:
                continue
            p, u, top, mean = earlier + i * width, block.z + i * width, 0, zero
            weight = self.examples.weight[self.get_row(i)] if self.examples.weight else 1.0
            for k in range(1, block.n_outputs):
                top = k if p[k] > p[top] else top
            for k from 0 <= k < width by LANES:  # relative to the top class, whose own change would cancel
                mean += vload(p + k) * (vload(u + k) - u[top])
            mean = vsplat(vsum(mean))
            for k from 0 <= k < width by LANES:
                relative_score = (vload(u + k) - u[top]) - mean
                change = block.weight[i] * vload(p + k) * relative_score
                ratio = vif_equal(change, zero, zero, change / (weight * vload(self.current + i * width + k)))
                chi_squared += change * ratio
                shrinkage = vat_least(shrinkage, -ratio)
                vstore(block.residual + i * width + k, change)
        self.add_totals(chi_squared, shrinkage)

    cdef inline void add_totals(self, vec chi_squared, vec shrinkage) noexcept nogil:
        cdef double lanes[LANES]
        cdef idx i
        self.chi_squared += vsum(chi_squared)  # any NaN shows here
        vstore(lanes, shrinkage)
        for i in range(LANES):
            self.shrinkage = max(self.shrinkage, lanes[i])

    cdef void add_magnitudes(self, double* out) noexcept nogil:
        """Add |X|' W |p - y|, the scale of the gradient's rounding error."""
        cdef Block* block = &self.iterator.block
        cdef const Dense* dense = &self.iterator.matrix.dense
        cdef const Sparse* sparse = &self.iterator.matrix.sparse
        cdef const double* packed = <const double*>self.iterator.packed.values
        cdef double* line
        cdef double total
        cdef idx i, j, at, row, n_outputs = block.n_outputs, width = block.width
        block.weighted = True
        apply_loss(self.examples.loss, block)
        reset_accumulator(block)
        for i in range(block.n * width):
            block.residual[i] = fabs(block.residual[i])
        if self.magnitude_histogram:
            add_binned_histogram(&self.iterator.matrix.binned, block, block.residual, self.magnitude_histogram)
        for j in range(dense.n_columns):
            line = out + self.iterator.matrix.get_position(j) * n_outputs
            if not packed:
                line[0] += sum_dense_magnitudes(dense, j, block.start, block.n, block.residual)
            elif n_outputs == 1:
                total = 0
                for i in range(block.n):
                    total += fabs(packed[i * self.iterator.packed.row_stride + j]) * block.residual[i]
                line[0] += total
            else:
                for i in range(block.n):
                    add_multiple(line, fabs(packed[i * self.iterator.packed.row_stride + j]), block.residual + i * width, n_outputs)
        for i in range(block.n if sparse.starts else 0):
            row = block.rows[i]
            for at in range(sparse.starts[row], sparse.starts[row + 1]):
                line = out + sparse.columns[at] * n_outputs
                if n_outputs == 1:
                    line[0] += fabs(get_sparse_value(sparse, at)) * block.residual[i]
                else:
                    add_multiple(line, fabs(get_sparse_value(sparse, at)), block.residual + i * width, n_outputs)


cdef inline double sum_dense_magnitudes(
    const Dense* dense, idx column, idx start, idx n, const double* factor
) noexcept nogil:
    cdef double total = 0
    cdef idx i
    for i in range(n):
        total += fabs(get_dense_value(dense, start + i, column) - dense.center[column]) * factor[i]
    return total
