# Products with compressed sparse rows. If `values` is NULL every entry is 1, as for category codes.
# Uses: simd/vector, matrix/dense, losses/losses.

cdef struct Sparse:
    const int64_t* starts  # NULL where the matrix has no sparse part
    const int32_t* columns
    const void* values
    bint is_float32


ctypedef fused entry:
    float
    double
    Absent


cdef inline double get_entry_value(const entry* values, idx index) noexcept nogil:
    if entry is Absent:
        return 1.0
    else:
        return values[index]


cdef inline double get_sparse_value(const Sparse* sparse, idx index) noexcept nogil:
    if not sparse.values:
        return 1.0
    return (<const float*>sparse.values)[index] if sparse.is_float32 else (<const double*>sparse.values)[index]


cdef inline double dot_sparse(
    const entry* values, const int32_t* indices, idx index, idx end, const double* w
) noexcept nogil:
    cdef double sums[4]
    cdef idx lane
    for lane in range(4):
        sums[lane] = 0
    while index + 4 <= end:
        for lane in range(4):
            sums[lane] += get_entry_value(values, index + lane) * w[indices[index + lane]]
        index += 4
    while index < end:
        sums[0] += get_entry_value(values, index) * w[indices[index]]
        index += 1
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void add_sparse_multiple(
    const entry* values, const int32_t* indices, idx index, idx end, double factor, double* out, idx prefetch_distance
) noexcept nogil:
    """out[indices] += factor * values. These entries are cached, so prefetch those `prefetch_distance` entries later."""
    cdef idx lane
    while index + 8 <= end:
        if prefetch_distance:
            prefetch_once(indices + index, 4 * prefetch_distance)
            if entry is not Absent:
                prefetch_once(values + index, sizeof(entry) * prefetch_distance)
        for lane in range(8):
            out[indices[index + lane]] += get_entry_value(values, index + lane) * factor
        index += 8
    while index < end:
        out[indices[index]] += get_entry_value(values, index) * factor
        index += 1


cdef enum:
    PREFETCH_ENTRIES = 8


cdef inline void prefetch_classes(const double* coefficients, idx n_outputs) noexcept nogil:
    """A table with many classes outgrows the L2 cache, and its rows are read in no order."""
    cdef idx offset
    for offset in range(0, 8 * n_outputs + 56, 64):
        prefetch(coefficients, offset)


cdef void add_entry_scores(const entry* values, const Sparse* sparse, const Block* block, const double* w) noexcept nogil:
    cdef const int32_t* columns = sparse.columns
    cdef const double* line
    cdef vec low, high
    cdef double value
    cdef idx i, k, index, first, end, n_outputs = block.n_outputs, last = sparse.starts[block.rows[block.n - 1] + 1] - 1
    for i in range(block.n):
        first, end = sparse.starts[block.rows[i]], sparse.starts[block.rows[i] + 1]
        if n_outputs == 1:
            block.z[i] += dot_sparse(values, columns, first, end, w)
            continue
        for k from 0 <= k < n_outputs by 2 * LANES:
            low = high = vsplat(0)
            if n_outputs - k <= LANES:
                for index in range(first, end):
                    low += get_entry_value(values, index) * load(w + columns[index] * n_outputs + k, n_outputs - k)
            else:
                for index in range(first, end):
                    if not k:
                        prefetch_classes(w + columns[min(index + PREFETCH_ENTRIES, last)] * n_outputs, n_outputs)
                    value, line = get_entry_value(values, index), w + columns[index] * n_outputs + k
                    low, high = low + value * vload(line), high + value * load(line + LANES, n_outputs - k - LANES)
                vadd(block.z + i * block.width + k + LANES, high)
            vadd(block.z + i * block.width + k, low)


cdef void add_entry_gradient(const entry* values, const Sparse* sparse, const Block* block, double* out) noexcept nogil:
    cdef const int32_t* columns = sparse.columns
    cdef const double* residuals
    cdef idx i, index, first, end, n_outputs = block.n_outputs
    cdef idx prefetch_distance = sparse.starts[block.rows[block.n - 1] + 1] - sparse.starts[block.rows[0]]
    for i in range(block.n):
        first, end = sparse.starts[block.rows[i]], sparse.starts[block.rows[i] + 1]
        if n_outputs == 1:
            add_sparse_multiple(values, columns, first, end, block.residual[i], out, prefetch_distance)
            continue
        residuals = block.residual + i * block.width
        for index in range(first, end):  # the padding adds zeros to the next column's entries
            if n_outputs > LANES:
                prefetch_classes(out + columns[min(index + PREFETCH_ENTRIES, end - 1)] * n_outputs, n_outputs)
            add_multiple(out + columns[index] * n_outputs, get_entry_value(values, index), residuals, n_outputs)


