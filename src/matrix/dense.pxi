# Products with dense columns, row- or column-major, without a copy.
# Uses: simd/vector, losses/losses.
#
# Each column's center is subtracted on load, so a large mean causes no cancellation.

cdef struct Dense:
    const void* values
    bint is_float32
    idx n_columns
    idx row_stride, column_stride  # in values; one of them is 1
    const double* center  # padded with zeros to a multiple of LANES
    bint is_centered  # false where the center is known to be all zeros


cdef struct RowLayout:
    # The addresses of a block's rows. Row i is at offset i % 8 * step + i // 8 * group_step, in values.
    idx n, step, group_step
    idx prefetch_bytes  # bytes from a row to the same row of the next block; 0 disables prefetching


cdef enum:
    LONG_ROW_BYTES = 3000  # bytes; the hardware prefetches such rows, and software prefetches would pollute the cache
    # Beyond both limits, each column is read in segments too short for the hardware prefetcher.
    PREFETCH_MIN_COLUMNS = 256
    PREFETCH_MIN_BYTES = 64_000_000
    PREFETCH_BYTES = 512  # bytes


cdef struct Absent:  # a tag type: it selects the specialization of a loop that omits an operand
    char unused

ctypedef fused center:
    double
    Absent

ctypedef fused square:
    double
    Absent


cdef inline vec load_centered(const real* p, idx n, const center* centers, idx j) noexcept nogil:
    if center is double:
        return load(p + j, n) - vload(centers + j)
    else:
        return load(p + j, n)


cdef inline void get_row_addresses(const real* x, RowLayout layout, idx first, const real** rows) noexcept nogil:
    """Write the addresses of rows first to first + 7. Beyond the block's end, repeat its last row."""
    cdef idx r
    x += first // 8 * layout.group_step
    for r in range(8):
        rows[r] = x + r * layout.step
    if first + 8 > layout.n:
        for r in range(8):
            rows[r] = x + min(r, layout.n - first - 1) * layout.step


cdef inline void add_row_major_scores(
    const real* x, RowLayout layout, idx d, const center* centers, const double* w, double* z
) noexcept nogil:
    cdef const real* rows[8]
    cdef vec sums[8]
    cdef vec weights
    cdef idx i, j, r, vector_end = d - d % LANES
    for i in range(0, layout.n, 8):
        get_row_addresses(x, layout, i, rows)
        for r in range(8):
            sums[r] = vsplat(0)
        for j from 0 <= j < vector_end by LANES:
            weights = vload(w + j)
            for r in range(8):
                sums[r] += load_centered(rows[r], LANES, centers, j) * weights
        if vector_end < d:
            weights = vload(w + vector_end)
            for r in range(8):
                sums[r] += load_centered(rows[r], d % LANES, centers, vector_end) * weights
        vadd_sums(z + i, sums[0], sums[1], sums[2], sums[3])
        vadd_sums(z + i + 4, sums[4], sums[5], sums[6], sums[7])


cdef inline void add_eight_rows(
    const real** rows, const vec* factors, idx j, idx remaining, const center* centers, double* sums, square* squares
) noexcept nogil:
    cdef vec first[2]
    cdef vec second = vsplat(0), x
    cdef idx r
    first[0] = first[1] = second
    for r in range(8):
        x = load_centered(rows[r], remaining, centers, j)
        first[r % 2] += factors[r] * x
        if square is double:
            second += factors[r] * x * x
    vadd(sums + j, first[0] + first[1])
    if square is double:
        vadd(squares + j, second)


cdef inline void add_row_major_sums(
    const real* x, RowLayout layout, idx d, const center* centers, const double* factor, double* sums, square* squares
) noexcept nogil:
    cdef const real* rows[8]
    cdef vec factors[8]
    cdef idx i, j, r, vector_end = d - d % LANES
    for i in range(0, layout.n, 8):
        get_row_addresses(x, layout, i, rows)
        for r in range(8):
            factors[r] = vsplat(factor[i + r])
        for j from 0 <= j < vector_end by LANES:
            if layout.prefetch_bytes and j * sizeof(real) % 64 == 0:  # these rows are cached, so the memory bus is idle
                for r in range(8):
                    prefetch(rows[r] + j, layout.prefetch_bytes)
            add_eight_rows(rows, factors, j, LANES, centers, sums, squares)
        if vector_end < d:
            add_eight_rows(rows, factors, vector_end, d % LANES, centers, sums, squares)


cdef inline vec load_column_values(const real* column, idx remaining, const center* centers, idx c) noexcept nogil:
    if center is double:
        return load(column, remaining) - centers[c]
    else:
        return load(column, remaining)


