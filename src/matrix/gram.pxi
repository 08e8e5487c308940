# Weighted sums of products of columns.
# Uses: matrix/{block_iterator,matrix,dense,sparse,binned}, simd/product.
#
# A row adds x x' times its curvature. For the softmax that is one number p_k p_l for each pair of
# classes: the blocks on the diagonal follow from the rest, since each row of blocks sums to zero.
#
# For a curve, the sums are those of each selected column minus the next one. At most two of these
# differences are not zero in a row, and cumulative sums of the result restore the columns.

cdef enum:
    BLAS_COLUMNS = 96  # from here a call to BLAS is faster than our own tiles


cdef idx get_gram_block_rows(Matrix matrix, idx count, idx n_outputs, idx n_rows) noexcept:
    cdef bint uses_blas = n_outputs == 1 and min(count, matrix.dense.n_columns) >= BLAS_COLUMNS
    return min(256 if uses_blas else 64, round_up(max(n_rows, 1), 8))


@cython.final
@cython.no_gc
cdef class Gram:
    """The selected columns are held in slots: first the dense ones, then the intercept's, then the sparse."""

    cdef idx size, n_dense, side
    cdef idx n_pairs  # numbers for each product: 1, or the pairs of classes in whole vectors
    cdef double* sums  # [side, side, pair]
    cdef bint is_used
    cdef int64_t* dense_columns
    cdef int64_t* result_index  # of each slot
    cdef int32_t* slot  # of each sparse column of the matrix; 0 if it is not selected
    cdef int32_t* earlier_slot  # of the last selected column before each in its curve, or 0; NULL without curves
    cdef idx n_columns
    cdef double* rows  # [row, stride]: the block's selected dense columns
    cdef idx stride
    cdef bint packs_separately  # because the scores need other columns too
    cdef double* factors  # [row, pair]
    cdef double* scaled
    cdef int64_t* row_slots
    cdef double* row_values

    cdef int prepare(self, BlockIterator iterator, const int64_t* selected, idx count, const double* theta) except -1:
        """`selected` is NULL for all columns. `theta`, if not NULL, shows which others the scores need."""
        cdef Matrix matrix = iterator.matrix
        cdef Arena arena = iterator.arena
        cdef idx j, k, column, n_outputs = iterator.block.n_outputs
        self.size = count + 1
        self.slot = <int32_t*>arena.allocate_zeros(matrix.n_columns // 2)
        self.result_index = <int64_t*>arena.allocate_zeros(2 * count + 1)
        self.dense_columns = self.result_index + count + 1
        for j in range(matrix.dense.n_columns):
            self.slot[matrix.get_position(j)] = -1 - j
        for j in range(count):
            column = selected[j] if selected else j
            if not 0 <= column < matrix.n_columns:
                raise IndexError(f"column {column} is out of range")
            if self.slot[column] < 0:
                self.dense_columns[self.n_dense], self.result_index[self.n_dense] = -1 - self.slot[column], j
                self.n_dense += 1
        self.result_index[self.n_dense] = count
        cdef idx slot_count = self.n_dense + 1
        for j in range(count):
            column = selected[j] if selected else j
            if self.slot[column] == 0:
                self.slot[column], self.result_index[slot_count] = slot_count, j
                slot_count += 1
        if slot_count != self.size:
            raise ValueError("a column was selected twice")
        if matrix.binned.starts:
            self.n_columns, self.earlier_slot = matrix.n_columns, <int32_t*>arena.allocate_zeros(matrix.n_columns // 2)
            for j in range(1, matrix.n_columns):
                if matrix.binned.continues[j]:
                    self.earlier_slot[j] = self.slot[j - 1] or self.earlier_slot[j - 1]
        self.n_pairs = 1 if n_outputs == 1 else round_up(n_outputs * (n_outputs - 1) // 2, LANES)
        self.side = get_packed_stride(count) if n_outputs == 1 else count + 4
        self.sums = arena.allocate((count + 4) * self.side * self.n_pairs)
        self.stride = get_packed_stride(self.n_dense)
        cdef idx other_nonzeros = 0  # among the coefficients of the dense columns that are not selected
        for k in range(n_outputs if selected and theta else 0):
            for j in range(matrix.dense.n_columns):
                other_nonzeros += theta[matrix.get_position(j) * n_outputs + k] != 0
            for j in range(self.n_dense):
                other_nonzeros -= theta[matrix.get_position(self.dense_columns[j]) * n_outputs + k] != 0
        self.packs_separately = other_nonzeros > 0
        if selected and not self.packs_separately:
            iterator.enable_packing(self.dense_columns, self.n_dense)
        else:
            iterator.enable_packing(NULL, matrix.dense.n_columns)
        self.rows = arena.allocate(iterator.capacity * self.stride) if self.packs_separately else <double*>iterator.packed.values
        self.factors = arena.allocate(2 * iterator.capacity * self.n_pairs + 3 * count + 8)
        self.scaled = self.factors + iterator.capacity * self.n_pairs
        self.row_values = self.scaled + iterator.capacity * self.n_pairs
        self.row_slots = <int64_t*>(self.row_values + count + 2)
        return 0

    cdef void reset(self) noexcept nogil:
        if self.is_used:
            memset(self.sums, 0, (self.size + 3) * self.side * self.n_pairs * 8)
        self.is_used = True

    cdef void load_rows(self, BlockIterator iterator) noexcept nogil:
        """Call after the block's scores."""
        cdef idx i
        if self.packs_separately:
            pack_rows(&iterator.matrix.dense, &iterator.block, self.dense_columns, self.n_dense, self.rows, self.stride)
        for i in range(iterator.block.n):
            self.rows[i * self.stride + self.n_dense] = iterator.matrix.unit

    cdef void add_rows(self, BlockIterator iterator) noexcept nogil:
        """Call after setting `factors`."""
        if iterator.matrix.has_entries():
            self.add_sparse(&iterator.matrix.sparse, &iterator.matrix.binned, &iterator.block)
        self.add_dense(iterator.block.n)

    cdef void add_dense(self, idx n) noexcept nogil:
        """The upper triangle of the dense columns' part. With one output it overwrites `rows` and `factors`."""
        cdef idx i, j, k, first, columns = self.n_dense + 1, stride = self.stride, n_pairs = self.n_pairs
        cdef double* rows = self.rows
        cdef double* factors = self.factors
        cdef double root, one = 1
        cdef blas_int order = columns, depth = n, row_stride = stride, side = self.side
        cdef Product shape = Product(n, 1, stride, stride, self.side, NULL, 0, 0)
        if n_pairs > 1:
            shape.right_stride = shape.out_stride = n_pairs
            for j in range(columns):
                for i in range(n):
                    for k from 0 <= k < n_pairs by LANES:
                        vstore(self.scaled + i * n_pairs + k, rows[i * stride + j] * vload(factors + i * n_pairs + k))
                multiply(&shape, columns - j, n_pairs, rows + j, self.scaled, self.sums + j * (self.side + 1) * n_pairs)
            return
        for i in range(n):
            factors[i] = sqrt(factors[i])
        for i in range(n):
            root = factors[i]
            for j from 0 <= j < columns by LANES:
                vstore(rows + i * stride + j, root * vload(rows + i * stride + j))
        if columns >= BLAS_COLUMNS:
            dsyrk("L", "N", &order, &depth, &one, rows, &row_stride, &one, self.sums, &side)
            return
        for j in range(0, columns, 4):
            first = j - j % LANES
            multiply(&shape, 4, columns - first, rows + j, rows + first, self.sums + j * self.side + first)

    cdef inline idx append_binned_row(self, const Binned* binned, idx row, idx count) noexcept nogil:
        """Append to `row_slots` and `row_values`, which have `count` items. Return the new count."""
        cdef int64_t* slots = self.row_slots
        cdef double* values = self.row_values
        cdef double fraction = 0
        cdef idx entry, column, slot, earlier
        for entry in range(binned.starts[row], binned.starts[row + 1]):
            column = read_binned_entry(binned, entry, &fraction)
            slot, earlier = self.slot[column], self.earlier_slot[column]
            fraction = fraction if slot else 0
            slots[count], values[count] = earlier, 1 - fraction
            count += (earlier > 0) & (fraction < 1)
            slots[count], values[count] = slot, fraction
            count += slot > 0
        return count

    cdef void add_sparse(self, const Sparse* sparse, const Binned* binned, const Block* block) noexcept nogil:
        """Each product of two sparse entries once, in either triangle, and half of each square."""
        cdef idx i, a, b, at, count, columns = self.n_dense + 1, n_pairs = self.n_pairs
        cdef int64_t* slots = self.row_slots
        cdef int64_t* entries = self.row_slots + self.size + 1
        cdef const int32_t* slot_of = self.slot
        cdef idx slot, capacity = self.size
        cdef double* values = self.row_values
        cdef const double* dense
        cdef const double* factors
        cdef double* line
        cdef double x
        for i in range(block.n):
            count = 0
            if sparse.starts:
                for at in range(sparse.starts[block.rows[i]], sparse.starts[block.rows[i] + 1]):
                    slot = slot_of[sparse.columns[at]]
                    slots[count], entries[count] = slot, at
                    count += (slot > 0) & (count < capacity)
            for a in range(count):
                values[a] = get_sparse_value(sparse, entries[a])
            dense, factors = self.rows + i * self.stride, self.factors + i * n_pairs
            if binned.starts != NULL and (n_pairs > 1 or factors[0] != 0):  # a held-out row has no weight
                count = self.append_binned_row(binned, block.rows[i], count)
            for a in range(count):
                line, x = self.sums + slots[a] * self.side * n_pairs, values[a]
                if n_pairs == 1:
                    x *= factors[0]
                    add_multiple(line, x, dense, columns)
                    line[slots[a]] += x * values[a] / 2
                    for b in range(a):
                        line[slots[b]] += x * values[b]
                    continue
                for b in range(columns):
                    add_multiple(line + b * n_pairs, x * dense[b], factors, n_pairs)
                add_multiple(line + slots[a] * n_pairs, x * x / 2, factors, n_pairs)
                for b in range(a):
                    add_multiple(line + slots[b] * n_pairs, x * values[b], factors, n_pairs)

    cdef void write_symmetric(self, idx n_outputs, double* out) noexcept nogil:
        """Write the whole matrix, [column, output] by [column, output]. With several outputs `out` must be zero."""
        cdef idx tile, a, b, k, l, pair, n = self.size * n_outputs, n_pairs = self.n_pairs
        cdef const double* upper
        cdef const double* lower
        cdef double* block
        cdef double* mirror
        cdef double x
        for tile in range(0, self.size, 16):  # so that both triangles stay in cache
            for b in range(tile, self.size):
                for a in range(tile, min(tile + 16, b + 1)):
                    upper = self.sums + (a * self.side + b) * n_pairs
                    lower = self.sums + (b * self.side + a) * n_pairs
                    block = out + (self.result_index[a] * n + self.result_index[b]) * n_outputs
                    mirror = out + (self.result_index[b] * n + self.result_index[a]) * n_outputs
                    if n_outputs == 1:
                        block[0] = upper[0] + lower[0] if b > self.n_dense else upper[0]
                        mirror[0] = block[0]
                        continue
                    pair = 0
                    for k in range(n_outputs):
                        for l in range(k):
                            x = upper[pair] + lower[pair] if b > self.n_dense else upper[pair]
                            block[k * n + l] = block[l * n + k] = -x
                            block[k * n + k] += x
                            block[l * n + l] += x
                            pair += 1
                    for k in range(n_outputs if a != b else 0):
                        memcpy(mirror + k * n, block + k * n, n_outputs * 8)
        if self.earlier_slot:
            self.accumulate_curves(n_outputs, out)

    cdef void accumulate_curves(self, idx n_outputs, double* out) noexcept nogil:
        """Replace each row and column of a curve by the sum of itself and the later ones."""
        cdef idx first, row, j, k, source, target, n = self.size * n_outputs
        for j in range(self.n_columns - 1, 0, -1):
            if self.slot[j] > 0 and self.earlier_slot[j]:
                source, target = self.result_index[self.slot[j]] * n_outputs * n, self.result_index[self.earlier_slot[j]] * n_outputs * n
                for k in range(n_outputs * n):
                    out[target + k] += out[source + k]
        for first in range(0, n, 8):  # several rows at a time, since each sum waits for the one before
            for j in range(self.n_columns - 1, 0, -1):
                if self.slot[j] > 0 and self.earlier_slot[j]:
                    source, target = self.result_index[self.slot[j]] * n_outputs, self.result_index[self.earlier_slot[j]] * n_outputs
                    for k in range(n_outputs):
                        for row in range(first, min(first + 8, n)):
                            out[row * n + target + k] += out[row * n + source + k]
