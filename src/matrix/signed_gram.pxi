# Sums of outer products whose factors may be negative, of vectors that need not be rows of the matrix.
# Uses: matrix/{matrix,sparse,block_iterator}, simd/product, memory.

cdef enum:
    PANEL_ROWS = 48


cdef struct MixedVector:
    const double* dense  # the matrix's dense columns, padded with zeros to whole vectors
    idx count  # of the entries in other columns
    int32_t* indices  # in the result
    double* values


@cython.final
@cython.no_gc
cdef class SignedGram:
    """Accumulates a symmetric [size, size] matrix, whose first indices are the columns of `matrix`."""

    cdef Matrix matrix
    cdef idx size, n_dense, stride, n_rows
    cdef double* rows  # [PANEL_ROWS, stride]: dense parts that are not yet in `dense_sums`
    cdef double* scaled_rows
    cdef double* dense_sums  # [dense column, stride], in the upper triangle
    cdef double* mixed_sums  # [index, stride]
    cdef double* out  # until `finish`, each product of two entries is in one triangle, and squares are halved

    def __init__(self, Matrix matrix, idx size, Arena arena):
        self.matrix, self.size, self.n_dense = matrix, size, matrix.dense.n_columns
        self.stride = get_packed_stride(self.n_dense)
        self.rows = arena.allocate_zeros((2 * PANEL_ROWS + self.n_dense + 4 + size) * self.stride)
        self.scaled_rows = self.rows + PANEL_ROWS * self.stride
        self.dense_sums = self.scaled_rows + PANEL_ROWS * self.stride
        self.mixed_sums = self.dense_sums + (self.n_dense + 4) * self.stride

    cdef void begin(self, double* out) noexcept nogil:
        """`out` must be zero."""
        self.out = out
        memset(self.dense_sums, 0, (self.n_dense + 4 + self.size) * self.stride * 8)

    cdef inline void add_square(self, double factor, const MixedVector* x) noexcept nogil:
        """Add factor * x x'."""
        cdef idx a, b, first = self.n_rows * self.stride
        cdef double* line
        cdef double scaled
        for a from 0 <= a < self.n_dense by LANES:
            vstore(self.rows + first + a, vload(x.dense + a))
            vstore(self.scaled_rows + first + a, factor * vload(x.dense + a))
        self.n_rows += 1
        if self.n_rows == PANEL_ROWS:
            self.flush_rows()
        for a in range(x.count):
            line, scaled = self.out + x.indices[a] * self.size, factor * x.values[a]
            add_multiple(self.mixed_sums + x.indices[a] * self.stride, scaled, x.dense, self.n_dense)
            line[x.indices[a]] += scaled * x.values[a] / 2
            for b in range(a):
                line[x.indices[b]] += scaled * x.values[b]

    cdef inline void add_line(self, idx index, double factor, const MixedVector* x) noexcept nogil:
        """Add factor * x to the row and to the column `index`, which is not a dense column."""
        cdef idx a
        add_multiple(self.mixed_sums + index * self.stride, factor, x.dense, self.n_dense)
        for a in range(x.count):
            self.out[index * self.size + x.indices[a]] += factor * x.values[a]

    cdef inline void add_pair(self, idx i, idx j, double value) noexcept nogil:
        """Add `value` at [i, j] and at [j, i], neither of which is a dense column."""
        self.out[i * self.size + j] += value

    cdef void flush_rows(self) noexcept nogil:
        cdef Product shape = Product(self.n_rows, 1, self.stride, self.stride, self.stride, NULL, 0, 0)
        cdef idx j, first
        for j in range(0, self.n_dense, 4):
            first = j - j % LANES
            multiply(&shape, 4, self.n_dense - first, self.scaled_rows + j, self.rows + first, self.dense_sums + j * self.stride + first)
        self.n_rows = 0

    cdef void finish(self) noexcept nogil:
        cdef idx i, j, size = self.size
        cdef double* out = self.out
        cdef double* line
        self.flush_rows()
        for j in range(self.n_dense):
            line = out + self.matrix.get_position(j) * size
            for i in range(size):
                line[i] = self.mixed_sums[i * self.stride + j]
            for i in range(j, self.n_dense):
                line[self.matrix.get_position(i)] = self.dense_sums[j * self.stride + i] / (1 + (i == j))
        for i in range(size):
            for j in range(i + 1):
                out[i * size + j] += out[j * size + i]
                out[j * size + i] = out[i * size + j]
