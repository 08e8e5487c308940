"""Chooses the penalty by cross-validation."""

__lazy_modules__ = ["sklearn.metrics"]

from collections.abc import Iterator
from copy import copy
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    _raise_for_params,
    _routing_enabled,
)
from sklearn.utils.validation import _check_method_params

from .._inputs import parameters
from .._inputs.class_weights import get_class_shares
from .._inputs.columns import read_weights
from .._inputs.label_matrix import is_label_matrix
from .._inputs.lazy_tables import collect_small_table
from .._inputs.schema import InputTable
from .._inputs.source import is_dask
from .._inputs.variables import resolve_column_names
from .._solver.minimize import Result
from .base import LinearClassifier, check_threshold, find_class_indices
from .batch.labels import LabelBatch
from .compatibility import (
    DEFAULT_L1_RATIO,
    PENALTIES,
    SOLVERS,
    check_l1_ratio_is_set,
    convert_c_to_alpha,
    is_unset,
)
from .folds import Folds, FoldScorer, compute_neg_log_loss
from .path import Path, build_default_grid, create_path, read_alphas
from .problem import Problem, create_result
from .scoring import LabelAwareScorer, compute_label_score
from .splits import assign_strata, make_indexable, split_kept_rows

MAX_GRID_EXTENSIONS = 4  # of a default grid, each by a factor of 100


