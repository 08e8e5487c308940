import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from oracles import Objective, fit_checked, make
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit

X, y = make(120, 4)
SEPARABLE = "needs a unique finite fit of separable data"


def expected_failures(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if not isinstance(estimator, Logit):
        return {}
    no_columns = {"check_estimators_empty_data_messages": "Logit fits the intercept alone"}
    return dict.fromkeys(names, SEPARABLE) | no_columns


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=0.5, standardize=True),
        LogisticRegressionCV(alphas=[1.0, 0.01], cv=2),
        Logit(weight_type="frequency"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
def test_it_agrees_with_scikit_learn(classes, class_weight):
    X, y = make(300, 6, classes)
    reference = linear_model.LogisticRegression(
        class_weight=class_weight, tol=1e-12, solver="newton-cg"
    ).fit(X, y)
    model = LogisticRegression(class_weight=class_weight).fit(X, y)
    for name in ("coef_", "intercept_", "classes_"):
        np.testing.assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-7)
    for name in ("decision_function", "predict", "predict_proba", "predict_log_proba"):
        np.testing.assert_allclose(getattr(model, name)(X), getattr(reference, name)(X), atol=1e-6)


@pytest.mark.parametrize(
    ("reference", "model"),
    [
        ({"C": 4, "solver": "saga"}, {"alpha": 0.25}),
        ({"C": np.inf}, {"alpha": 0}),
        ({"penalty": None}, {"alpha": 0}),
        ({"penalty": "l1", "solver": "liblinear"}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": 0.5}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.5}, {"l1_ratio": 0.5}),
    ],
)
def test_scikit_learns_parameters_give_the_equivalent_fit(reference, model):
    np.testing.assert_array_equal(
        *(LogisticRegression(**a).fit(X, y).coef_ for a in (reference, model))
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"alpha": -1}, {"alpha": np.nan}, {"alpha": "1"}, {"C": 0}, {"C": 1, "alpha": 2},
        {"l1_ratio": 2}, {"threshold": 1.5}, {"tol": -1}, {"max_iter": 1.5}, {"n_jobs": 0},
        {"solver": "adam"}, {"penalty": "l0"}, {"class_weight": "even"}, {"class_weight": {5: 1}},
        {"class_weight": {0: -1}}, {"fit_intercept": "yes"}, {"penalty_factor": -1},
        {"penalty_factor": [1, 2]}, {"penalty_factor": {"age": 0}}, {"bounds": (1, 0)},
        {"bounds": 3}, {"bounds": (np.nan, 1)}, {"random_state": "a"},
    ],
    ids=str,
)  # fmt: skip
def test_fit_names_an_invalid_parameter(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        LogisticRegression(**arguments).fit(X, y)


def test_the_threshold_counts_a_tie_as_the_event():
    model = LogisticRegression().fit(X, y)
    p = model.predict_proba(X)[:, 1]
    np.testing.assert_array_equal(model.set_params(threshold=p[0]).predict(X), p >= p[0])


@pytest.mark.parametrize("classes", [2, 3])
def test_an_offset_is_added_to_the_scores(classes):
    X, y = make(200, 3, classes)
    offset = np.random.default_rng(0).standard_normal(200 if classes == 2 else (200, 3))
    model = fit_checked(X, y, offset=offset)
    np.testing.assert_allclose(
        model.decision_function(X, offset), model.decision_function(X, 0) + offset
    )
    with pytest.raises(ValueError, match="offset=0"):
        model.score(X, y)


def test_extreme_scores_give_accurate_probabilities():
    model = LogisticRegression().fit(*make(60, 1, 3))
    model.coef_, model.intercept_ = np.array([[1.0], [1.0], [2.0]]), np.array([0, -1.0, 0])
    np.testing.assert_allclose(
        model.predict_proba([[-900]]), [[1 / (1 + np.e**-1), 1 / (1 + np.e), 0]]
    )
    np.testing.assert_allclose(model.predict_proba([[100]])[0, 0], np.exp(-100), rtol=1e-13)
    assert np.isfinite(model.predict_log_proba([[-1e300], [1e300]])).all()
    model.fit(*make(60, 1))
    model.coef_, model.intercept_ = np.ones((1, 1)), np.zeros(1)
    np.testing.assert_allclose(model.predict_proba([[50]]), [[np.exp(-50), 1]], rtol=1e-14)
    np.testing.assert_array_equal(model.predict_log_proba([[1000]]), [[-1000, 0]])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.4, 1.0])
