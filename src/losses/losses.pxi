# The losses: each maps a block's scores to residuals and curvatures, and adds to its accumulator.
# Uses: simd/{vector,elementary}.

cpdef enum Loss:
    LOGISTIC
    SOFTMAX
    SQUARED


cdef enum:
    STREAMS = 8
    ACCUMULATOR_ROWS = 512  # flush the loss after this many rows, before its product underflows


cdef struct Block:
    # A block of rows, whose intermediate values stay in cache from the scores to the gradient.
    idx n  # rows in use; the arrays are padded to a multiple of 8 rows
    idx start  # the first row, or -1 where `rows` are scattered
    idx gap  # 0 for consecutive rows; otherwise row i is start + i % STREAMS * gap + i // STREAMS
    int64_t* rows
    idx n_outputs  # scores per row: 1, or the number of classes
    idx width  # `n_outputs` rounded up to a multiple of LANES, or 1
    double* z  # [row, width]: scores
    double* residual  # [row, width]: weight times the loss's first derivative
    double* curvature  # [row, width]: weight times its second derivative
    double* y
    const double* shares  # the softmax's soft labels of all rows, as [row, class]; NULL if `y` has class codes
    double* weight
    bint weighted
    double* lanes  # one vector per class
    double* accumulator  # three vectors: the loss so far is sum(first + log1p(second / third))


cdef inline vec wrong_share(vec z, vec y) noexcept nogil:
    """The label's probability of the class that the sign of z does not predict."""
    return vif_negative(z, y, 1.0 - y)


cdef void apply_logistic_loss(const Block* block) noexcept nogil:
    cdef double* residual = block.residual
    cdef double* curvature = block.curvature
    cdef const double* scores = block.z
    cdef const double* labels = block.y
    cdef const double* weights = block.weight
    cdef bint weighted = block.weighted
    cdef vec loss = vload(block.accumulator), one_minus_product = vload(block.accumulator + LANES), product = vload(block.accumulator + 2 * LANES)
    cdef vec z, scale, likely, unlikely, mismatch, r, weight
    cdef Odds odds
    cdef idx i, n = round_up(block.n, 8)
    for i in range(block.n, n):
        block.z[i], block.y[i] = -800, 0  # padding with no loss and no residual
    for i from 0 <= i < n by LANES:
        store_reduced(residual, curvature, i, reduce_for_exp(-vabs(vload(scores + i))))
    for i from 0 <= i < n by LANES:
        z, odds = vload(scores + i), odds_of(load_reduced(residual, curvature, i))
        scale = vsplat(1) / (odds.likely + odds.unlikely)
        likely, unlikely = odds.likely * scale, odds.unlikely * scale
        mismatch = wrong_share(z, vload(labels + i))
        r = mismatch - unlikely  # never 1 - p, which would lose a small residual
        r = vif_negative(z, -r, r)
        if weighted:
            weight = vload(weights + i)
            loss += weight * (mismatch * vabs(z) + log1p_nonnegative(odds.unlikely / odds.likely))
            vstore(residual + i, weight * r)
            vstore(curvature + i, weight * likely * unlikely)
        else:
            # A sum of logs is the log of a product. Accumulating 1 - product too keeps small losses accurate.
            loss += mismatch * vabs(z)
            one_minus_product += product * unlikely
            product *= likely
            vstore(residual + i, r)
            vstore(curvature + i, likely * unlikely)
    vstore(block.accumulator, loss)
    vstore(block.accumulator + LANES, one_minus_product)
    vstore(block.accumulator + 2 * LANES, product)


cdef void apply_squared_loss(const Block* block) noexcept nogil:
    cdef double loss = 0, error, weight
    cdef idx i
    for i in range(block.n):
        error = block.z[i] - block.y[i]
        weight = block.weight[i] if block.weighted else 1.0
        loss += weight * error * error
        block.residual[i], block.curvature[i] = weight * error, weight
    for i in range(block.n, round_up(block.n, 8)):
        block.residual[i] = block.curvature[i] = 0
    block.accumulator[0] += loss / 2


cdef inline vec exponentiate(const Block* block, idx first, vec* max_score) noexcept nogil:
    """Write exp(z - max_score) of LANES rows to `block.lanes`; return the sum over classes minus 1."""
    cdef const double* z = block.z + first * block.width
    cdef double* lanes = block.lanes
    cdef vec zero = vsplat(0), maximum = vsplat(-INFINITY), other_sum = zero, ties = vsplat(-1), x, e
    cdef idx k, width = block.width
    for k in range(block.n_outputs):
        x = vgather(z + k, width)
        vstore(lanes + k * LANES, x)
        maximum = vat_least(x, maximum)
    for k in range(block.n_outputs):
        x = vload(lanes + k * LANES)
        e = exp_nonpositive(x - maximum)
        vstore(lanes + k * LANES, e)
        other_sum += vif_equal(x, maximum, zero, e)
        ties += vif_equal(x, maximum, vsplat(1), zero)
    max_score[0] = maximum
    return other_sum + ties


