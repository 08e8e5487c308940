"""Every later release must load the stored pickles. Never rewrite them; add new formats."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit

STORED = Path(__file__).with_name("pickles")
ROWS = np.arange(60)
X = pd.DataFrame({"age": 20 + ROWS * 7 % 45, "job": np.array(["clerk", "nurse", None])[ROWS % 3]})
y = np.where((ROWS * 11 % 17 + X.age / 5) > 16, "yes", "no")
MODELS = {
    "LogisticRegression": LogisticRegression(alpha=0.5, threshold=0.4),
    "LogisticRegression-formula": LogisticRegression(
        formula="~ bs(age, df=4) + center(age):job", missing="indicator"
    ),
    "LogisticRegressionCV": LogisticRegressionCV(alphas=[10, 1], cv=3),
    "Logit": Logit(cov_type="HC1", reference={"job": "nurse"}),
    "Logit-firth": Logit(firth=True),
}


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def test_a_stored_model_loads_whole(path):
    stored, fresh = pickle.loads(path.read_bytes()), MODELS[path.stem.split("_")[0]].fit(X, y)
    assert stored.get_params() == fresh.get_params()
    assert (stored.n_dropped_, stored.levels_) == (fresh.n_dropped_, fresh.levels_)
    assert stored.terms_.tolist() == fresh.terms_.tolist()
    assert stored.predict(X).tolist() == fresh.predict(X).tolist()
    assert_allclose(stored.predict_proba(X), fresh.predict_proba(X), rtol=1e-7)
    if isinstance(fresh, Logit):
        assert_allclose(stored.summary().to_pandas(), fresh.summary().to_pandas(), rtol=1e-5)
        assert_allclose(stored.predict_interval(X), fresh.predict_interval(X), rtol=1e-6)
        assert_allclose(stored.marginal_effects(X).z, fresh.marginal_effects(X).z, rtol=1e-6)
    if isinstance(fresh, LogisticRegressionCV):
        assert_allclose(stored.scores_, fresh.scores_, rtol=1e-7)
        assert_allclose(stored.path_.coefs, fresh.path_.coefs, atol=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_holds_only_plain_values(name):
    assert list(STORED.glob(f"{name}_*.pickle"))
    data = pickle.dumps(MODELS[name].fit(X, y), protocol=2)
    named = {argument for code, argument, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    others = {n for n in named if not n.startswith(("numpy", "_codecs", "__builtin__"))}
    assert others == {f"fastlogreg {type(MODELS[name]).__name__}"}


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastlogreg._estimators.base.PICKLE_FORMAT", 99)
        data = pickle.dumps(LogisticRegression().fit(X, y))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade fastlogreg"):
        pickle.loads(data)


@pytest.mark.parametrize("name", MODELS)
def test_skops_loads_a_model_with_a_missing_level(name):
    skops = pytest.importorskip("skops.io")
    model = MODELS[name].fit(X, y)
    for original in [model] if "formula" in name else [model, model.to_sklearn()]:
        data = skops.dumps(original)
        loaded = skops.loads(data, trusted=skops.get_untrusted_types(data=data))
        rejects_na = isinstance(model, Logit) and original is not model
        for dtype in [object, "str", "category"] + ["string"] * (not rejects_na):
            rows = X.astype({"job": dtype})
            assert_allclose(loaded.predict_proba(rows), model.predict_proba(X))