def test_penalties_agree_with_a_convex_solver(classes, form, l1_ratio):
    cp = pytest.importorskip("cvxpy")
    X, y = make(80, 6, classes)
    X = X * [1, 10, 0.1, 1, 1, 1]
    factor, lower, upper = (
        np.array([0, 1, 1, 2, 1, 9]),
        [-9, -9, 0, -9, 0.1, -9],
        [9, 0.01, 9, 9, 9, 9],
    )
    penalty = dict(
        alpha=3.0, l1_ratio=l1_ratio, penalty_factor=factor, bounds=(lower, upper), standardize=True
    )
    model = fit_checked(form(X), y, **penalty)
    K = len(model.coef_)
    W, b = cp.Variable((6, K)), cp.Variable((1, K))
    z = X @ W + np.ones((80, 1)) @ b
    z = cp.hstack([np.zeros((80, 1)), z]) if K == 1 else z
    loss = cp.sum(cp.log_sum_exp(z, axis=1)) - cp.sum(cp.multiply(np.eye(classes)[y], z))
    scaled = np.diag(X.std(axis=0)) @ W
    size = cp.sum(factor @ (l1_ratio * cp.abs(scaled) + (1 - l1_ratio) * cp.square(scaled) / 2))
    limits = [np.tile(lower, (K, 1)).T <= W, np.tile(upper, (K, 1)).T >= W]
    best = cp.Problem(cp.Minimize(loss + 3 * size), limits).solve("CLARABEL", canon_backend="SCIPY")
    assert model.costs_[-1] * 80 == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("shape", [(300, 30), (40_000, 30), (50, 2000)])
def test_l1_gives_exact_zeros_where_the_slope_is_inside_the_penalty(shape):
    X, y = make(*shape)
    alpha = shape[0] / 40
    model = LogisticRegression(alpha=alpha, l1_ratio=1, tol=1e-12).fit(X, y)
    oracle, w = Objective(X, y, 0.0), model.coef_[0]
    slopes = oracle.gradient(oracle.theta(model.coef_, model.intercept_))[:-1]
    assert 0 < np.count_nonzero(w) < shape[1]
    np.testing.assert_allclose(slopes[w != 0], -alpha * np.sign(w[w != 0]), rtol=1e-5)
    assert (abs(slopes[w == 0]) <= alpha).all()


def test_standardize_is_a_scaler_in_a_pipeline():
    scaled = X * [1, 100, 0.01, 0] + 5
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=0.5)).fit(scaled, y)
    model = LogisticRegression(l1_ratio=0.5, standardize=True).fit(scaled, y)
    np.testing.assert_allclose(
        model.predict_proba(scaled), pipeline.predict_proba(scaled), atol=1e-8
    )


def test_unpenalised_weights_sum_to_zero_over_the_classes():
    X, y = make(300, 3, 4)
    model = fit_checked(X + 9, y, l1_ratio=1.0, penalty_factor=[0, 1, 1])
    assert abs(model.coef_[:, 0].sum()) < 1e-10 and abs(model.intercept_.sum()) < 1e-10


def test_meta_estimators_accept_the_model():
    X, y = make(150, 3, 3)
    each = OneVsRestClassifier(LogisticRegression()).fit(X, y).estimators_
    np.testing.assert_array_equal(each[2].coef_, LogisticRegression().fit(X, y == 2).coef_)
    search = GridSearchCV(
        LogisticRegression(), {"alpha": [1e9, 1]}, scoring="neg_log_loss", n_jobs=2
    )
    assert search.fit(X, y).best_params_ == {"alpha": 1}


