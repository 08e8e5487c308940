"""One-vs-rest beside softmax. Writes classes.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

from fastlogreg import LogisticRegression, plot

iris = load_iris()
X, y = iris.data[:, 2:], iris.target_names[iris.target]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

models = {"One-vs-rest": OneVsRestClassifier(LogisticRegression()), "Softmax": LogisticRegression()}
figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for ax, (name, model) in zip(panels, models.items(), strict=True):
    model.fit(X_train, y_train)
    plot.decision_boundary(model, X, y, ax=ax)
    ax.set(title=name, xlabel=iris.feature_names[2], ylabel=iris.feature_names[3])
    print(f"{name}: held-out log loss {log_loss(y_test, model.predict_proba(X_test)):.3f}")
figure.savefig("classes.png", dpi=90)
