"""Underfitting, overfitting and its three cures. Writes overfitting.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from fastlogreg import LogisticRegression, plot

X, y = make_moons(2000, noise=0.25, random_state=0)
X_new, y_new = make_moons(5000, noise=0.25, random_state=1)

# With no penalty at all, degree 9 separates 100 rows and its weights have no finite optimum.
FAINT = 1e-6
fits = {
    "Underfit: degree 1": (1, FAINT, 100),
    "Overfit: degree 9": (9, FAINT, 100),
    "More data: 2,000 rows": (9, FAINT, 2000),
    "Fewer features: degree 3": (3, FAINT, 100),
    "Regularised: alpha = 0.1": (9, 0.1, 100),
}

figure = plt.figure(figsize=(10, 6.4), layout="constrained")
panels = figure.subplot_mosaic(".aabb.;ccddee")
for key, (name, (degree, alpha, rows)) in zip("abcde", fits.items(), strict=True):
    model = make_pipeline(
        PolynomialFeatures(degree, include_bias=False),
        StandardScaler(),
        LogisticRegression(alpha=alpha),
    ).fit(X[:rows], y[:rows])
    result = (
        f"{model.score(X[:rows], y[:rows]):.0%} training, {model.score(X_new, y_new):.0%} held out"
    )
    plot.decision_boundary(model, X[:rows], y[:rows], panels[key], max_points=300, colorbar=False)
    panels[key].set(title=f"{name}\n{result}", xlabel="", ylabel="")
    print(f"{name:26}{result}")
figure.savefig("overfitting.png", dpi=80)
