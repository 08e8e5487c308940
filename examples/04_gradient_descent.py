"""Learning rates, feature scaling and Newton's method. Writes descent.png."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from fastlogreg import Descent, cost, gradient_descent, plot, sigmoid

random = np.random.default_rng(0)
X = random.normal(loc=[3, 100], scale=[1, 30], size=(200, 2))
y = random.random(200) < sigmoid(2 * (X[:, 0] - 3) + (X[:, 1] - 100) / 20)
scaled = StandardScaler().fit_transform(X)


def run_newton(X, y, steps):
    X1 = np.column_stack([np.ones(len(X)), X])
    theta = np.zeros(X1.shape[1])
    costs = [cost(X1, y, theta)]
    for _ in range(steps):
        f = sigmoid(X1 @ theta)
        hessian = X1.T @ (X1 * (f * (1 - f))[:, None])
        theta -= np.linalg.solve(hessian, X1.T @ (f - y))
        costs.append(cost(X1, y, theta))
    return Descent(theta[1:], theta[0], np.array(costs))


figure, (rates, scaling) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for name, rate in ("too low", 0.03), ("right", 2), ("too high", 40):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the cost rises
        descent = gradient_descent(scaled, y, learning_rate=rate, n_iter=40, tol=0)
    plot.learning_curve(descent, ax=rates, label=f"{rate}: {name}")
rates.set(title="Three learning rates", ylim=(0.3, 2.5))

runs = {
    "descent, raw features": gradient_descent(X, y, n_iter=40, tol=0),
    "descent, scaled features": gradient_descent(scaled, y, n_iter=40, tol=0),
    "Newton, raw features": run_newton(X, y, steps=6),
}
for name, descent in runs.items():
    plot.learning_curve(descent, ax=scaling, label=name)
    print(f"{name}: J = {descent.costs[-1]:.6f} after {len(descent.costs) - 1} steps")
scaling.set_title("Scaling, and Newton's method")
figure.savefig("descent.png")
