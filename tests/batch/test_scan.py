"""`scan_features` against statsmodels."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import fastlogreg as fl


@pytest.fixture
def candidates(frame):
    values = np.random.default_rng(2).binomial(2, 0.2, (400, 6)).astype(np.int8)
    values[:, 0] |= frame.y & (frame.c > 0)
    return values


@pytest.mark.parametrize("has_intercept", [True, False])
def test_scan_matches_statsmodels(frame, candidates, has_intercept):
    sm = pytest.importorskip("statsmodels.api")
    frame = frame[:].assign(
        n=frame.w + 1, events=frame.y * (frame.w + 1) - (frame.y & (frame.w > 1))
    )
    model = fl.Logit("events ~ a + c" + " - 1" * (not has_intercept))
    model.fit(frame, offset="o", trials="n")
    scan = model.scan_features(frame, None, candidates, refit_below=0.3)
    X = frame[["a", "c"]].assign(one=1).to_numpy()[:, : 2 + has_intercept]

    def fit_glm(X):
        counts = np.column_stack([frame.events, frame.n - frame.events])
        return sm.GLM(counts, X, sm.families.Binomial(), offset=frame.o).fit(tol=1e-13)

    null = fit_glm(X)
    assert 0 < np.isnan(scan.coef).sum() < 6
    for j, column in enumerate(candidates.T):
        test = null.score_test(exog_extra=column[:, None] * 1.0)
        assert_allclose([scan.statistic[j], scan.p_value[j]], np.ravel(test[:2]), 1e-7)
        full = fit_glm(np.column_stack([X, column]))
        expected = [full.params[-1], full.bse[-1]] if scan.p_value[j] < 0.3 else np.nan
        assert_allclose([scan.coef[j], scan.std_err[j]], expected, 1e-6)


@pytest.mark.parametrize("container", ["sparse", "columns", "frame", "memmap", "shifted"])
def test_each_container_gives_the_scan_of_the_kept_rows(frame, candidates, container, tmp_path):
    frame.loc[::6, "a"] = np.nan
    np.save(tmp_path / "candidates.npy", candidates)
    given = {
        "sparse": sp.csr_array(candidates),
        "columns": np.asfortranarray(candidates),
        "frame": pd.DataFrame(candidates),
        "memmap": np.load(tmp_path / "candidates.npy", "r"),
        "shifted": np.where(frame[["a"]].isna(), np.nan, candidates + 1e9),
    }[container]
    model = fl.Logit("y ~ a + level", missing="drop").fit(frame)
    scan = model.scan_features(frame, None, given, refit_below=1)
    kept = frame.dropna()
    expected = model.fit(kept).scan_features(kept, None, candidates[kept.index], refit_below=1)
    assert_allclose(scan.to_pandas(), expected.to_pandas(), 1e-7)
    assert np.isfinite(scan.coef).all()


def test_degenerate_candidates_do_not_stop_the_others(frame, candidates):
    given = pd.DataFrame({"constant": 1, "copy": 2 * frame.a, "gap": frame.c.mask(frame.w == 0)})
    given = given.assign(leak=frame.y, usual=candidates[:, 0])
    with pytest.warns(fl.CollinearityWarning):
        model = fl.Logit("y ~ a + I(2 * a)").fit(frame)
    with pytest.warns(UserWarning, match="'gap' have a missing.*'leak' have no finite estimate"):
        scan = model.scan_features(frame, None, given)
    assert np.isnan(scan.statistic).tolist() == [True, True, True, False, False]
    expected = fl.Logit("y ~ a + usual").fit(frame.assign(usual=given.usual))
    assert_allclose(scan.coef[3:], [np.inf, expected.coef_[0, 1]])
    assert repr(scan).index("leak") < repr(scan).index("usual")


def test_candidates_are_never_converted_whole(frame):
    candidates = np.random.default_rng(0).integers(3, size=(400, 20_000), dtype=np.int8)
    model = fl.Logit("y ~ a").fit(frame)
    tracemalloc.start()
    model.scan_features(frame, None, candidates, refit_below=1e-4, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < candidates.nbytes


def test_scan_rejects_other_data_and_unsupported_models(frame, candidates):
    model = fl.Logit("y ~ a").fit(frame)
    with pytest.raises(ValueError, match="must have X's 400 rows"):
        model.scan_features(frame, None, candidates.T)
    with pytest.raises(ValueError, match="needs the data of the fit"):
        model.scan_features(frame[1:], None, candidates[1:])
    with pytest.raises(TypeError, match="must be numbers, unlike 'level'"):
        model.scan_features(frame, None, frame[["c", "level"]])
    with pytest.raises(ValueError, match="does not support cov_type='HC1'"):
        fl.Logit("y ~ a", cov_type="HC1").fit(frame).scan_features(frame, None, candidates)
