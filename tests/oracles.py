"""Generated problems, and plain NumPy statements of what a fit must achieve."""

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax


def make(n=200, d=5, classes=2, seed=0, signal=1.0):
    """Correlated columns, and labels drawn from a true model."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    z = X @ rng.standard_normal((d, classes)) * signal / np.sqrt(d)
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def make_sparse(n, d, per_row, classes=2, seed=0):
    """Like word counts: a few columns are common and most are rare."""
    rng = np.random.default_rng(seed)
    columns = (d ** rng.random(n * per_row)).astype(int) - 1
    X = sp.csr_array((rng.random(n * per_row), (np.arange(n).repeat(per_row), columns)), (n, d))
    z = X @ rng.standard_normal((d, classes))
    y = (z - z.mean(axis=0) + rng.gumbel(size=z.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


class Objective:
    """The documented objective, on dense centred columns."""

    def __init__(
        self, X, y, alpha=1.0, l1_ratio=0.0, sample_weight=None, offset=None,
        penalty_factor=1.0, bounds=(-np.inf, np.inf), fit_intercept=True, standardize=False,
    ):  # fmt: skip
        X = np.array(X.toarray() if sp.issparse(X) else X, dtype=np.float64)
        classes, self.y = np.unique(y, return_inverse=True)
        self.K = 1 if len(classes) == 2 else len(classes)
        self.weight = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
        self.offset = 0 if offset is None else np.reshape(offset, (len(X), -1))
        self.centre = np.median(X, axis=0) * fit_intercept
        self.X = np.column_stack([X - self.centre, np.full(len(X), float(fit_intercept))])
        scale = np.ones(X.shape[1])
        if standardize:
            mean = np.average(X - X[0], axis=0, weights=self.weight)
            scale = np.sqrt(np.average((X - X[0] - mean) ** 2, axis=0, weights=self.weight))
            scale[scale == 0] = 1

        def entries(values, last):
            return np.append(np.broadcast_to(values, X.shape[1]), last).repeat(self.K)

        self.ridge = entries(alpha * (1 - l1_ratio) * np.multiply(penalty_factor, scale**2), 0)
        self.l1 = entries(alpha * l1_ratio * np.multiply(penalty_factor, scale), 0)
        self.lower, self.upper = entries(bounds[0], -np.inf), entries(bounds[1], np.inf)

    def theta(self, coef, intercept):
        return np.append(coef.T, intercept + coef @ self.centre)

    def log_p(self, theta):
        z = self.X @ theta.reshape(-1, self.K) + self.offset
        if self.K == 1:
            return -np.logaddexp(0, np.column_stack([z, -z]))
        return log_softmax(z, axis=1)

    def value(self, theta):
        loss = -self.weight @ self.log_p(theta)[np.arange(len(self.y)), self.y]
        return loss + self.ridge @ theta**2 / 2 + self.l1 @ abs(theta)

    def gradient(self, theta):
        residual, own = np.exp(self.log_p(theta)), (np.arange(len(self.y)), self.y)
        residual[own] = 0
        residual[own] = -residual.sum(axis=1)
        residual = self.weight[:, None] * residual[:, -self.K :]
        return (self.X.T @ residual).ravel() + self.ridge * theta

    def hessian(self, theta):
        p = np.exp(self.log_p(theta))
        blocks = np.empty((self.X.shape[1], self.K, self.X.shape[1], self.K))
        for a in range(self.K):
            for b in range(a + 1):
                rest = np.delete(p, a - self.K, axis=1).sum(axis=1) if a == b else -p[:, b]
                row_weight = self.weight * p[:, a - self.K] * rest
                blocks[:, a, :, b] = blocks[:, b, :, a] = (self.X.T * row_weight) @ self.X
        return blocks.reshape(len(theta), -1) + np.diag(self.ridge)

    def improve(self, theta, steps=30):
        """Projected Newton on the entries that the optimality conditions let move."""
        for _ in range(steps):
            gradient, value = self.gradient(theta), self.value(theta)
            side = np.where(theta != 0, np.sign(theta), -np.sign(gradient))
            slope = gradient + self.l1 * side
            low = np.maximum(self.lower, np.where((self.l1 > 0) & (side > 0), 0, -np.inf))
            high = np.minimum(self.upper, np.where((self.l1 > 0) & (side < 0), 0, np.inf))
            free = ~(((theta <= low) & (slope >= 0)) | ((theta >= high) & (slope <= 0)))
            hessian = self.hessian(theta)[np.ix_(free, free)]
            root = np.sqrt(hessian.diagonal()) + 1e-150
            scaled, best = hessian / root / root[:, None], theta
            for damping in (1e-12, 1e-4, 1):
                step = np.zeros(len(theta))
                step[free] = (
                    -np.linalg.solve(scaled + damping * np.eye(len(root)), slope[free] / root)
                    / root
                )
                for length in 0.25 ** np.arange(5):
                    trial = np.clip(theta + length * step, low, high)
                    if self.value(trial) < value * (1 - 1e-12):
                        best = trial
                        break
                if best is not theta or -slope @ step < 1e-12 * value:
                    break
            if best is theta:
                break
            theta = best
        return theta


def gap(model, X, y, sample_weight=None, offset=None, **penalty):
    """The model's height above the best that NumPy finds from there, over the promised gap."""
    objective = Objective(X, y, sample_weight=sample_weight, offset=offset, **penalty)
    theta = objective.theta(model.coef_, model.intercept_)
    assert (objective.lower <= theta).all() and (theta <= objective.upper).all()
    with np.errstate(all="ignore"):
        best = objective.value(objective.improve(theta))
    return (objective.value(theta) - best) / min(1e-6 * best, 0.01 * objective.weight.mean())


def fit_checked(X, y, sample_weight=None, offset=None, **penalty):
    from fastlogreg import LogisticRegression

    model = LogisticRegression(**penalty).fit(X, y, sample_weight, offset)
    assert model.converged_
    assert gap(model, X, y, sample_weight, offset, **penalty) <= 1
    return model
