"""Valid scikit-learn code. The oracle is scikit-learn's class of the same name."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make
from sklearn import clone, config_context, linear_model
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import get_scorer, make_scorer, recall_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from fastlogreg import LogisticRegression, LogisticRegressionCV

X, y = make(120, 4)
WEIGHT = np.random.default_rng(0).uniform(0.2, 3, 120)
GROUPS = np.arange(120) // 10


def create_both(**options):
    options = {"alphas": [30.0, 1.0], "cv": 3, "scoring": "neg_log_loss"} | options
    reference = linear_model.LogisticRegressionCV(solver="newton-cholesky", tol=1e-12, **options)
    return LogisticRegressionCV(**options), reference


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]], ids=str)
@pytest.mark.parametrize(
    "scoring", ["recall", "f1", "precision", "average_precision", "neg_brier_score"]
)
def test_scorers_treat_the_second_class_as_positive(labels, scoring):
    model, reference = create_both(scoring=scoring)
    assert_allclose(model.fit(X, np.take(labels, y)).scores_, reference.fit(X, y).scores_, 1e-6)
    assert model.score(X, np.take(labels, y)) == pytest.approx(reference.score(X, y))


def test_a_scorer_may_name_its_positive_label():
    model = create_both(scoring=make_scorer(recall_score, pos_label="no"))[0]
    reference = create_both(scoring="recall")[1].fit(X, 1 - y)
    assert_allclose(model.fit(X, np.take(["no", "yes"], y)).scores_, reference.scores_)


@pytest.mark.parametrize("scoring", ["neg_brier_score", "d2_log_loss_score", "f1_macro"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_test_fold_may_lack_a_class(scoring):
    X, y = make(90, 3, 3)
    y[:30] %= 2
    model, reference = create_both(scoring=scoring, cv=KFold(3))
    assert_allclose(model.fit(X, y).scores_, reference.fit(X, y).scores_, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_folds_with_an_undefined_score_do_not_count():
    model = create_both(scoring="roc_auc", cv=KFold(3))[0].fit(X, y * (np.arange(120) >= 40))
    assert np.isnan(model.scores_[0]).all()
    assert model.alpha_ == model.alphas_[model.scores_[1:, 0].mean(axis=0).argmax()]


def test_a_class_may_have_one_row():
    with pytest.warns(UserWarning, match="least populated"):
        model = create_both(scoring="neg_brier_score")[0].fit(X, np.append(y[1:], 2))
    assert np.isfinite(model.scores_).all() and model.predict_proba(X).shape == (120, 3)


@pytest.mark.parametrize("is_requested", [True, False])
@config_context(enable_metadata_routing=True)
def test_metadata_reaches_the_splitter_and_the_scorer(is_requested):
    scoring = get_scorer("neg_log_loss").set_score_request(sample_weight=is_requested)
    params, scores = {"sample_weight": WEIGHT, "groups": GROUPS}, []
    for model in create_both(scoring=scoring, cv=GroupKFold(3)):
        model.set_fit_request(sample_weight=True).fit(X, y, **params)
        outer = cross_val_score(model, X, y, cv=2, scoring=scoring, params=params)
        scores.append(np.append(model.scores_, outer))
    assert_allclose(*scores, rtol=1e-6)


@config_context(enable_metadata_routing=True)
def test_the_default_scorer_gets_routed_weights():
    scores = [
        cross_val_score(
            model.set_fit_request(sample_weight=True), X, y, cv=2, params={"sample_weight": WEIGHT}
        )
        for model in create_both()
    ]
    assert_allclose(*scores, rtol=1e-6)


def test_a_custom_splitter_gets_the_real_rows():
    class SignSplitter:
        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(X["a"] > 0), np.flatnonzero(X["a"] <= 0)

    model = LogisticRegressionCV(alphas=[1], cv=SignSplitter())
    model.fit(pd.DataFrame(X, columns=list("abcd")), y)
    expected = LogisticRegression().fit(X[X[:, 0] > 0], y[X[:, 0] > 0]).coef_
    assert_allclose(model.path_.coefs[0], expected, atol=1e-7)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("options", [{}, {"refit": False}, {"fit_intercept": False}], ids=str)
def test_cross_validation_has_the_same_attributes(class_count, options):
    X, y = make(120, 4, class_count)
    model, reference = (model.fit(X, y) for model in create_both(**options))
    for name in ("coefs_paths_", "coef_", "intercept_", "alpha_", "l1_ratio_"):
        assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-6, strict=True)
    assert model.n_iter_.shape == reference.n_iter_.shape


def test_a_generator_as_cv_survives_refits_and_pickling():
    model = LogisticRegressionCV(alphas=[1], cv=KFold(3).split(X)).fit(X, y)
    expected = model.scores_
    assert_array_equal(pickle.loads(pickle.dumps(model)).fit(X, y).scores_, expected)
    assert_array_equal(model.fit(X, y).scores_, expected)


def test_sparsify_and_densify_keep_the_predictions():
    model = LogisticRegression(l1_ratio=1, alpha=9, warm_start=True).fit(X, y)
    expected = model.predict_proba(X)
    assert sp.issparse(model.sparsify().coef_)
    assert_array_equal(model.predict_proba(X), expected)
    assert type(model.densify().coef_) is np.ndarray
    assert_allclose(model.sparsify().fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("intercept", [0.5, [0.5]], ids=str)
def test_an_assigned_intercept_is_broadcast(class_count, intercept):
    X, y = make(60, 3, class_count)
    model, reference = LogisticRegression().fit(X, y), linear_model.LogisticRegression().fit(X, y)
    reference.coef_, reference.intercept_, model.intercept_ = model.coef_, intercept, intercept
    assert_allclose(model.predict_proba(X), reference.predict_proba(X))


def test_zero_max_iter_takes_no_iteration():
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(max_iter=0).fit(X, y)
    assert model.n_iter_ == 0 and not model.coef_.any()


class IterationRecorder(FitCallback):
    def __init__(self, max_count):
        self.max_count, self.models, self.is_closed = max_count, [], False

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        self.is_closed = True

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration" and fitted_estimator is not None:
            self.models.append(fitted_estimator)
        return len(self.models) == self.max_count


@pytest.mark.parametrize("max_count", [2, 1000])
def test_a_callback_sees_each_iteration_and_can_stop_the_fit(max_count):
    recorder = IterationRecorder(max_count)
    model = LogisticRegression().set_callbacks(recorder).fit(X, y)
    assert recorder.is_closed and model.converged_ == (max_count == 1000)
    assert 2 <= len(recorder.models) == model.n_iter_[0] <= max_count
    assert_allclose(recorder.models[-1].predict_proba(X), model.predict_proba(X), atol=1e-4)


def test_feature_selectors_rank_category_columns_as_a_whole():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(list("abc"), 600), "noise": rng.normal(size=600)})
    frame["dose"] = rng.normal(size=600)
    y = 3 * (frame.site == "c") + 2 * frame.dose + rng.logistic(size=600) > 1
    for selector in (
        RFE(LogisticRegression(), n_features_to_select=2),
        SelectFromModel(LogisticRegression()),
    ):
        assert selector.fit(frame, y).get_feature_names_out().tolist() == ["site", "dose"]
    with pytest.raises(AttributeError, match="a value for each level"):
        RFE(LogisticRegression(), importance_getter="coef_").fit(frame, y)


@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
def test_elasticnet_needs_an_explicit_l1_ratio(estimator):
    model = estimator(penalty="elasticnet")
    for duplicate in (model, clone(model), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="needs l1_ratio"):
            duplicate.fit(X, y)
    explicit = {"l1_ratio": 0.0} if estimator is LogisticRegression else {"l1_ratios": (0.0,)}
    assert_array_equal(model.set_params(**explicit).fit(X, y).coef_, estimator().fit(X, y).coef_)


def test_a_scorer_gets_the_rows_of_a_record_batch():
    batch = pytest.importorskip("pyarrow").record_batch(dict(zip("abcd", X.T, strict=True)))
    model, reference = create_both(scoring="neg_brier_score")
    assert_allclose(model.fit(batch, y).scores_, reference.fit(X, y).scores_, 1e-6)
