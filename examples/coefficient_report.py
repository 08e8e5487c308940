"""Coefficients with errors, p-values and odds ratios. Needs pandas. Writes odds_ratios.png."""

import numpy as np
import pandas as pd

from fastlogreg import Logit, plot, sigmoid

random, rows = np.random.default_rng(0), 1500
patients = pd.DataFrame(
    {
        "age in decades": random.normal(5.5, 1.2, rows),
        "smoking": random.choice(["never", "former", "current"], rows),
        "exercises": random.random(rows) < 0.4,
        "left-handed": random.random(rows) < 0.1,  # has no effect
    }
)
smoking = patients["smoking"].map({"never": 0.0, "former": 0.4, "current": 1.1})
score = -3.5 + 0.45 * patients["age in decades"] + smoking - 0.6 * patients["exercises"]
ill = random.random(rows) < sigmoid(score)

model = Logit(reference={"smoking": "never"}).fit(patients, ill)
summary = model.summary()
print(summary)
print("Smoking as a whole:", model.wald_test("smoking"))

plot.odds_ratios(summary).figure.savefig("odds_ratios.png", dpi=80)
