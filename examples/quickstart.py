"""Train on scikit-learn's breast cancer data, with its columns left unscaled."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from fastlogreg import LogisticRegression

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = LogisticRegression().fit(X_train, y_train)
print(f"converged: {model.converged_}, after {model.n_iter_[0]} iterations")
print(f"accuracy on {len(y_test)} held-out rows: {model.score(X_test, y_test):.1%}")
