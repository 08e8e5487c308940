import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracles import Objective, make, make_sparse
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from fastlogreg import LogisticRegression, LogisticRegressionCV, logistic_path

PROBLEMS = {
    "small": make(150, 6),
    "classes": make(300, 8, 4),
    "tall": make(20_000, 12),
    "wide": make(50, 1500),
    "sparse": make_sparse(1500, 900, 10),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_each_point_of_a_path_is_a_separate_fit(name, l1_ratio):
    X, y = PROBLEMS[name]
    path = logistic_path(X, y, alphas=12, l1_ratio=l1_ratio)
    assert (np.diff(path.alphas) < 0).all()
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        oracle = Objective(X, y, alpha, l1_ratio)
        alone = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio).fit(X, y)
        value = oracle.value(oracle.theta(coef, intercept))
        assert value == pytest.approx(alone.costs_[-1] * len(y), rel=1e-6)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"sample_weight": np.arange(60) % 3 * 2.0, "l1_ratio": 0.8}),
        (2, {"bounds": (0, 0.4), "fit_intercept": False}),
        (3, {}),
    ],
)
def test_a_wide_path_is_optimal_in_columns_that_it_did_not_read(classes, options):
    X, y = make(60, 4000, classes)
    X = X * np.geomspace(0.5, 2, 4000) + 1
    path, options = logistic_path(X, y, alphas=60, **options), {"l1_ratio": 1.0} | options
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        oracle = Objective(X, y, alpha, **options)
        theta = oracle.theta(coef, intercept)
        slopes = oracle.gradient(theta)
        violation = np.where(oracle.lower == 0, -slopes, abs(slopes))
        held = (theta == 0) & (oracle.l1 > 0)
        assert (violation[held] <= 1.005 * oracle.l1[held]).all()


@pytest.mark.parametrize("name", ["small", "classes", "tall"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "l1_ratio": 0.5},
        {"penalty_factor": {"x1": 0, "x2": 3}},
        {"bounds": (0, None)},
    ],
    ids=str,
)
def test_the_grid_starts_at_the_weakest_penalty_that_zeroes_everything(name, options):
    X, y = PROBLEMS[name]
    path = logistic_path(X, y, alphas=3, **options)
    weaker = logistic_path(X, y, alphas=[0.99 * path.alphas[0]], tol=1e-10, **options)
    penalised = (path.terms != "x1") | ("penalty_factor" not in options)
    assert not path.coefs[0][:, penalised].any()
    assert weaker.coefs[0][:, penalised].any()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sp.coo_array, pd.DataFrame])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_each_score_is_that_of_a_separate_fit(classes, container, scoring):
    X, y = make(150, 4, classes)
    rng = np.random.default_rng(0)
    weight, offset = rng.random(150), rng.standard_normal(150 if classes == 2 else (150, 3))
    options = {"standardize": True, "class_weight": "balanced"}
    model = LogisticRegressionCV(
        alphas=[0.1, 3], l1_ratios=[0, 1], cv=3, scoring=scoring, **options
    )
    model.fit(container(X), y, weight, offset)
    assert model.alphas_.tolist() == [3, 0.1]
    for fold, (train, test) in enumerate(StratifiedKFold(3).split(X, y)):
        for l1_ratio, index in np.ndindex(2, 2):
            alone = LogisticRegression(alpha=model.alphas_[index], l1_ratio=l1_ratio, **options)
            p = alone.fit(X[train], y[train], weight[train], offset[train]).predict_proba(
                X[test], offset[test]
            )
            p, held = p[:, 1] if classes == 2 else p, {"sample_weight": weight[test]}
            score = (
                -log_loss(y[test], p, **held)
                if scoring == "neg_log_loss"
                else roc_auc_score(y[test], p, multi_class="ovr", **held)
            )
            assert model.scores_[fold, l1_ratio, index] == pytest.approx(score, rel=1e-6)
    refit = LogisticRegression(alpha=model.alpha_, l1_ratio=model.l1_ratio_, **options)
    np.testing.assert_allclose(model.coef_, refit.fit(X, y, weight, offset).coef_, atol=1e-7)


def test_rule_1se_takes_the_largest_alpha_within_one_standard_error():
    X, y = make(200, 30)
    best, one_error = (LogisticRegressionCV(rule=rule).fit(X, y) for rule in ("best", "1se"))
    scores = best.scores_[:, 0]
    means, top = scores.mean(axis=0), scores.mean(axis=0).argmax()
    assert best.alpha_ == best.alphas_[top]
    near = means >= means[top] - scores[:, top].std(ddof=1) / np.sqrt(5)
    assert one_error.alpha_ == best.alphas_[near].max() > best.alpha_


def test_the_default_grid_grows_while_its_weak_end_is_best():
    X, y = make(2000, 3, signal=300)
    model = LogisticRegressionCV(alphas=10).fit(X, y)
    assert len(model.alphas_) > 10 and model.alphas_[-1] < model.alpha_ <= model.alphas_[9]
    assert model.path_.coefs.shape == (len(model.alphas_), 1, 3)


@pytest.mark.parametrize("unit", [1e6, 1e9])
def test_a_column_in_large_units_does_not_cut_the_l1_grid_short(unit):
    X, y = make(2000, 3, signal=3)
    X = np.column_stack([unit * np.random.default_rng(0).standard_normal(len(y)), X])
    tuned = LogisticRegressionCV(l1_ratios=[1]).fit(X, y)
    assert tuned.score(X, y) > LogisticRegression().fit(X, y).score(X, y) - 0.01


def test_groups_stay_together():
    X, y = make(40, 60, signal=0)
    X, y, groups = X.repeat(5, axis=0), y.repeat(5), np.arange(40).repeat(5)
    ungrouped = LogisticRegressionCV(alphas=[0.1], cv=KFold(5, shuffle=True, random_state=0)).fit(
        X, y
    )
    assert ungrouped.scores_.mean() > -0.1
    for cv in (5, GroupKFold(5)):
        assert (
            LogisticRegressionCV(alphas=[0.1], cv=cv).fit(X, y, groups=groups).scores_.mean() < -0.5
        )


@pytest.mark.parametrize("class_count", [2, 3])
def test_fixed_and_one_sided_bounds_give_no_overflow_warning(class_count):
    X, y = make(90, 3, class_count)
    options = {"bounds": ([0.2, 0, None], [0.2, None, 0]), "standardize": True, "alphas": 3}
    assert (logistic_path(X / 9, y, **options).coefs[..., 0] == 0.2).all()
    assert (LogisticRegressionCV(**options).fit(X / 9, y).coef_[:, 0] == 0.2).all()


def test_cs_sets_the_alphas_and_verbose_shows_progress(capsys):
    model = LogisticRegressionCV(Cs=[10, 0.5], cv=2, verbose=1).fit(*make())
    assert model.alphas_.tolist() == [2, 0.1]
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [{"alphas": 0}, {"alphas": [-1]}, {"alphas": 1.0}, {"l1_ratios": [2]}, {"rule": "2se"}],
    ids=str,
)
def test_fit_names_an_invalid_parameter(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        LogisticRegressionCV(**arguments).fit(*make())
