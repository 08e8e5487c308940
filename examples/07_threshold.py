"""A threshold other than 0.5, for when a miss costs more than an alarm. Writes threshold.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split

from fastlogreg import LogisticRegression, plot

data = load_breast_cancer()
X, malignant = data.data[:, :2], data.target == 0
X_train, X_test, y_train, y_test = train_test_split(X, malignant, test_size=0.4, random_state=0)

model = LogisticRegression().fit(X_train, y_train)
for threshold in 0.5, 0.1:
    flagged = model.set_params(threshold=threshold).predict(X_test)  # no new fit is needed
    recall, precision = recall_score(y_test, flagged), precision_score(y_test, flagged)
    print(f"Threshold {threshold}: recall {recall:.0%}, precision {precision:.0%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.6), layout="constrained")
plot.decision_boundary(model, X_test, y_test, ax=left)
left.set(title="Malignant?", xlabel=data.feature_names[0], ylabel=data.feature_names[1])
plot.thresholds(model, X_test, y_test, ax=right)
figure.savefig("threshold.png", dpi=90)
