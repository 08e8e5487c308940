"""An oracle for the duality gap that shares no code with the package.

Any feasible point bounds the optimum from above, so a point below `objective * (1 - relative_gap_)`
refutes a certificate. Candidates come from a projected Newton method on an SVD, started from zero,
and every objective that is compared is evaluated in extended precision.
"""

import numpy as np
from oracles import Objective


def compute_exact_value(objective, theta):
    """Also return the objective's sensitivity to rounding each product in the scores."""
    X, table = objective.X.astype(np.longdouble), theta.reshape(-1, objective.K)
    z = X @ table.astype(np.longdouble) + objective.offset
    z = np.column_stack([0 * z, z]) if objective.K == 1 else z
    z -= z[np.arange(len(z)), objective.y][:, None]
    top = z.max(axis=1, keepdims=True)
    terms = np.exp(z - top)
    terms[np.arange(len(z)), z.argmax(axis=1)] = 0
    losses = top[:, 0] + np.log1p(terms.sum(axis=1))
    penalty = objective.ridge @ theta**2 / 2 + objective.l1 @ abs(theta)
    errors = (abs(objective.X) @ abs(table)).max(axis=1) * -np.expm1(-losses) * objective.weight
    return float(objective.weight @ losses + penalty), float(np.linalg.norm(errors)) * 2**-52


def compute_hessian_root(objective, theta):
    """A matrix whose Gram matrix is the Hessian."""
    p, X = np.exp(objective.log_p(theta)), objective.X * np.sqrt(objective.weight)[:, None]
    if objective.K == 1:
        rows = X * np.sqrt(p.prod(axis=1))[:, None]
    else:
        factors = np.sqrt(p)[:, :, None] * (np.eye(objective.K) - p[:, None])
        rows = np.einsum("ij,ikl->ikjl", X, factors).reshape(-1, len(theta))
    return np.vstack([rows, np.diag(np.sqrt(objective.ridge))])


def solve_newton_system(root, slope):
    norms = np.linalg.norm(root, axis=0) + 1e-150
    scaled = root / norms
    if len(slope) >= 250:
        gram = scaled.T @ scaled
        for damping in (1e-12, 1e-6, 1e-2):
            yield -np.linalg.solve(gram + damping * np.eye(len(gram)), slope / norms) / norms
        return
    values, basis = np.linalg.eigh(scaled.T @ scaled)
    if len(values) and values[0] < 1e-11:
        _, singular, rows = np.linalg.svd(np.linalg.qr(scaled, "r"))
        values, basis = singular**2, rows.T
        floor = 1e-24
    else:
        floor = 1e-13
    projected = basis.T @ (slope / norms)
    for damping in (floor, 1e-8, 1e-3, 1):
        yield -basis @ (projected / (np.maximum(values, 0) + damping)) / norms


@np.errstate(all="ignore")
def minimize(objective, theta, max_iter):
    theta = theta.clip(objective.lower, objective.upper)
    for _ in range(max_iter):
        gradient, value = objective.gradient(theta), objective.value(theta)
        side = np.where(theta != 0, np.sign(theta), -np.sign(gradient))
        slope, has_l1 = gradient + objective.l1 * side, objective.l1 > 0
        low = np.maximum(objective.lower, np.where(has_l1 & (side > 0), 0, -np.inf))
        high = np.minimum(objective.upper, np.where(has_l1 & (side < 0), 0, np.inf))
        is_free = ~(((theta <= low) & (slope >= 0)) | ((theta >= high) & (slope <= 0)))
        root, best, best_value = compute_hessian_root(objective, theta)[:, is_free], theta, value
        if not np.isfinite(root).all():
            break
        for free_step in solve_newton_system(root, slope[is_free]):
            step = np.zeros(len(theta))
            step[is_free] = free_step
            for lengths in (2.0 ** np.arange(8), 0.2 ** np.arange(1, 6)):
                for length in lengths:
                    trial = np.clip(theta + length * step, low, high)
                    if (trial_value := objective.value(trial)) < best_value:
                        best, best_value = trial, trial_value
                    elif best is not theta or length >= 1:
                        break
                if best is not theta:
                    break
            if best_value < value * (1 - 1e-13):
                break
        theta = best
        if not best_value < value * (1 - 1e-13):
            break
    return theta


def find_candidates(problem, objective):
    """The oracle's optimum from zero, and from the optimum without any outliers."""
    zero = np.zeros(len(objective.ridge))
    max_iter = 40 if len(zero) ** 2 * len(objective.y) * objective.K < 1e7 else 12
    candidates = [minimize(objective, zero, max_iter)]
    if problem.family == "huge_cells":
        weight, objective.weight = objective.weight, objective.weight * ~problem.outlier_rows
        start = minimize(objective, zero, max_iter)
        objective.weight = weight
        candidates.append(minimize(objective, start, max_iter))
    return candidates


def build_objective(problem):
    """Rows of zero weight are dropped first, so that they cannot affect the oracle's centering."""
    kept = np.flatnonzero(problem.rows.get("sample_weight", np.ones(len(problem.y))))
    rows = {name: values[kept] for name, values in problem.rows.items()}
    objective = Objective(problem.X[kept], problem.y[kept], **rows, **problem.options)
    return problem._replace(outlier_rows=problem.outlier_rows[kept]), objective


def measure_gap(model, objective, candidates, polishes=True):
    """Return the model's objective, and its height above the best point found, less rounding."""
    theta = objective.theta(model.coef_, model.intercept_)
    assert (objective.lower <= theta).all() and (theta <= objective.upper).all()
    candidates = [*candidates, minimize(objective, theta, 3)] if polishes else candidates
    value, noise = compute_exact_value(objective, theta)
    best, best_noise = min(compute_exact_value(objective, other) for other in candidates)
    return value, value - best - 4 * (noise + best_noise) - 1e-13 * value
