"""A penalty on the highest powers alone, and how weights shrink. Writes shrinkage.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from fastlogreg import LogisticRegression, gradient_descent, plot

figure, (free, held, linear) = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
X, y = (part[:100] for part in make_moons(2000, noise=0.25, random_state=0))
powers = PolynomialFeatures(9, include_bias=False).fit(X)
is_high = powers.powers_.sum(axis=1) > 3
for ax, title, on_high in (free, "Degree 9", 1e-6), (held, "Powers over 3 penalised", 1000):
    classifier = LogisticRegression(penalty_factor=np.where(is_high, on_high, 1e-6))
    model = make_pipeline(powers, StandardScaler(), classifier).fit(X, y)
    plot.decision_boundary(model, X, y, ax=ax, colorbar=False).set_title(title)
    print(
        f"{title}: the largest high-power weight is {abs(classifier.coef_[0, is_high]).max():.3g}"
    )

random = np.random.default_rng(0)
x = np.linspace(-1, 1, 10)[:, None]
target = np.sin(2.5 * x[:, 0]) + random.normal(scale=0.35, size=10)
features = make_pipeline(PolynomialFeatures(7, include_bias=False), StandardScaler()).fit(x)
grid = np.linspace(-1, 1, 200)[:, None]
linear.scatter(x, target, color="0.3")
for lambda_, style in (0, "--"), (0.3, "-"), (100, "-."):
    descent = gradient_descent(
        features.transform(x), target, loss="squared", lambda_=lambda_, n_iter=30_000, tol=0
    )
    linear.plot(grid, descent.predict(features.transform(grid)), style, label=f"λ = {lambda_}")
    print(f"Linear regression with lambda_={lambda_}: |w| = {np.linalg.norm(descent.w):.2f}")
linear.set(title="Linear regression, degree 7", xlabel="x", ylabel="y")
linear.legend(fontsize="small")
figure.savefig("shrinkage.png", dpi=90)
