# Coordinate descent on a quadratic model under the penalty, with the Hessian left implicit.
# Uses: solvers/penalty, matrix/{matrix,sparse}.

# A rare column's few rows may have little curvature, which sends a Newton step far past the optimum.
cdef double MAX_SCORE_CHANGE = 2  # that one coordinate may cause in its typical row
cdef double NEGLIGIBLE_SQUARE = 3e-3  # of a column's mean curvature-weighted square


@cython.final
@cython.no_gc
cdef class CoordinateDescent:
    """Row column_rows[j] of `transposed` is column j of the data. Coordinates are indices into theta.

    `factors` is [output, row]: the root of each row's curvature for one output, and for several its
    probabilities, with the rows' `weights` apart.

    The intercepts follow each move, as if the columns were centered, which saves most sweeps. Their
    `shift` is kept in coordinates that `whiten` their Hessian; `whitened` is probabilities @ whiten.
    """

    cdef const Sparse* sparse
    cdef Penalty penalty
    cdef idx n_outputs, width, n_rows, count
    cdef const int64_t* column_rows
    cdef const double* factors
    cdef const double* weights
    cdef const double* whiten
    cdef const double* whitened
    cdef const double* gradient
    cdef const double* origin
    cdef double* x
    cdef double* shift
    cdef double relaxation
    cdef const int64_t* coordinates  # those that may move; the next three arrays have an entry for each
    cdef double* curvature  # computed at the first visit
    cdef double* radius  # of the trust region
    cdef double* coupling  # [index, width]: its entries of the Hessian with the shift
    cdef double* changes  # [output, row]: a row's factor times its change in score
    cdef double* mean_change  # of a row's scores, under its probabilities
    cdef double* scaled  # for one output: the entries times their rows' factors
    cdef int32_t* scaled_rows
    cdef idx* lengths  # of each coordinate's part of those two
    cdef Arena arena
    cdef object owners

    def __init__(self, Matrix transposed, column_rows, coordinates, rows, intercepts, Penalty penalty, origin, gradient, x, workspace):
        scaled, scaled_rows = workspace
        factors, weights, whitened = rows
        whiten, shift = intercepts
        cdef idx n = transposed.n_columns, n_outputs = penalty.n_outputs, size = penalty.size
        self.owners = (transposed, column_rows, coordinates, rows, intercepts, origin, gradient, x, workspace)
        self.sparse, self.scaled = &transposed.sparse, get_output(scaled, transposed.sparse.starts[transposed.n_rows])
        self.penalty, self.n_outputs, self.n_rows = penalty, n_outputs, n
        self.width = 1 if n_outputs == 1 else round_up(n_outputs, LANES)
        self.count, self.coordinates = len(coordinates), <const int64_t*>get_address(coordinates, 8, len(coordinates))
        self.column_rows = <const int64_t*>get_address(column_rows, 8, penalty.n_columns - 1)
        self.factors, self.weights = get_input(factors, n_outputs * n), get_input(weights, n)
        self.whiten, self.whitened = get_input(whiten, n_outputs * n_outputs), get_input(whitened, n_outputs * n)
        self.gradient, self.origin = get_input(gradient, size), get_input(origin, size)
        self.x, self.shift = get_output(x, size), get_output(shift, n_outputs)
        self.arena = Arena.__new__(Arena)
        self.curvature, self.radius = self.arena.allocate_zeros(self.count), self.arena.allocate_zeros(self.count)
        self.scaled_rows = <int32_t*>get_address(scaled_rows, 4, transposed.sparse.starts[transposed.n_rows], True)
        self.lengths = <idx*>self.arena.allocate_zeros(self.count)
        self.coupling = self.arena.allocate_zeros(self.count * self.width)
        self.changes, self.mean_change = self.arena.allocate_zeros(n_outputs * n), self.arena.allocate_zeros(n)

    def sweep(self, double relaxation):
        """Visit each coordinate, over-relaxing its move by this factor. Return about the model's decrease."""
        cdef idx index, row, first, n
        cdef double gain = 0, move
        self.relaxation = relaxation
        with nogil:
            for index in range(self.count):
                row = self.column_rows[self.coordinates[index] if self.n_outputs == 1 else self.coordinates[index] // self.n_outputs]
                first = self.sparse.starts[row]
                n = self.sparse.starts[row + 1] - first
                if self.n_outputs == 1:
                    self.prefetch_column(self.column_rows[self.coordinates[min(index + 1, self.count - 1)]])
                    move = self.visit_logistic(index, first, n)
                else:
                    move = self.visit_softmax(index, first, n)
                gain += self.curvature[index] * move * move / 2
        return gain

    def get_curvatures(self):
        """After a sweep: the Hessian's diagonal once the intercepts are eliminated, and the `coupling`."""
        coupling = view_doubles(self.coupling, self.count * self.width).reshape(self.count, self.width)
        return view_doubles(self.curvature, self.count).copy(), coupling[:, : self.n_outputs].copy()

    def shift_classes(self, columns):
        """Shift the coefficients of each of `columns` over the classes as one. Return the model's decrease."""
        cdef const int64_t* indices = <const int64_t*>get_address(columns, 8, len(columns))
        cdef double gain = 0
        cdef idx i
        for i in range(len(columns)):
            gain += self.shift_column(indices[i])
        return gain

    cdef double shift_column(self, idx column) noexcept nogil:
        cdef idx j, first = column * self.n_outputs
        cdef Term term = self.penalty.get_term(column)
        cdef double shift = solve_class_shift(term, self.x + first, self.n_outputs), gain = 0, old, new
        for j in range(first, first + self.n_outputs if shift else first):
            old, new = self.x[j], clip(self.x[j] + shift, term)
            self.x[j], gain = new, gain + term.l1 * (fabs(old) - fabs(new)) + term.ridge * (old - new) * (old + new) / 2
        return max(gain, 0)

    cdef inline void prefetch_column(self, idx row) noexcept nogil:
        """Columns come in random order, so the hardware cannot predict the next."""
        cdef idx line, first = self.sparse.starts[row]
        for line in range(0, min(4 * (self.sparse.starts[row + 1] - first), 512), 64):
            prefetch(self.scaled_rows + first, line)
            prefetch(self.scaled + first, 2 * line)
            prefetch(self.scaled + first, 2 * line + 64)

    cdef inline void set_curvature(self, idx index, double squares, double magnitudes) noexcept nogil:
        """From the coupling, and the sums of x^2 and |x| weighted by the rows' curvatures."""
        cdef const double* coupling = self.coupling + index * self.width
        cdef idx j = self.coordinates[index]
        self.radius[index] = max(MAX_SCORE_CHANGE * magnitudes / squares, fabs(self.origin[j])) if squares else INFINITY
        squares = max(squares - dot(coupling, coupling, self.n_outputs), 1e-10 * squares)
        self.curvature[index] = squares + self.penalty.ridge[j // self.n_outputs]

    cdef inline double move_coordinate(self, idx index, double slope, idx n_outputs) noexcept nogil:
        cdef idx k, j = self.coordinates[index]
        cdef Term term = self.penalty.get_term(j // n_outputs)
        cdef const double* coupling = self.coupling + index * self.width
        cdef double old = self.x[j], origin = self.origin[j], new, relaxed
        cdef double radius = max(self.radius[index], fabs(old - origin))  # a class shift may have left the region
        slope += self.gradient[j] + term.ridge * (old - origin)
        for k in range(n_outputs):
            slope += coupling[k] * self.shift[k]
        new = solve_coordinate(term, old, slope, self.curvature[index])
        relaxed = old + self.relaxation * (new - old)
        if old * new > 0 and old * relaxed > 0 and term.lower < relaxed < term.upper:
            new = relaxed
        if fabs(new - origin) > radius:
            new = origin + copysign(radius, new - origin)
        self.x[j] = new
        for k in range(n_outputs):
            self.shift[k] -= (new - old) * coupling[k]
        return new - old

    cdef double visit_logistic(self, idx index, idx first, idx n) noexcept nogil:
        cdef double* scaled = self.scaled + first
        cdef int32_t* rows = self.scaled_rows + first
        if self.curvature[index] == 0:
            self.scale_column(index, first, n)
        cdef double move = self.move_coordinate(index, dot_sparse(scaled, rows, 0, self.lengths[index], self.changes), 1)
        if move:
            add_sparse_multiple(scaled, rows, 0, self.lengths[index], move, self.changes, 0)
        return move

    cdef void scale_column(self, idx index, idx first, idx n) noexcept nogil:
        """Multiply a column by its rows' factors, and leave out the rows in which that is negligible."""
        cdef const double* entries = <const double*>self.sparse.values + first
        cdef const int32_t* rows = self.sparse.columns + first
        cdef double* scaled = self.scaled + first
        cdef int32_t* scaled_rows = self.scaled_rows + first
        cdef const double* roots = self.factors
        cdef vec coupling = vsplat(0), squares = coupling, magnitudes = coupling, root, entry
        cdef double threshold, value
        cdef idx at, count = 0
        for at in range(n):
            scaled[at] = roots[rows[at]]
        for at from 0 <= at < n by LANES:
            root = load(scaled + at, n - at)
            entry = root * load(entries + at, n - at)
            store(scaled + at, n - at, entry)
            coupling, squares, magnitudes = coupling + entry * root, squares + entry * entry, magnitudes + vabs(entry) * root
        self.coupling[index] = vsum(coupling) * self.whiten[0]
        self.set_curvature(index, vsum(squares), vsum(magnitudes))
        threshold = sqrt(NEGLIGIBLE_SQUARE * vsum(squares) / n) if n else 0
        for at in range(n):
            value = scaled[at]
            scaled[count], scaled_rows[count] = value, rows[at]
            count += fabs(value) > threshold
        self.lengths[index] = count

    cdef double visit_softmax(self, idx index, idx first, idx n) noexcept nogil:
        cdef idx at, row, k, n_outputs = self.n_outputs, own = self.coordinates[index] % n_outputs
        cdef const double* entries = <const double*>self.sparse.values + first
        cdef const int32_t* rows = self.sparse.columns + first
        cdef const double* p = self.factors + own * self.n_rows
        cdef const double* weights = self.weights
        cdef double* changes = self.changes + own * self.n_rows
        cdef double* mean_change = self.mean_change
        cdef double slope = 0, squares = 0, magnitudes = 0, move, change
        cdef vec coupling, own_row
        if self.curvature[index] == 0:
            for k from 0 <= k < n_outputs by LANES:
                coupling, own_row = vsplat(0), load(self.whiten + own * n_outputs + k, n_outputs - k)
                for at in range(n):
                    row = rows[at]
                    change = entries[at] * weights[row] * p[row]
                    coupling += change * (own_row - load(self.whitened + row * n_outputs + k, n_outputs - k))
                    if not k:
                        change *= 1 - p[row]
                        squares, magnitudes = squares + change * entries[at], magnitudes + fabs(change)
                vstore(self.coupling + index * self.width + k, coupling)
            self.set_curvature(index, squares, magnitudes)
        for at in range(n):
            slope += entries[at] * (changes[rows[at]] - p[rows[at]] * mean_change[rows[at]])
        move = self.move_coordinate(index, slope, n_outputs)
        for at in range(n if move else 0):
            row = rows[at]
            change = move * entries[at] * p[row] * weights[row]
            changes[row] += change
            mean_change[row] += change
        return move
