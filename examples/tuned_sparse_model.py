"""Cross-validate an L1 penalty that keeps few features. Needs pandas. Writes tuning.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogreg import LogisticRegressionCV, plot

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# "1se" takes the strongest penalty that scores within one standard error of the best.
search = LogisticRegressionCV(alphas=np.geomspace(200, 0.2, 30), l1_ratios=[1.0], rule="1se")
model = make_pipeline(StandardScaler(), search).fit(X_train, y_train)

kept = X.columns[search.coef_[0] != 0]
print(f"alpha = {search.alpha_:.3g} keeps {len(kept)} of {X.shape[1]}: {', '.join(kept)}")
print(f"Held-out accuracy: {np.mean(model.predict(X_test) == y_test):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10.5, 3.6), layout="constrained")
plot.validation_curve(model, ax=left)
plot.path(model, ax=right, n_labels=7)
figure.savefig("tuning.png", dpi=90)
