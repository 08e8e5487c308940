"""The main estimator."""

from typing import Any, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils.metadata_routing import _raise_for_params

from .._inputs import parameters
from .._inputs.label_matrix import is_label_matrix
from .base import LinearClassifier, check_threshold
from .batch.labels import LabelBatch
from .callbacks import CallbackRunner, observe_iterations
from .compatibility import (
    DEFAULT_L1_RATIO,
    PENALTIES,
    SOLVERS,
    check_l1_ratio_is_set,
    convert_c_to_alpha,
    is_unset,
)
from .problem import Problem
from .warm_start import compute_warm_start


class LogisticRegression(CallbackSupportMixin, LinearClassifier):
    """Logistic or softmax regression that reaches the optimum with no solver to choose.

    It minimises the weighted log loss plus
    `alpha * sum(factor * (l1_ratio * |w| + (1 - l1_ratio) * w**2 / 2))`.
    The intercept is never penalised.

    Parameters
    ----------
    formula : str, optional
        The terms, as in "y ~ age * smoke + bs(lwt, df=4)". It is run as Python code.
    alpha : float
        The penalty's strength; 0 is none.
    C : float, optional
        Sets `alpha = 1 / C`.
    l1_ratio : float
        0 is L2 (ridge), 1 is L1 (lasso), and between them is the elastic net.
    fit_intercept : bool
        Whether the model has an intercept.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows.
    penalty_factor : float, sequence or dict, optional
        A factor on each column's penalty; 0 is no penalty. A dict's keys are column or term names.
    bounds : (lower, upper), optional
        Limits on the coefficients, each in any form of `penalty_factor`, or None.
    bins : "auto", int or dict, optional
        Learn a piecewise-linear curve of at most so many segments for each numeric column, or
        for those that a dict names. A segment's coefficient is the change of the score across it.
        A missing value in such a column gets a term of its own.
    monotonic_cst : dict or sequence, optional
        For each column, 1 if the score must not fall as it rises, -1 if it must not rise, or 0.
    standardize : bool
        Penalise the coefficients of unit-variance columns. `coef_` stays on the scale of `X`.
    missing : "raise", "drop" or "indicator"
        For a missing number: an error, no use of its row, or the mean and a term `column[missing]`.
        "drop" also applies to categories and to the arguments of `fit`.
    handle_unknown : "ignore" or "error"
        Whether a level that `fit` did not see adds nothing to the score, or is an error.
    threshold : float
        With two classes, `predict` gives the event from this probability up.
        With more classes, any value but 0.5 is an error.
    tol : float
        The gap to the optimal objective, relative to it. Values over 1e-6 act as 1e-6.
    max_iter : int
        The most iterations to take.
    warm_start : bool
        Start from the last fit's coefficients, matched by term and class.
    n_jobs : int, optional
        Threads. None uses the cores that the process may use, up to `OMP_NUM_THREADS`.
    verbose : int
        1 prints the cost after each iteration.
    random_state : int, optional
        Seeds the samples that speed up a fit. None is a fixed seed.
    solver : str
        Takes scikit-learn's names, and has no effect.
    penalty : "auto", "l2", "l1", "elasticnet" or None
        "l2" and "l1" override `l1_ratio`, None overrides `alpha`, and "elasticnet" needs
        `l1_ratio`.
    dual : bool
        For code written for scikit-learn; no effect.
    intercept_scaling : float
        For code written for scikit-learn; no effect.

    Attributes
    ----------
    coef_ : ndarray
        One row for two classes, else one for each class or label; a column for each of `terms_`.
    intercept_ : ndarray
        One for each row of `coef_`.
    classes_ : ndarray
        The sorted labels. Of two, the second is the event.
    levels_ : dict
        The levels of each category column.
    knots_ : dict
        The knots of each binned column.
    n_dropped_ : int
        The number of rows that `missing="drop"` left out.
    converged_ : bool
        Whether the duality gap proves that the objective is within `tol` of the optimum.
    relative_gap_ : float
        An upper bound on `(objective - optimum) / objective`, or infinity if none was found.
    costs_ : ndarray
        The objective over the sum of the weights, after each iteration.
    n_iter_ : ndarray
        The number of iterations, as an array of one.
    """

    def __init__(
        self,
        *,
        formula: str | None = None,
        alpha: float = 1.0,
        C: float | None = None,
        l1_ratio: float = DEFAULT_L1_RATIO,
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
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        solver: str = "auto",
        penalty: str | None = "auto",
        dual: bool = False,
        intercept_scaling: float = 1.0,
    ) -> None:
        self.formula = formula
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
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
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.solver = solver
        self.penalty = penalty
        self.dual = dual
        self.intercept_scaling = intercept_scaling

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        trials: Any = None,
        proba: Any = None,
        **params: Any,
    ) -> Self:
        """Fit to `X` (an array, sparse matrix or frame, in memory or in Dask) and labels `y`.

        A 0/1 matrix as `y`, dense or sparse, gives one binary fit for each of its columns.
        With `trials`, `y` counts each row's events out of them. `proba` replaces `y` by soft
        labels: each row's share of the event, or a row of shares that sum to 1.
        Each argument after `X` may name a column of it, which then is no feature.
        `offset` is added to the scores: one number a row, or one for each row and class.
        `params` is metadata for callbacks, where scikit-learn's metadata routing is enabled.
        """
        if params:
            _raise_for_params(params, self, "fit")
        alpha, l1_ratio = self._read_penalty()
        parameters.check_choice("solver", self.solver, SOLVERS)
        is_warm = parameters.check_bool("warm_start", self.warm_start)
        if (type(y) is not np.ndarray or y.ndim > 1) and is_label_matrix(y):
            rows = {"sample_weight": sample_weight, "offset": offset}
            rows |= {"trials": trials, "proba": proba}
            return self._fit_labels(X, y, rows, (alpha, l1_ratio))
        problem = Problem(self, X, y, sample_weight, offset, alpha > 0, trials=trials, proba=proba)
        check_threshold(self.threshold, len(problem.classes))
        start = compute_warm_start(self, problem) if is_warm and not self._is_multilabel else None
        if params or "_skl_callbacks" in vars(self):
            with callback_management_context(self):
                runner = CallbackRunner(self, problem, X, y, sample_weight, params)
                result = runner.run(lambda: problem.solve(alpha, l1_ratio, start))
                result = problem.canonicalize(result, alpha, l1_ratio)
                self._set_fitted(problem.training, result, class_mask=problem.class_mask)
                runner.end_fit()
            return self
        if problem.verbose:
            observe_iterations(problem)
        result = problem.canonicalize(problem.solve(alpha, l1_ratio, start), alpha, l1_ratio)
        self._set_fitted(problem.training, result, class_mask=problem.class_mask)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _fit_labels(self, X: Any, y: Any, rows: dict, penalty: tuple[float, float]) -> Self:
        if "_skl_callbacks" in vars(self):
            raise ValueError("Callbacks are not supported with a label matrix: use verbose=1")
        check_threshold(self.threshold, 2)
        batch = LabelBatch(self, X, y, rows, penalty[0] > 0)
        starts: list = [None] * batch.count
        if self.warm_start and self._is_multilabel:
            starts = batch.compute_warm_starts(self)
        batch.solve(penalty, starts, self.n_jobs)
        batch.set_fitted(self)
        return self

    def _read_penalty(self) -> tuple[float, float]:
        """Return alpha and l1_ratio."""
        alpha = parameters.check_real("alpha", self.alpha)
        if not is_unset(self.C):
            if alpha != 1.0:
                raise ValueError(f"Set alpha or C, not both: got alpha={alpha:g} and C={self.C!r}")
            alpha = convert_c_to_alpha(self.C)
        penalty = parameters.check_choice("penalty", self.penalty, PENALTIES)
        if penalty == "elasticnet":
            check_l1_ratio_is_set("l1_ratio", self.l1_ratio)
        elif penalty != "auto" or self.l1_ratio is None:
            return alpha * (penalty is not None), float(penalty == "l1")
        return alpha, parameters.check_real("l1_ratio", self.l1_ratio, 0.0, 1.0)