def test_metadata_routing_passes_the_offset():
    offset = X[:, 0].copy()
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        folds = [(np.arange(80), np.arange(80, 120))]
        scores = cross_validate(model, X, y, cv=folds, params={"offset": offset})["test_score"]
    assert scores[0] == model.fit(X[:80], y[:80], offset=offset[:80]).score(
        X[80:], y[80:], offset=offset[80:]
    )


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = LogisticRegression(warm_start=True).fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((6, 2), np.nan), list("abcabc"))
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        LogisticRegression().predict(X)


def test_verbose_shows_iterations_and_costs(capsys):
    model = LogisticRegression(verbose=1).fit(X, y)
    lines = capsys.readouterr().out.splitlines()
    assert [float(line.split()[-1]) for line in lines] == pytest.approx(model.costs_)
    assert lines[0].startswith("iteration")


@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
def test_threshold_is_rejected_with_many_classes(estimator):
    X, y = make(60, 2, 3)
    with pytest.raises(ValueError, match=r"threshold=0\.1 applies to two classes"):
        estimator(threshold=0.1).fit(X, y)
    with pytest.raises(ValueError, match=r"threshold=0\.1 applies to two classes"):
        estimator().fit(X, y).set_params(threshold=0.1).predict(X)


@pytest.mark.parametrize("dtype", [int, bool])
def test_score_accepts_object_labels(dtype):
    labels = y.astype(dtype).astype(object)
    model = LogisticRegression().fit(X, labels)
    assert model.score(X, labels) == np.mean(model.predict(X) == y)


def test_score_accepts_dask_frames():
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        y=np.take(["no", "yes"], y), w=X[:, 0] ** 2
    )
    model, lazy = LogisticRegression().fit(frame[list("abcd")], frame.y), dd.from_pandas(frame, 3)
    is_correct = model.predict(frame) == frame.y
    assert model.score(lazy, lazy.y) == pytest.approx(is_correct.mean())
    assert model.score(lazy, frame.y, lazy.w) == pytest.approx(
        np.average(is_correct, weights=frame.w)
    )


def test_score_and_predict_reject_a_reordered_index():
    frame, labels = pd.DataFrame(X), pd.Series(y)
    model = LogisticRegression().fit(frame, labels)
    with pytest.raises(ValueError, match="X and y hold the same labels"):
        model.score(frame, labels[::-1])
    with pytest.raises(ValueError, match="X and offset hold the same labels"):
        model.predict(frame, labels[::-1])


@pytest.mark.parametrize(
    "factors", [[0, 0, 0, 2], {f"job[{level}]": 0 for level in "abc"} | {"x": 2}]
)
def test_penalty_factor_by_term_equals_that_by_column(factors):
    frame = pd.DataFrame({"job": np.resize(list("abc"), 120), "x": X[:, 0]})
    expected = LogisticRegression(penalty_factor={"job": 0, "x": 2}).fit(frame, y)
    model = LogisticRegression(penalty_factor=factors).fit(frame, y)
    assert model.terms_.tolist() == ["job[b]", "job[c]", "x"]
    np.testing.assert_array_equal(model.coef_, expected.coef_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_warm_start_matches_coefficients_by_term(classes):
    X, y = make(120, 1, classes, signal=3)
    frame = pd.DataFrame({"job": np.resize(list("bcd"), 120), "x": X[:, 0]})
    model = LogisticRegression(warm_start=True).fit(frame, y)
    expected = np.insert(model.coef_[:, [3, 0, 1, 2]], 1, 0, axis=1)
    frame.loc[0, "job"] = "a"
    model.set_params(max_iter=0).fit(frame[["x", "job"]], y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-12)