cdef void apply_softmax_loss(const Block* block) noexcept nogil:
    cdef vec loss = vsplat(0), max_score, other_sum, scale, weight, label, e, complement, probability
    cdef double label_scores[LANES]
    cdef idx i, k, offset, width = block.width
    for i in range(block.n, round_up(block.n, 8)):
        block.weight[i] = block.y[i] = 0
        memset(block.z + i * width, 0, width * 8)
    for i from 0 <= i < block.n by LANES:
        other_sum = exponentiate(block, i, &max_score)
        scale = vsplat(1) / (1.0 + other_sum)
        weight, label = vload(block.weight + i), vload(block.y + i)
        for k in range(LANES):
            label_scores[k] = block.z[(i + k) * width + <idx>block.y[i + k]]
        loss += weight * (log1p_nonnegative(other_sum) + (max_score - vload(label_scores)))
        for k in range(block.n_outputs):
            e, offset = vload(block.lanes + k * LANES), i * width + k
            complement = (other_sum + (1.0 - e)) * scale  # 1 - p, accurate for the most probable class
            probability = e * scale
            vscatter(block.residual + offset, width, weight * vif_equal(label, vsplat(k), -complement, probability))
            vscatter(block.curvature + offset, width, weight * probability * complement)
    vadd(block.accumulator, loss)


cdef void apply_soft_label_loss(const Block* block) noexcept nogil:
    """The softmax's cross-entropy against block.shares."""
    cdef vec loss = vsplat(0), max_score, other_sum, scale, weight, share, e, complement, probability
    cdef double shares[LANES]
    cdef idx i, k, lane, offset, width = block.width, n_outputs = block.n_outputs
    for i in range(block.n, round_up(block.n, 8)):
        block.weight[i] = 0
        memset(block.z + i * width, 0, width * 8)
    for i from 0 <= i < block.n by LANES:
        other_sum = exponentiate(block, i, &max_score)
        scale, weight = vsplat(1) / (1.0 + other_sum), vload(block.weight + i)
        loss += weight * log1p_nonnegative(other_sum)
        for k in range(n_outputs):
            for lane in range(LANES):
                shares[lane] = block.shares[block.rows[min(i + lane, block.n - 1)] * n_outputs + k]
            share, e, offset = vload(shares), vload(block.lanes + k * LANES), i * width + k
            complement, probability = (other_sum + (1.0 - e)) * scale, e * scale
            loss += weight * share * (max_score - vgather(block.z + offset, width))
            vscatter(block.residual + offset, width, weight * ((1.0 - share) * probability - share * complement))
            vscatter(block.curvature + offset, width, weight * probability * complement)
    vadd(block.accumulator, loss)


cdef inline void apply_loss(Loss loss, const Block* block) noexcept nogil:
    if loss == LOGISTIC:
        apply_logistic_loss(block)
    elif loss == SOFTMAX and block.shares:
        apply_soft_label_loss(block)
    elif loss == SOFTMAX:
        apply_softmax_loss(block)
    else:
        apply_squared_loss(block)


cdef inline void reset_accumulator(const Block* block) noexcept nogil:
    memset(block.accumulator, 0, 2 * LANES * 8)
    vstore(block.accumulator + 2 * LANES, vsplat(1))


cdef inline double flush_loss(const Block* block) noexcept nogil:
    cdef const double* accumulator = block.accumulator
    cdef double loss = vsum(vload(accumulator) + log1p_nonnegative(vload(accumulator + LANES) / vload(accumulator + 2 * LANES)))
    reset_accumulator(block)
    return loss


cdef void write_probabilities(const Block* block, bint logarithm, double* out, idx step) noexcept nogil:
    """Write each class's probability to out[row * step + class], for rows rounded up to vectors."""
    cdef vec z, first, second, max_score, normalizer
    cdef RangeReduced reduced
    cdef idx i, k
    for i from 0 <= i < block.n by LANES:
        if block.n_outputs == 1:
            z = vload(block.z + i)
            reduced = reduce_for_exp(-vabs(z))
            if logarithm:
                normalizer = log1p_nonnegative(exp_of(reduced))
                first, second = log_sigmoid(-z, normalizer), log_sigmoid(z, normalizer)
            else:
                first, second = sigmoid(-z, odds_of(reduced)), sigmoid(z, odds_of(reduced))
            vscatter(out + i * step, step, first)
            vscatter(out + i * step + 1, step, second)
            continue
        normalizer = exponentiate(block, i, &max_score)
        normalizer = log1p_nonnegative(normalizer) if logarithm else vsplat(1) / (1.0 + normalizer)
        for k in range(block.n_outputs):
            if logarithm:
                z = (vgather(block.z + i * block.width + k, block.width) - max_score) - normalizer
                z = vat_least(z, vsplat(-DBL_MAX))  # two finite scores can differ by infinity
            else:
                z = vload(block.lanes + k * LANES) * normalizer
            vscatter(out + i * step + k, step, z)