cdef void add_sparse_scores(const Sparse* sparse, const Block* block, const double* w) noexcept nogil:
    """block.z += X w, for w[column, output]."""
    if not sparse.values:
        add_entry_scores(<const Absent*>NULL, sparse, block, w)
    elif sparse.is_float32:
        add_entry_scores(<const float*>sparse.values, sparse, block, w)
    else:
        add_entry_scores(<const double*>sparse.values, sparse, block, w)


cdef void add_sparse_gradient(const Sparse* sparse, const Block* block, double* out) noexcept nogil:
    """out[column, output] += X' residual. `out` needs LANES values of padding at its end."""
    if not sparse.values:
        add_entry_gradient(<const Absent*>NULL, sparse, block, out)
    elif sparse.is_float32:
        add_entry_gradient(<const float*>sparse.values, sparse, block, out)
    else:
        add_entry_gradient(<const double*>sparse.values, sparse, block, out)


cdef void add_entry_moments(
    const entry* values, const Sparse* sparse, const Block* block, const double* factor, double* out
) noexcept nogil:
    cdef const int32_t* columns = sparse.columns
    cdef double* pair
    cdef double x, weight
    cdef idx i, index
    for i in range(block.n):
        weight = factor[i]
        for index in range(sparse.starts[block.rows[i]], sparse.starts[block.rows[i] + 1]):
            x, pair = get_entry_value(values, index), out + 2 * <idx>columns[index]
            pair[0], pair[1] = pair[0] + weight * x, pair[1] + weight * x * x


cdef void add_sparse_moments(const Sparse* sparse, const Block* block, const double* factor, double* out) noexcept nogil:
    """out[column] += (X' factor, (X * X)' factor)."""
    if not sparse.values:
        add_entry_moments(<const Absent*>NULL, sparse, block, factor, out)
    elif sparse.is_float32:
        add_entry_moments(<const float*>sparse.values, sparse, block, factor, out)
    else:
        add_entry_moments(<const double*>sparse.values, sparse, block, factor, out)


cdef double compute_sparse_norm(const Sparse* sparse, idx row) noexcept nogil:
    """The row's sum of squares."""
    cdef idx at, first = sparse.starts[row], count = sparse.starts[row + 1] - first
    cdef vec total = vsplat(0), x
    if not sparse.values:
        return count
    for at from 0 <= at < count by LANES:
        x = load(<const float*>sparse.values + first + at, count - at) if sparse.is_float32 else load(<const double*>sparse.values + first + at, count - at)
        total += x * x
    return vsum(total)


cdef inline void multiply_float_table(
    const entry* values, const int32_t* columns, idx first, idx end, const float* table, idx width, float* out
) noexcept nogil:
    """out = one row times table[column, width], in float32. `width` is a multiple of FLOAT_LANES."""
    cdef fvec a, b, c
    cdef const float* line
    cdef float value
    cdef idx k = 0, index
    while k < width:
        a = b = c = fsplat(0)
        if width - k >= 3 * FLOAT_LANES:
            for index in range(first, end):
                value, line = <float>get_entry_value(values, index), table + columns[index] * width + k
                a, b, c = a + value * fload(line), b + value * fload(line + FLOAT_LANES), c + value * fload(line + 2 * FLOAT_LANES)
            fstore(out + k + FLOAT_LANES, b)
            fstore(out + k + 2 * FLOAT_LANES, c)
            fstore(out + k, a)
            k += 3 * FLOAT_LANES
            continue
        for index from first <= index < end - 1 by 2:
            a += <float>get_entry_value(values, index) * fload(table + columns[index] * width + k)
            b += <float>get_entry_value(values, index + 1) * fload(table + columns[index + 1] * width + k)
        if (end - first) & 1:
            a += <float>get_entry_value(values, end - 1) * fload(table + columns[end - 1] * width + k)
        fstore(out + k, a + b)
        k += FLOAT_LANES


cdef inline void add_to_float_table(
    const entry* values, const int32_t* columns, idx first, idx end, const float* factors, idx width, float* table
) noexcept nogil:
    """table[column] += a row's entry times `factors`."""
    cdef fvec factor
    cdef float* line
    cdef idx k, index
    for k from 0 <= k < width by FLOAT_LANES:
        factor = fload(factors + k)
        for index in range(first, end):
            line = table + columns[index] * width + k
            fstore(line, fload(line) + <float>get_entry_value(values, index) * factor)
