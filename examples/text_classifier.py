"""Classify short generated reviews from sparse word weights, and read the telling words."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from fastlogreg import LogisticRegression

PRAISE = ["sturdy", "quiet", "reliable", "comfortable", "superb"]
BLAME = ["flimsy", "noisy", "broken", "overpriced", "late"]
NEUTRAL = ["the", "chair", "lamp", "box", "delivery", "was", "and", "very", "kettle", "quite"]

random = np.random.default_rng(0)


def generate_review(liked):
    usual, unusual = (PRAISE, BLAME) if liked else (BLAME, PRAISE)
    return " ".join(random.choice(4 * usual + unusual + 4 * NEUTRAL, size=10))


liked = random.random(2000) < 0.5
train, test, y_train, y_test = train_test_split(
    list(map(generate_review, liked)), liked, random_state=0
)

model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
model.fit(train, y_train)
print(f"Held-out accuracy: {model.score(test, y_test):.1%}")

words = model[0].get_feature_names_out()[model[-1].coef_[0].argsort()]
print("Most against:", ", ".join(words[:5]))
print("Most for:    ", ", ".join(words[:-6:-1]))
print(
    f"'a sturdy and quiet kettle': {model.predict_proba(['a sturdy and quiet kettle'])[0, 1]:.2f}"
)
