# The weighted sums of dense columns, which a fit's first pass records so that the training means
# need no read of their own.
# Uses: memory, matrix/matrix.

cdef enum:
    MAX_RECORDED_RANGES = 256


@cython.final
@cython.no_gc
cdef class ColumnSums:
    """One slot for each range of rows of a pass, so that its tasks need no lock."""

    cdef Matrix matrix
    cdef Arena arena
    cdef int64_t* ranges  # [slot, start and stop]; a stop of 0 marks an empty slot
    cdef double* sums  # [slot, column]

    def __init__(self, Matrix matrix):
        self.matrix, self.arena = matrix, Arena.__new__(Arena)
        self.ranges = <int64_t*>self.arena.allocate_zeros(2 * MAX_RECORDED_RANGES)
        self.sums = self.arena.allocate(MAX_RECORDED_RANGES * matrix.n_columns)

    cdef idx find_empty_slot(self, idx start, idx stop) noexcept nogil:
        """-1 if this range is recorded already, or so short that another might share its slot."""
        cdef idx slot = start * <idx>MAX_RECORDED_RANGES // self.matrix.n_rows
        return slot if (stop - start) * <idx>MAX_RECORDED_RANGES >= self.matrix.n_rows and not self.ranges[2 * slot + 1] else -1

    cdef void record(self, idx slot, idx start, idx stop, const double* sums) noexcept nogil:
        memcpy(self.sums + slot * self.matrix.n_columns, sums, self.matrix.n_columns * 8)
        self.ranges[2 * slot], self.ranges[2 * slot + 1] = start, stop

    def get_total(self):
        """The sums of the centered columns, or None unless the recorded ranges cover every row."""
        cdef idx slot, j, row = 0, d = self.matrix.n_columns
        total = zeros(d)
        cdef double* out = get_output(total, d)
        for slot in range(MAX_RECORDED_RANGES):
            if self.ranges[2 * slot + 1] and self.ranges[2 * slot] == row:
                row = self.ranges[2 * slot + 1]
                for j in range(d):
                    out[j] += self.sums[slot * d + j]
        return total if row == self.matrix.n_rows else None
