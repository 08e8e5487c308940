# Derivatives of Firth's penalized likelihood, and a Newton step under linear constraints.
# Uses: losses/{hessian,examples,losses}, matrix/{gram,sparse}, simd/{product,elementary}, solvers/linear_algebra.
#
# The penalty, -log(det(H)) / 2, adds half a row's leverage to each of its two class weights.

@cython.final
@cython.no_gc
cdef class FirthTask(HessianTask):
    cdef const double* covariance
    cdef double* dense_covariance  # in the order of the Gram's rows
    cdef double* products
    cdef double* quadratic_forms

    def __init__(self, idx start, idx stop, Examples examples, theta, inverse):
        HessianTask.__init__(self, start, stop, examples, theta, True, None, None, None)
        cdef Gram gram = self.gram
        cdef idx size = gram.size, columns = gram.n_dense + 1, a, b
        self.covariance = get_input(inverse, size * size)
        self.dense_covariance = self.iterator.arena.allocate_zeros(columns * gram.stride)
        self.quadratic_forms = self.iterator.arena.allocate(self.iterator.capacity * (gram.stride + 1))
        self.products = self.quadratic_forms + self.iterator.capacity
        for a in range(columns):
            for b in range(columns):
                self.dense_covariance[a * gram.stride + b] = self.covariance[gram.result_index[a] * size + gram.result_index[b]]

    cdef void adjust(self) noexcept nogil:
        cdef const Block* block = &self.iterator.block
        cdef vec z, e, leverage, max_probability
        cdef idx i
        self.compute_quadratic_forms(self.quadratic_forms)
        for i from 0 <= i < block.n by LANES:
            leverage = vat_least(vload(block.curvature + i) * load(self.quadratic_forms + i, block.n - i), vsplat(0))
            z = vload(block.z + i)
            e = exp_nonpositive(-vabs(z))
            max_probability = vsplat(1) / (1.0 + e)
            vadd(block.residual + i, leverage * vif_less(z, vsplat(0), 0.5 - max_probability, max_probability - 0.5))
            vadd(block.curvature + i, leverage * e * max_probability * max_probability)

    cdef void compute_quadratic_forms(self, double* quadratic_forms) noexcept nogil:
        """x' covariance x for each row of the block."""
        cdef const Block* block = &self.iterator.block
        cdef const Sparse* sparse = &self.iterator.matrix.sparse
        cdef idx columns = self.gram.n_dense + 1, step = self.gram.stride, i, j, a, b, first, end
        cdef Product shape = Product(columns, step, 1, step, step, NULL, 0, 0)
        cdef const double* covariance_row
        cdef const double* x
        cdef double product
        cdef vec sums
        memset(self.products, 0, round_up(block.n, 4) * step * 8)
        multiply(&shape, block.n, columns, self.gram.rows, self.dense_covariance, self.products)
        for i in range(block.n):
            x, sums = self.gram.rows + i * step, vsplat(0)
            for j from 0 <= j < columns by LANES:
                sums += vload(x + j) * vload(self.products + i * step + j)
            quadratic_forms[i] = vsum(sums)
            if not sparse.starts:
                continue
            first, end = sparse.starts[block.start + i], sparse.starts[block.start + i + 1]
            for a in range(first, end):
                covariance_row, product = self.covariance + sparse.columns[a] * self.gram.size, 0
                for j in range(columns):
                    product += 2 * x[j] * covariance_row[self.gram.result_index[j]]
                for b in range(first, end):
                    product += get_sparse_value(sparse, b) * covariance_row[sparse.columns[b]]
                quadratic_forms[i] += get_sparse_value(sparse, a) * product


def firth_sums(Examples examples, theta, inverse):
    """The penalized gradient, the Totals, and X' (1 + leverage) p (1 - p) X."""
    return second_order_sums(FirthTask, examples, (examples, theta, inverse))


def constrained_step(theta, sums, fixed_indices, constraints):
    """Newton's step from `firth_sums`, which keeps `constraints` @ theta constant.

    Returns the next theta and the decrement (NaN if the information is singular), then the
    derivatives of the minimizer and of the minimum in the last constraint's value. The information
    in `sums` is overwritten by the covariance under all constraints but the last.
    """
    cdef idx size = len(theta), constraint_count = len(constraints), c, i, j
    cdef double* gradient = get_output(sums, size + <idx>N_TOTALS + size * size)
    cdef double* covariance = gradient + size + <idx>N_TOTALS
    cdef const double* x = get_input(theta, size)
    cdef const double* contrasts = get_input(constraints, constraint_count * size)
    next_theta, tangent_array = empty(size), zeros(size)
    cdef double* step = get_output(next_theta, size)
    cdef double* tangent = get_output(tangent_array, size)
    cdef double variance = 0, slope = 0, decrement = 0
    if invert_without(covariance, size, <const int64_t*>get_address(fixed_indices, 8, 0), len(fixed_indices)) == -INFINITY:
        return theta, NAN, tangent_array, NAN
    for c in range(constraint_count):
        for i in range(size if c else 0):
            for j in range(size):
                covariance[i * size + j] -= tangent[i] * tangent[j] * variance
        for i in range(size):
            tangent[i] = dot(covariance + i * size, contrasts + c * size, size)
        variance = dot(tangent, contrasts + c * size, size)
        for i in range(size):
            tangent[i] /= variance
        slope = dot(tangent, gradient, size)
    for i in range(size):
        step[i] = dot(covariance + i * size, gradient, size) - tangent[i] * variance * slope
        decrement += step[i] * gradient[i]
        step[i] = x[i] - step[i]
    return next_theta, fabs(decrement), tangent_array, slope
