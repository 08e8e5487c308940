# LAPACK's factorizations, for matrices that rounding may have left singular.
# Uses: memory.
#
# A factor is an upper triangle R, stored by rows, with R' R the matrix. LAPACK sees its transpose.

cdef enum:
    QR_BLOCK = 8  # reflections that LAPACK applies together


class NotFiniteError(ArithmeticError):
    """The data holds NaN, or values whose sums overflow."""


cdef int raise_not_finite() except -1 nogil:
    with gil:
        raise NotFiniteError


cdef int factorize_shifted(double* matrix, blas_int size, blas_int stride, double* diagonal) except -1 nogil:
    """Cholesky's factorization in place, with the diagonal increased until the matrix is definite."""
    cdef idx i, j, n = stride
    cdef double shift = 1e-14
    cdef blas_int info = 0
    for i in range(size):
        diagonal[i] = matrix[i * n + i]
        if not isfinite(diagonal[i]):
            raise_not_finite()
    while shift < 100:
        dpotrf("L", &size, matrix, &stride, &info)
        if not info:
            break
        for i in range(size):  # the other triangle is unchanged
            matrix[i * n + i] = diagonal[i] * (1 + shift) if diagonal[i] > 1e-290 else 1
            for j in range(i):
                matrix[j * n + i] = matrix[i * n + j]
        shift *= 100
    if info or (size and not isfinite(matrix[(size - 1) * (n + 1)])):
        raise_not_finite()
    return 0


cdef void solve_lower(const double* factor, idx size, idx stride, double* vector) noexcept nogil:
    """Solve R' x = vector in place."""
    cdef const double* row
    cdef double x
    cdef idx i, j
    for i in range(size):
        row = factor + i * stride
        x = vector[i] = vector[i] / row[i]
        for j in range(i + 1, size):
            vector[j] -= x * row[j]


cdef void solve_factored(const double* factor, idx size, idx stride, double* vector) noexcept nogil:
    """Solve R' R x = vector in place. At these sizes a call to BLAS costs more than it saves."""
    cdef const double* row
    cdef idx i
    solve_lower(factor, size, stride, vector)
    for i in range(size - 1, -1, -1):
        row = factor + i * stride
        vector[i] = (vector[i] - dot(row + i + 1, vector + i + 1, size - i - 1)) / row[i]


cdef void update_root(
    double* root, blas_int size, double* panel, blas_int n_rows, blas_int stride, double* workspace
) noexcept nogil:
    """Replace the column-major upper triangle `root` by that of the QR factorization of [root; panel].

    It overwrites `panel`. `workspace` needs 2 * QR_BLOCK * size values.
    """
    cdef blas_int zero = 0, block = min(size, <blas_int>QR_BLOCK), info
    if size:
        dtpqrt(&n_rows, &size, &zero, &block, root, &size, panel, &stride, workspace, &block, workspace + block * size, &info)


def factorize(symmetric):
    cdef idx size = len(symmetric)
    cdef double* matrix = get_output(symmetric, size * size)
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* diagonal = arena.allocate_zeros(size)
    with nogil:
        factorize_shifted(matrix, size, size, diagonal)


def solve_with_factor(factor, vector):
    cdef idx size = len(vector)
    cdef const double* triangle = get_input(factor, size * size)
    solution = vector.copy()
    cdef double* x = get_output(solution, size)
    with nogil:
        solve_factored(triangle, size, size, x)
    return solution


cdef double invert_without(double* matrix, blas_int size, const int64_t* excluded, idx n_excluded) noexcept nogil:
    cdef idx n = size, i, j
    cdef double log_determinant = 0
    cdef blas_int info
    for i in range(n_excluded):
        for j in range(n):
            matrix[excluded[i] * n + j] = matrix[j * n + excluded[i]] = j == excluded[i]
    dpotrf("L", &size, matrix, &size, &info)
    for i in range(0 if info else n):
        log_determinant += 2 * log(matrix[i * n + i])
    if not info:
        dpotri("L", &size, matrix, &size, &info)
    for i in range(n):
        for j in range(i):
            matrix[i * n + j] = matrix[j * n + i]
    for i in range(n_excluded):
        matrix[excluded[i] * (n + 1)] = 0
    return -INFINITY if info or not isfinite(log_determinant) else log_determinant


def invert(symmetric, excluded=None):
    """Invert in place, with zeros at any `excluded` indices. Return the log determinant, or -inf."""
    cdef idx size = len(symmetric), n_excluded = 0 if excluded is None else len(excluded)
    cdef double* matrix = get_output(symmetric, size * size)
    cdef const int64_t* indices = <const int64_t*>get_address(excluded, 8, n_excluded)
    cdef double log_determinant
    with nogil:
        log_determinant = invert_without(matrix, size, indices, n_excluded)
    return log_determinant
