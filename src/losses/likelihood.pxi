# The base of the losses whose parameters are one slope for each column, followed by some of their own.
# Uses: losses/examples, matrix/{signed_gram,sparse}.

cdef enum Quantity:  # what a LikelihoodTask sums
    GRADIENT  # and the Totals
    HESSIAN
    CORRECTION  # as a CorrectionTask does, always with the magnitudes and with the Hessian at `theta`
    ROW_PROBABILITIES  # written to the task's array instead


@cython.no_gc
cdef class LikelihoodTask(RowTask):
    cdef Quantity quantity
    cdef idx size
    cdef Arena arena
    cdef SignedGram gram
    cdef MixedVector row
    cdef const double* direction
    cdef double damping

    cdef int allocate(self, Examples examples, Quantity quantity, idx size) except -1:
        self.examples, self.quantity, self.size, self.arena = examples, quantity, size, Arena.__new__(Arena)
        self.length = size * size if quantity == HESSIAN else (size + <idx>N_TOTALS) * (1 + (quantity == CORRECTION))
        self.out = self.arena.allocate(self.length)
        self.row.values = self.arena.allocate(2 * size)
        self.row.indices = <int32_t*>(self.row.values + size)
        if quantity == HESSIAN:
            self.gram = SignedGram(examples.matrix, size, self.arena)
        return 0

    cdef inline void load_row(self, const double* dense, idx row) noexcept nogil:
        """Set `self.row`. The matrix must have no duplicate entries."""
        cdef const Sparse* sparse = &self.examples.matrix.sparse
        cdef idx a, first
        self.row.dense = dense
        if sparse.starts:
            first = sparse.starts[row]
            self.row.count = min(sparse.starts[row + 1] - first, self.size)
            for a in range(self.row.count):
                self.row.indices[a], self.row.values[a] = sparse.columns[first + a], get_sparse_value(sparse, first + a)

    cdef inline void add_magnitudes(self, double residual, double* dense_sums) noexcept nogil:
        """Add |self.row * residual|: the sparse part to the result, and the rest to `dense_sums`."""
        cdef double* sums = self.out + self.size + <idx>N_TOTALS
        cdef idx a
        for a from 0 <= a < self.examples.matrix.dense.n_columns by LANES:
            vadd(dense_sums + a, vabs(residual * vload(self.row.dense + a)))
        for a in range(self.row.count):
            sums[self.row.indices[a]] += fabs(residual * self.row.values[a])

    cdef void move_dense_sums(self, double* dense_sums, double* out) noexcept nogil:
        """Add them to `out`, which has all columns, and reset them."""
        cdef idx j
        for j in range(self.examples.matrix.dense.n_columns):
            out[self.examples.matrix.get_position(j)] += dense_sums[j]
            dense_sums[j] = 0