class LogisticRegressionCV(LinearClassifier):
    """`LogisticRegression` with its penalty chosen by cross-validation, then refitted on all rows.

    Parameters that are not listed here are those of `LogisticRegression`.
    `verbose=1` shows a progress bar. With a label matrix as `y`, each label gets its own penalty:
    `alpha_` and `l1_ratio_` are arrays, and `alphas_`, `scores_`, `n_iter_` and `path_` are lists.

    Parameters
    ----------
    alphas : int or sequence
        The penalties to try, or the number of points in a grid chosen from the data. That grid is
        extended while its weakest penalty scores best.
    Cs : int or sequence, optional
        The inverses of the penalties; a count gives scikit-learn's grid from 1e-4 to 1e4.
    l1_ratios : sequence
        The values of `l1_ratio` to try.
    cv : int, splitter or iterable of (train, test)
        A count gives stratified folds, which keep any `groups` together.
    scoring : str or callable
        A scikit-learn scorer or its name, which `score` uses too. "auto" chooses the penalty by
        the log loss, and leaves `score` the accuracy.
    rule : "best" or "1se"
        "1se" takes the strongest penalty within one standard error of the best mean score.
    refit : bool
        False averages the best fit of each fold, in place of a fit on all rows.
    use_legacy_attributes : bool
        For code written for scikit-learn; it must be False.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The chosen penalty.
    alphas_ : ndarray
        The penalties tried, strongest first.
    l1_ratios_ : ndarray
        The values of `l1_ratio` tried.
    scores_ : ndarray
        The held-out scores, as [fold, l1_ratio, alpha].
    n_iter_ : ndarray
        The number of iterations, in the same layout.
    path_ : Path
        The folds' mean coefficients at `l1_ratio_`.
    """

    # A splitter that needs groups requests them itself.
    __metadata_request__fit: ClassVar = {"groups": False}
    # The scorer's own request decides whether `score` gets weights.
    __metadata_request__score: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        *,
        formula: str | None = None,
        alphas: Any = 50,
        Cs: Any = None,
        l1_ratios: Any = (DEFAULT_L1_RATIO,),
        cv: Any = 5,
        scoring: Any = "auto",
        rule: str = "best",
        fit_intercept: bool = True,
        class_weight: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        bins: Any = None,
        monotonic_cst: Any = None,
        standardize: bool = False,
        missing: str = "raise",
        handle_unknown: str = "ignore",
        threshold: float = 0.5,
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        solver: str = "auto",
        penalty: str = "auto",
        refit: bool = True,
        dual: bool = False,
        intercept_scaling: float = 1.0,
        use_legacy_attributes: bool = False,
    ) -> None:
        self.formula = formula
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.bins = bins
        self.monotonic_cst = monotonic_cst
        self.standardize = standardize
        self.missing = missing
        self.handle_unknown = handle_unknown
        self.threshold = threshold
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.solver = solver
        self.penalty = penalty
        self.refit = refit
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.use_legacy_attributes = use_legacy_attributes

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        *,
        trials: Any = None,
        proba: Any = None,
        **params: Any,
    ) -> Self:
        """Score each penalty on each fold, with the weights and offset, and refit the choice.

        `trials` and `proba` are as in `LogisticRegression.fit`; a row stays whole in one fold.
        `params` is metadata for the splitter and the scorer, where metadata routing is enabled.
        """
        alphas, l1_ratios = self._read_alphas(), self._read_l1_ratios()
        self._check_options()
        if is_dask(X):
            raise TypeError("LogisticRegressionCV needs X in memory; for Dask use logistic_path")
        X = collect_small_table(X, "LogisticRegressionCV")
        if is_label_matrix(y):
            arguments = {"sample_weight": sample_weight, "offset": offset, "groups": groups}
            arguments |= {"trials": trials, "proba": proba}
            return self._fit_labels(X, y, arguments, params)
        problem = Problem(
            self, X, y, sample_weight, offset, groups=groups, trials=trials, proba=proba
        )
        check_threshold(self.threshold, len(problem.classes))
        own = {"sample_weight": sample_weight, "groups": groups}
        if any(isinstance(values, str) for values in own.values()):
            own = resolve_column_names(InputTable(X).convert_to_frame(), own)
        routed = self._route_metadata("fit", params, **own)
        rows, is_kept = problem.local_rows, problem.training.is_kept
        labels = problem.classes[assign_strata(rows.y)]
        splits = split_kept_rows(self._get_cv(), X, labels, rows.weight, routed["split"], is_kept)
        scorer = self._create_fold_scorer(X, problem, routed["score"])
        folds = Folds(problem, splits, l1_ratios, scorer)
        if isinstance(alphas, int):
            folds.extend_grid(build_default_grid(problem, l1_ratios, alphas))
            for _ in range(MAX_GRID_EXTENSIONS):
                if not folds.improves_at_smallest_alpha():
                    break
                step = np.log(folds.alphas[-2] / folds.alphas[-1])
                steps = np.arange(1, np.ceil(np.log(100) / step) + 1)
                folds.extend_grid(folds.alphas[-1] * np.exp(-step * steps))
        else:
            folds.extend_grid(alphas)
        self._fit_selected_penalty(problem, folds)
        return self

    def _fit_labels(self, X: Any, y: Any, rows: dict[str, Any], params: dict[str, Any]) -> Self:
        """Each label has its own folds, grid and penalty."""
        check_threshold(self.threshold, 2)
        batch = LabelBatch(self, X, y, rows)
        options = {"cv": self._get_cv(), "n_jobs": 1, "verbose": 0}
        options["random_state"] = batch.problem.settings.seed

        def fit_label(labels: np.ndarray, offset: Any) -> LogisticRegressionCV:
            model = copy(self).set_params(**options)
            own = {} if offset is None else {"offset": offset}
            return model.fit(X, labels, **rows | own, **params)

        models = batch.fit_each(fit_label, self.n_jobs)
        batch.set_fitted(self)
        for name in ("alpha_", "l1_ratio_"):
            setattr(self, name, np.array([getattr(model, name, np.nan) for model in models]))
        for name in ("alphas_", "scores_", "n_iter_", "_path", "_fold_paths"):
            setattr(self, name, [getattr(model, name, None) for model in models])
        self.l1_ratios_ = np.array(self._read_l1_ratios())
        return self

    def _fit_selected_penalty(self, problem: Problem, folds: Folds) -> None:
        ratio_index, alpha_index = folds.select_penalty(self.rule)
        alpha, l1_ratio = float(folds.alphas[alpha_index]), folds.l1_ratios[ratio_index]
        mean_path, data = folds.compute_mean_path(ratio_index), problem.data
        path = create_path(problem, folds.alphas, l1_ratio, mean_path)
        if self.refit:
            start = None
            if problem.class_mask is None and folds.has_all_classes.any():
                start = data.to_theta(path.coefs[alpha_index].T, path.intercepts[alpha_index])
            result = problem.canonicalize(problem.solve(alpha, l1_ratio, start), alpha, l1_ratio)
            self._set_fitted(problem.training, result, class_mask=problem.class_mask)
        else:
            alpha, l1_ratio, table = folds.average_best_fits()
            result = create_result(np.zeros(data.n_parameters), [], folds.converged)
            self._set_fitted(problem.training, result, class_mask=problem.class_mask)
            self.coef_, self.intercept_ = table[:, :-1], table[:, -1]
        self.alpha_, self.l1_ratio_ = alpha, l1_ratio
        self.alphas_, self.l1_ratios_ = folds.alphas, np.array(folds.l1_ratios)
        self.scores_, self.n_iter_ = folds.scores, folds.iteration_counts
        # Built-in containers only, for the pickle.
        self._path = vars(path)
        self._fold_paths: tuple[bool, list[Any]] = data.intercept, [*map(tuple, folds.segments)]

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, **params: Any
    ) -> float:
        """The score under `scoring`, or the accuracy where that is "auto"."""
        params = self._route_metadata("score", params, sample_weight=sample_weight)["score"]
        if self.scoring in ("auto", "accuracy", "warn", None):
            return super().score(X, y, offset=offset, **params)
        if is_dask(X):
            raise TypeError(f"score with scoring={self.scoring!r} needs X in memory")
        if self._is_multilabel:
            return compute_label_score(self._get_scorer(), self, X, y, offset, params)
        weight = params.pop("sample_weight", None)
        variables = self._read_variables(X, y=y, offset=offset, sample_weight=weight)
        rows = variables.rows
        codes = find_class_indices(rows["y"], self.classes_.tolist(), variables.n_rows)
        if variables.is_kept is not None:
            X, kept = make_indexable(X), np.flatnonzero(variables.is_kept)
            X, params = _safe_indexing(X, kept), _check_method_params(X, params, kept)
        if weight is not None:
            params["sample_weight"] = read_weights(rows["sample_weight"], variables.n_rows)
        scorer = LabelAwareScorer(self._get_scorer(), self.classes_)
        return float(scorer.compute_score(self, X, codes, rows["offset"], params))

    @property
    def path_(self) -> Any:
        if self._is_multilabel:
            return [fields and Path(**fields) for fields in cast(list, self._path)]
        return Path(**self._path)

    @property
    def coefs_paths_(self) -> Any:
        """All coefficients, as [fold, l1_ratio, alpha, class, term], with any intercept last."""
        if self._is_multilabel:
            parts = zip(self._path, self._fold_paths, self.scores_, strict=True)
            return [part[0] and _expand_fold_paths(*part) for part in parts]
        return _expand_fold_paths(self._path, self._fold_paths, self.scores_)

    @property
    def Cs_(self) -> Any:
        """One over `alphas_`."""
        with np.errstate(divide="ignore"):
            if self._is_multilabel:
                return [None if alphas is None else 1 / alphas for alphas in self.alphas_]
            return 1 / self.alphas_

    @property
    def C_(self) -> Any:
        """One over `alpha_`."""
        with np.errstate(divide="ignore"):
            return np.reciprocal(self.alpha_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Route metadata to this estimator, its splitter and its scorer."""
        to_splitter = MethodMapping().add(caller="fit", callee="split")
        to_scorer = MethodMapping().add(caller="fit", callee="score")
        to_scorer.add(caller="score", callee="score")
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=to_splitter)
            .add(scorer=self._get_scorer(), method_mapping=to_scorer)
        )

    def _route_metadata(self, method: str, params: dict, **own: Any) -> dict[str, dict]:
        """Return the arguments of `split` and `score`. `own` has those that `method` names."""
        _raise_for_params(params, self, method)
        own = {name: value for name, value in own.items() if value is not None}
        split = {name: value for name, value in own.items() if name == "groups"}
        if not _routing_enabled():
            return {"split": split, "score": {name: own[name] for name in own.keys() - split}}
        router = self.get_metadata_routing()
        # `fit` uses its own arguments even where neither the splitter nor the scorer does.
        router.validate_metadata(method=method, params=params if method == "fit" else own | params)
        routed = router.route_params(caller=method, params=own | params)
        if method == "fit" and hasattr(self.cv, "split"):
            split = routed["splitter"]["split"]
        return {"split": split, "score": routed["scorer"]["score"]}

    def _get_scorer(self) -> Any:
        if self.scoring in ("warn", None):  # scikit-learn's default
            return get_scorer("accuracy")
        return get_scorer("neg_log_loss" if self.scoring == "auto" else self.scoring)

    def _create_fold_scorer(self, X: Any, problem: Problem, params: dict) -> FoldScorer:
        rows = problem.local_rows
        if self.scoring in ("auto", "neg_log_loss"):
            return partial(compute_neg_log_loss, rows)
        scorer, X = LabelAwareScorer(self._get_scorer(), problem.classes), make_indexable(X)
        is_kept = problem.training.is_kept
        source_rows = np.arange(rows.n_rows) if is_kept is None else np.flatnonzero(is_kept)
        has_weight = "sample_weight" in params
        params = {name: value for name, value in params.items() if name != "sample_weight"}
        model = LinearClassifier()
        model.__dict__["threshold"] = self.threshold

        def score_fold(fold: Problem, test: np.ndarray, results: list[Result]) -> np.ndarray:
            test = test if rows.weight is None else test[rows.weight[test] > 0]
            codes, weight = rows.y[test], None if rows.weight is None else rows.weight[test]
            is_soft = codes.dtype.kind == "f"
            if is_soft:  # a metric needs labels, so each share becomes a weighted row
                shares = get_class_shares(codes) * (1.0 if weight is None else weight[:, None])
                indices, codes = shares.nonzero()
                test, weight = test[indices], shares[indices, codes]
            X_test = _safe_indexing(X, source_rows[test])
            test_params = _check_method_params(X, params, source_rows[test])
            if is_soft or (has_weight and weight is not None):
                test_params["sample_weight"] = weight
            offset = None if rows.offset is None else rows.offset[test]
            scores = np.empty(len(results))
            for i, result in enumerate(results):
                model._set_fitted(fold.training, result, class_mask=fold.class_mask)
                scores[i] = scorer.compute_score(model, X_test, codes, offset, test_params)
            return scores

        return score_fold

    def _get_cv(self) -> Any:
        """Return `cv`. An iterator's folds are kept, for later fits and for the pickle."""
        if not isinstance(self.cv, Iterator):
            return self.cv
        if vars(self).get("_consumed_cv", (None,))[0] is not self.cv:
            self._consumed_cv = self.cv, list(self.cv)
        return self._consumed_cv[1]

    def __getstate__(self) -> dict[str, Any]:
        cv = self._get_cv()
        state = super().__getstate__() | {"cv": cv}
        state.pop("_consumed_cv", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] == 1:
            state = dict(state)
            if state["scoring"] == "neg_log_loss":  # the default, with accuracy as the `score`
                state["scoring"] = "auto"
        super().__setstate__(state)

    def _check_options(self) -> None:
        parameters.check_choice("rule", self.rule, ("best", "1se"))
        parameters.check_choice("solver", self.solver, SOLVERS)
        if not parameters.check_bool("refit", self.refit) and self.rule != "best":
            raise ValueError("rule='1se' compares means over the folds, so it needs refit=True")
        if self.use_legacy_attributes and not is_unset(self.use_legacy_attributes):
            raise ValueError(
                "use_legacy_attributes=True is not supported: scores_ and coefs_paths_ are arrays"
                " that start with the axes [fold, l1_ratio, alpha], and C_ is a number"
            )
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(f"scoring must be a name or a callable, got {self.scoring!r}")

    def _read_alphas(self) -> int | np.ndarray:
        if is_unset(self.Cs):
            return read_alphas("alphas", self.alphas)
        if not (isinstance(self.alphas, Integral) and self.alphas == 50):
            raise ValueError("Set alphas or Cs, not both")
        if isinstance(self.Cs, Integral):
            return np.logspace(4, -4, parameters.check_integer("Cs", self.Cs, 1))
        return read_alphas("Cs", [convert_c_to_alpha(C) for C in np.ravel(self.Cs)])

    def _read_l1_ratios(self) -> list[float]:
        penalty = parameters.check_choice("penalty", self.penalty, PENALTIES[:-1])
        if penalty == "elasticnet":
            check_l1_ratio_is_set("l1_ratios", self.l1_ratios)
        elif penalty != "auto" or self.l1_ratios is None:
            return [float(penalty == "l1")]
        ratios = np.ravel(self.l1_ratios).tolist()
        if not ratios:
            raise ValueError("l1_ratios is empty")
        return [parameters.check_real("l1_ratios", ratio, 0.0, 1.0) for ratio in ratios]


def _expand_fold_paths(path: Any, fold_paths: Any, scores: np.ndarray) -> np.ndarray:
    has_intercept, segments = fold_paths
    _, output_count, term_count = path["coefs"].shape
    paths = np.zeros((*scores.shape, output_count, term_count + 1))
    for fold, ratio_index, first, columns, values in segments:
        paths[fold, ratio_index][first : first + len(values), :, columns] = values
    return paths if has_intercept else paths[..., :-1]
