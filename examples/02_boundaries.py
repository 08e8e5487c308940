"""Straight and curved boundaries, from weights chosen by hand. Writes boundaries.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastlogreg import Descent, plot


def compute_winding_features(X):
    x1, x2 = X.T
    return np.column_stack([x2, x1, x1**3, x1**5])


shapes = {
    "$x_1 + x_2 = 3$": (Descent(w=[1, 1], b=-3), np.asarray, (-0.5, 3.5)),
    "$x_1^2 + x_2^2 = 1$": (Descent(w=[1, 1], b=-1), np.square, (-2, 2)),
    "$x_1^2 + 4 x_2^2 = 3$": (Descent(w=[1, 4], b=-3), np.square, (-2, 2)),
    "$x_2 = 2 x_1 - 2.5 x_1^3 + 0.5 x_1^5$": (
        Descent(w=[1, -2, 2.5, -0.5]),
        compute_winding_features,
        (-2, 2),
    ),
}

random = np.random.default_rng(0)
figure, panels = plt.subplots(2, 2, figsize=(7, 7), layout="constrained")
for ax, (equation, (model, features, limits)) in zip(panels.flat, shapes.items(), strict=True):
    X = random.uniform(*limits, size=(70, 2))
    y = model.predict(features(X))
    plot.decision_boundary(model, X, y, ax=ax, transform=features, colorbar=False)
    ax.set(title=equation, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    print(f"{equation.strip('$')}: w = {model.w}, b = {model.b}")
figure.savefig("boundaries.png", dpi=80)
