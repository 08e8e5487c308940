# The cost table, in approximate nanoseconds on one AVX2 core. Uses nothing.
#
# Costs choose methods, sample sizes and thread counts. They change the time of a fit, never its guarantee.

cpdef enum Cost:
    HANDOVER_COST = 4_000  # of a prepared task to a waiting worker
    PYTHON_ITERATION_COST = 25_000  # of the Python around one pass
    DASK_TASK_COST = 2_000_000  # of scheduling one
    PARAMETER_COST = 15  # of a first-order method's vector operations, in each iteration
    SWEPT_ENTRY_COST = 3  # in coordinate descent
    MAX_ROOT_FACTOR_COST = 500_000_000  # beyond this, a QR factorization of the rows is unaffordable

cdef enum:
    MIN_SAMPLED_ROWS = 256
    SAMPLE_GROWTH = 3
    GATHER_COST = 1  # of a cell of a column-major array in a Hessian's row
    UNCACHED_PASS_COST = 5_000_000  # a longer pass waits for memory, which a Hessian's products do not
    NEGLIGIBLE_PASS_COST = 10_000
    CACHE_BYTES = 20_000_000

cdef double MIN_LEVERAGE_FRACTION = 0.12  # a smaller first sample of dense rows does not repay the passes for their norms
cdef double SLOW_RATE = 0.1  # of the decrement from one iteration to the next
cdef double NEAR_DECREMENT = 3e-4  # relative; from here the curvature hardly changes


cpdef double get_pass_row_cost(double n_dense, double entries, idx n_outputs) noexcept nogil:
    """Of a row with `n_dense` dense columns and `entries` sparse entries."""
    cdef idx vectors = (n_outputs + 3) // 4
    return 3 * n_outputs + (0.3 if n_outputs == 1 else 0.4 + 0.35 * vectors) * n_dense + 1.4 * vectors * entries


cpdef double get_gram_row_cost(double count, double n_columns, double n_dense, double entries, idx n_outputs) noexcept nogil:
    """Of a row's products in the `count` heaviest columns, without its scores."""
    cdef double dense = min(count, n_dense) + 1, pairs = n_outputs * (n_outputs - 1) / 2.0 + 2
    # The heaviest columns hold a share of the entries that grows as the log of their number.
    cdef double sparse = min(count + 1 - dense, entries * log(count + 2 - dense) / log(n_columns + 3 - dense))
    if n_outputs == 1:
        return 2 * entries + 0.035 * dense * (dense + 16) + sparse * (4 + 0.2 * dense + 0.6 * sparse)
    return 2 * entries + pairs * (0.035 * dense * (dense + 8) + 0.2 * sparse * (dense + sparse / 2))


cpdef double get_dual_ascent_pass_cost(double n_rows, double entries, idx n_outputs) noexcept nogil:
    """Of a visit to each sparse row, in random order, which is slow once the rows outgrow the cache."""
    cdef double row_cost = 60 + 1.5 * entries if n_outputs == 1 else 100 + 10 * n_outputs + 1.5 * entries * ((n_outputs + 7) // 8)
    return n_rows * (row_cost + (50 + 1.5 * entries) * (n_rows * (12 * entries + 64 + 16 * n_outputs) > CACHE_BYTES))


cpdef double get_product_cost(double rows, double columns, double depth) noexcept nogil:
    """Of a matrix product by BLAS."""
    return 0.06 * rows * columns * depth


cdef inline double get_root_row_cost(double size, idx n_outputs) noexcept nogil:
    return max(n_outputs - 1, 1) * size * (3 + 0.15 * size)


cdef inline double get_matrix_cost(double size) noexcept nogil:
    """Of writing, adding or solving with a square matrix."""
    return size * size


cpdef double get_factor_cost(double size) noexcept nogil:
    return size * size * (size / 90 + 4)


cpdef double get_hessian_sample_size(double n_rows, double n_columns, idx n_outputs, double pass_cost, double row_cost) noexcept nogil:
    """The rows in a first Hessian: as many as cost about a pass, within limits for each column."""
    cdef double affordable = max(pass_cost, 2e4) * (2 if n_outputs > 1 or pass_cost > UNCACHED_PASS_COST else 1) / row_cost
    cdef double least = max(max(18, 3 * n_outputs) * (n_columns + 1), <double>MIN_SAMPLED_ROWS)
    return min(max(affordable, least), max(1000 * (n_columns + 1), n_rows / 50))


cdef inline double get_max_sampled_fraction(double hessian_passes) noexcept nogil:
    """Beyond this, drawing rows and the looser duality gap cost more than the other rows' products."""
    return 0.3 if hessian_passes < 12 else 0.6


cdef inline bint is_hessian_due(double cost, idx age, double remaining, double excess) noexcept nogil:
    """Whether a new Hessian of this `cost`, in iterations, beats the `remaining` ones with the old.

    `excess` is the factor by which the decrement must still fall.
    """
    return age >= cost / 2 and remaining > 1.2 * cost + 2 + log10(max(excess, 1.0)) / 2