cdef inline void add_columns(
    const real** columns, idx count, idx i, idx remaining, const center* centers, const vec* weights, double* z
) noexcept nogil:
    cdef vec score = vload(z + i)
    cdef idx c
    for c in range(count):
        score += load_column_values(columns[c] + i, remaining, centers, c) * weights[c]
    vstore(z + i, score)


cdef inline void add_column_major_scores(
    const real* x, const Dense* dense, idx n, idx j, idx count, const center* centers, const double* w, double* z
) noexcept nogil:
    """Add the scores of `count` columns from j. Beyond the last column, repeat it with weight zero."""
    cdef const real* columns[8]
    cdef vec weights[8]
    cdef idx i, c, prefetch_bytes, size = sizeof(real), vector_end = n - n % LANES
    cdef bint should_prefetch = dense.n_columns >= PREFETCH_MIN_COLUMNS and dense.n_columns * dense.column_stride * size > PREFETCH_MIN_BYTES
    for c in range(count):
        columns[c], weights[c] = x + min(j + c, dense.n_columns - 1) * dense.column_stride, vsplat(w[j + c])
    for i from 0 <= i < vector_end by LANES:
        if should_prefetch and i * sizeof(real) % 64 == 0:  # near a segment's end, prefetch the next 8 columns
            prefetch_bytes = PREFETCH_BYTES if (n - i) * size > PREFETCH_BYTES else PREFETCH_BYTES + (8 * dense.column_stride - n) * size
            for c in range(count):
                prefetch(columns[c] + i, prefetch_bytes)
        add_columns(columns, count, i, LANES, centers, weights, z)
    if vector_end < n:
        add_columns(columns, count, vector_end, n % LANES, centers, weights, z)


cdef inline void accumulate_columns(
    const real** columns, idx count, idx i, idx remaining, const center* centers, vec factors,
    vec* first, vec* second, square* squares,
) noexcept nogil:
    cdef vec value
    cdef idx c
    for c in range(count):
        value = load_column_values(columns[c] + i, remaining, centers, c)
        first[c] += factors * value
        if square is double:
            second[c] += factors * value * value


cdef inline void add_column_major_sums(
    const real* x, const Dense* dense, idx n, idx j, idx count, const center* centers, const double* factor,
    double* sums, square* squares,
) noexcept nogil:
    cdef const real* columns[8]
    cdef vec first[8]
    cdef vec second[8]
    cdef idx i, c, vector_end = n - n % LANES
    for c in range(count):
        columns[c] = x + min(j + c, dense.n_columns - 1) * dense.column_stride
        first[c] = second[c] = vsplat(0)
    for i from 0 <= i < vector_end by LANES:
        accumulate_columns(columns, count, i, LANES, centers, vload(factor + i), first, second, squares)
    if vector_end < n:
        accumulate_columns(columns, count, vector_end, n % LANES, centers, vload(factor + vector_end), first, second, squares)
    for c in range(0, count, 4):
        vadd_sums(sums + j + c, first[c], first[c + 1], first[c + 2], first[c + 3])
        if square is double:
            vadd_sums(squares + j + c, second[c], second[c + 1], second[c + 2], second[c + 3])


cdef void add_typed_scores(const real* x, const Dense* dense, RowLayout layout, const double* w, double* z) noexcept nogil:
    cdef const Absent* absent = NULL
    cdef idx j, d = dense.n_columns
    if dense.column_stride == 1 and dense.is_centered:
        add_row_major_scores(x, layout, d, dense.center, w, z)
    elif dense.column_stride == 1:
        add_row_major_scores(x, layout, d, absent, w, z)
    else:
        for j in range(0, d, 8):
            if d - j <= 4:
                add_column_major_scores(x, dense, layout.n, j, 4, dense.center + j, w, z)
            elif dense.is_centered:
                add_column_major_scores(x, dense, layout.n, j, 8, dense.center + j, w, z)
            else:
                add_column_major_scores(x, dense, layout.n, j, 8, absent, w, z)


