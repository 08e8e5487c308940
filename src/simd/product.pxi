# A matrix product for blocks too narrow or too small to amortize a BLAS call.
# Uses: simd/vector.

cdef struct OneVector:
    char size[1]

cdef struct TwoVectors:
    char size[2]

cdef struct ThreeVectors:
    char size[3]

ctypedef fused TileWidth:  # its size is the width: a constant in each compiled version
    OneVector
    TwoVectors
    ThreeVectors


cdef struct Product:
    # out[i, :] += sum over t < depth of left[i * left_stride + t * left_depth_stride] * right[t, :]
    idx depth, left_stride, left_depth_stride, right_stride, out_stride
    const char* fetch  # memory to prefetch during the product, or NULL
    idx fetch_from, fetch_bytes


cdef inline void multiply_tile(
    const TileWidth* width, const Product* shape, const double* left, const double* right, double* out
) noexcept nogil:
    """Four rows of the result, held in registers."""
    cdef vec sums[4][3]
    cdef vec row[3]
    cdef vec factor
    cdef idx i, v, t
    cdef idx vector_count = sizeof(TileWidth), left_stride = shape.left_stride, out_stride = shape.out_stride
    for i in range(4):
        for v in range(vector_count):
            sums[i][v] = vload(out + i * out_stride + v * LANES)
    for t in range(shape.depth):
        for v in range(vector_count):
            row[v] = vload(right + v * LANES)
        for i in range(4):
            factor = vsplat(left[i * left_stride])
            for v in range(vector_count):
                sums[i][v] += factor * row[v]
        left += shape.left_depth_stride
        right += shape.right_stride
    for i in range(4):
        for v in range(vector_count):
            vstore(out + i * out_stride + v * LANES, sums[i][v])


cdef void multiply(
    const Product* shape, idx rows, idx columns, const double* left, const double* right, double* out
) noexcept nogil:
    """Rows are rounded up to a multiple of 4 and columns to a multiple of LANES, so the arrays must be padded."""
    cdef idx i, j = 0, vector_count, prefetched_bytes = 0
    cdef idx bytes_per_tile = shape.fetch_bytes // ((rows + 3) // 4 * ((columns - 1) // (3 * LANES) + 1) + 1) + 1
    cdef idx target_bytes = 0
    cdef const double* factors
    cdef double* tile
    while j < columns:
        vector_count = (columns - j + LANES - 1) // LANES
        vector_count = 2 if vector_count == 4 else min(vector_count, 3)  # a tile one vector wide is slow
        for i in range(0, rows, 4):
            target_bytes = min(target_bytes + bytes_per_tile, shape.fetch_bytes)
            while prefetched_bytes < target_bytes:
                prefetch(shape.fetch, shape.fetch_from + prefetched_bytes)
                prefetched_bytes += 64
            factors, tile = left + i * shape.left_stride, out + i * shape.out_stride + j
            if vector_count == 3:
                multiply_tile(<const ThreeVectors*>NULL, shape, factors, right + j, tile)
            elif vector_count == 2:
                multiply_tile(<const TwoVectors*>NULL, shape, factors, right + j, tile)
            else:
                multiply_tile(<const OneVector*>NULL, shape, factors, right + j, tile)
        j += vector_count * LANES
