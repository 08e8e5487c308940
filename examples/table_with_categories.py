"""Fit a frame as it is: numbers, text and missing levels. Needs pandas. Writes calibration.png."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from fastlogreg import LogisticRegression, plot, sigmoid

random, rows = np.random.default_rng(0), 8000
customers = pd.DataFrame(
    {
        "months": random.integers(1, 72, rows),
        "monthly_fee": random.normal(60, 15, rows),
        "contract": random.choice(["monthly", "one year", "two years"], rows),
        "region": random.choice(np.array(["north", "south", "west", None]), rows),
    }
)
effect = customers["contract"].map({"monthly": 1.0, "one year": 0.0, "two years": -1.0})
score = effect - 0.04 * customers["months"] + 0.02 * customers["monthly_fee"] - 0.5
outcome = np.where(random.random(rows) < sigmoid(score), "quit", "kept")

train, test, y_train, y_test = train_test_split(customers, outcome, random_state=0)
model = LogisticRegression().fit(train, y_train)
print(f"Log odds of {model.classes_[1]}:")
print(pd.Series(model.coef_[0], index=model.terms_).round(3).to_string())
print(f"Held-out accuracy: {model.score(test, y_test):.1%}")

# A level that the fit never saw adds nothing to the score.
newcomer = test.head(1).assign(region="overseas")
print(f"In a new region: {model.predict_proba(newcomer)[0, 1]:.2f}")

plot.calibration(model, test, y_test).figure.savefig("calibration.png", dpi=80)