cdef void add_typed_sums(
    const real* x, const Dense* dense, RowLayout layout, const double* factor, double* sums, double* squares
) noexcept nogil:
    cdef Absent* absent = NULL
    cdef idx j, d = dense.n_columns
    if dense.column_stride == 1 and squares:
        add_row_major_sums(x, layout, d, dense.center, factor, sums, squares)
    elif dense.column_stride == 1 and dense.is_centered:
        add_row_major_sums(x, layout, d, dense.center, factor, sums, absent)
    elif dense.column_stride == 1:
        add_row_major_sums(x, layout, d, absent, factor, sums, absent)
    elif squares:
        for j in range(0, d, 4):
            add_column_major_sums(x, dense, layout.n, j, 4, dense.center + j, factor, sums, squares)
    else:
        for j in range((d - 1) // 8 * 8, -1, -8):  # backwards, since the last columns are still in cache
            if d - j <= 4:
                add_column_major_sums(x, dense, layout.n, j, 4, dense.center + j, factor, sums, absent)
            elif dense.is_centered:
                add_column_major_sums(x, dense, layout.n, j, 8, dense.center + j, factor, sums, absent)
            else:
                add_column_major_sums(x, dense, layout.n, j, 8, absent, factor, sums, absent)


cdef inline RowLayout get_row_layout(const Dense* dense, idx n, idx gap) noexcept nogil:
    cdef idx step = dense.row_stride
    if not gap:
        return RowLayout(n, step, 8 * step, 0)
    cdef idx row_bytes = step * (4 if dense.is_float32 else 8)
    return RowLayout(n, gap * step, step, n // STREAMS * row_bytes if row_bytes < LONG_ROW_BYTES else 0)


cdef inline void add_dense_scores(const Dense* dense, idx start, idx n, idx gap, const double* w, double* z) noexcept nogil:
    """z += X w for the rows that `start`, `n` and `gap` select, as in Block."""
    if dense.is_float32:
        add_typed_scores(<const float*>dense.values + start * dense.row_stride, dense, get_row_layout(dense, n, gap), w, z)
    else:
        add_typed_scores(<const double*>dense.values + start * dense.row_stride, dense, get_row_layout(dense, n, gap), w, z)


cdef inline void add_dense_sums(
    const Dense* dense, idx start, idx n, idx gap, const double* factor, double* sums, double* squares
) noexcept nogil:
    """sums += X' factor, and squares += (X * X)' factor unless NULL. `factor` is zero-padded."""
    cdef RowLayout layout = get_row_layout(dense, n, gap)
    if dense.is_float32:
        add_typed_sums(<const float*>dense.values + start * dense.row_stride, dense, layout, factor, sums, squares)
    else:
        add_typed_sums(<const double*>dense.values + start * dense.row_stride, dense, layout, factor, sums, squares)


cdef void pack_typed_rows(
    const real* x, const Dense* dense, const Block* block, const int64_t* columns, idx count,
    double* out, idx step,
) noexcept nogil:
    cdef const int64_t* rows = block.rows
    cdef const double* centers = dense.center
    cdef const real* source
    cdef double column_center
    cdef vec center_vector
    cdef idx i, j, prefetch_bytes, n = block.n, vector_end = count - count % LANES, row_stride = dense.row_stride
    cdef idx first_column = 0
    if dense.column_stride != 1:
        if real is double:
            first_column = 0 if columns else vector_end
            for j from 0 <= j < first_column by LANES:
                source, center_vector = x + j * dense.column_stride, vload(centers + j)
                for i in range(n):
                    vstore(out + i * step + j, vgather(source + rows[i], dense.column_stride) - center_vector)
        for j in range(first_column, count):
            source = x + (columns[j] if columns else j) * dense.column_stride
            column_center = centers[columns[j] if columns else j]
            if block.start >= 0:
                for i in range(0, n, 8):
                    prefetch(source + block.start + i, n * sizeof(real))
            for i in range(n):
                out[i * step + j] = source[rows[i]] - column_center
        return
    for i in range(n):
        source = x + rows[i] * row_stride
        if columns:
            for j in range(count):
                out[i * step + j] = source[columns[j]] - centers[columns[j]]
            continue
        if block.start < 0:
            prefetch_bytes = (rows[min(i + 4, n - 1)] - rows[i]) * row_stride * <idx>sizeof(real)
            for j in range(0, count * <idx>sizeof(real) + 63, 64):
                prefetch(source, prefetch_bytes + j)
        for j from 0 <= j < vector_end by LANES:
            vstore(out + i * step + j, load(source + j, LANES) - vload(centers + j))
        if vector_end < count:
            vstore(out + i * step + vector_end, load(source + vector_end, count % LANES) - vload(centers + vector_end))


cdef void pack_rows(
    const Dense* dense, const Block* block, const int64_t* columns, idx count, double* out, idx step
) noexcept nogil:
    """Copy a block's rows to out[row, :] as centered doubles: the given `columns`, or all if NULL."""
    if dense.is_float32:
        pack_typed_rows(<const float*>dense.values, dense, block, columns, count, out, step)
    else:
        pack_typed_rows(<const double*>dense.values, dense, block, columns, count, out, step)


cdef inline double get_dense_value(const Dense* dense, idx row, idx column) noexcept nogil:
    cdef idx offset = row * dense.row_stride + column * dense.column_stride
    return (<const float*>dense.values)[offset] if dense.is_float32 else (<const double*>dense.values)[offset]
