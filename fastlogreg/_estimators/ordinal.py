"""The proportional-odds model of an ordered outcome."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from .._data.classes import sum_class_weights
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._data.ordinal_dataset import OrdinalDataset
from .._inference.effects import find_binary_columns
from .._inference.ordinal_effects import (
    compute_ordinal_average,
    compute_ordinal_effects,
    compute_ordinal_intervals,
)
from .._inference.risks import Average
from .._inputs.ordered_outcomes import order_classes
from .._inputs.source import is_lazy
from .._inputs.training import TrainingData, make_dataset
from .._kernels import core
from .._reports.hypotheses import Anova
from .._reports.likelihood_summaries import OrdinalSummary, name_cutpoints
from .._textbook.elementwise import log_sigmoid, sigmoid
from .likelihood_model import LikelihoodModel
from .logit_effects import Effects, Population, list_factors


class OrdinalLogit(LikelihoodModel):
    """Regression of an ordered outcome: `logit P(y <= k) = cutpoints_[k] - x . coef_`.

    `y` is whole numbers, or a category with a declared order. There is no penalty.

    Parameters
    ----------
    formula, level, weight_type, reference, missing
        As in `Logit`. The cutpoints replace the intercept, with or without `- 1` in the formula.
    cov_type : "nonrobust", "HC0", "HC1" or "cluster"
        The covariance: the model's own, or a sandwich. "cluster" needs `clusters` in `fit`.
    intervals : "wald" or "profile"
        The source of the slopes' limits in the summary. Those of the cutpoints are Wald's.
    max_iter : int
        The limit on Newton iterations.

    Attributes
    ----------
    classes_ : ndarray
        The classes, from the lowest to the highest.
    coef_ : ndarray
        The slopes, as `(1, terms)`. A positive one makes higher classes likelier.
    cutpoints_ : ndarray
        One between each class and the next.
    cov_ : ndarray
        The covariance of `summary().coef`: the slopes, and then the cutpoints.
    levels_, n_dropped_, converged_, relative_gap_
        As in `LogisticRegression`.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        cov_type: str = "nonrobust",
        level: float = 0.95,
        intervals: str = "wald",
        weight_type: str | None = None,
        reference: Mapping | None = None,
        missing: str = "raise",
        max_iter: int = 1000,
    ) -> None:
        self.formula = formula
        self.cov_type = cov_type
        self.level = level
        self.intervals = intervals
        self.weight_type = weight_type
        self.reference = reference
        self.missing = missing
        self.max_iter = max_iter

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit to `X` and the ordered `y`. Each argument after `X` may name a column of it."""
        options = self._read_options(sample_weight, clusters)
        arguments = {"y": y, "sample_weight": sample_weight, "offset": offset, "clusters": clusters}
        training = self._read_source(X, arguments)
        rows, class_count = training.data, len(training.classes)
        assert isinstance(rows, Dataset)
        order = list(range(class_count))
        if rows.weight is not None:
            totals = sum_class_weights(rows.extras["ranks"], class_count, rows.weight)
            if len(order := np.flatnonzero(totals).tolist()) < 2:
                raise ValueError("Only one class of y has positive weight; a fit needs two or more")
        data, names = self._create_dataset(rows, order), name_cutpoints(training.classes[order])
        estimate, covariance = self._fit_dataset(training, data, options, names)
        self._store_fit(training, data, estimate, arguments, order, data.ranks.tobytes())
        self.cov_, self._is_binary = covariance, find_binary_columns(rows)
        # A class of zero weight lies between equal cutpoints, or beyond an infinite one.
        bounds = np.concatenate(([-np.inf], self._compute_cutpoints(), [np.inf]))
        self.cutpoints_ = bounds[np.searchsorted(order, np.arange(1, class_count))]
        return self

    def _create_rows(self, design: DesignMatrix, y: np.ndarray, *arguments: Any) -> Dataset:
        _, rows, _, *others = arguments
        data = make_dataset(design, (y > 0).view(np.uint8), 2, rows, True, *others)
        data.extras["ranks"] = y
        return data

    def _read_source(self, X: Any, rows: dict[str, Any], intercept: bool = True) -> TrainingData:
        training = super()._read_source(X, rows)
        if (order := order_classes(training.classes, training.rows["y"])) is None:
            return training
        assert isinstance(training.data, Dataset)
        extras = training.data.extras
        extras["ranks"] = order.argsort().astype(extras["ranks"].dtype)[extras["ranks"]]
        return training._replace(classes=training.classes[order])

    def _create_dataset(self, rows: Dataset, class_order: list[int]) -> OrdinalDataset:
        ranks = rows.extras["ranks"]
        if rows.weight is not None and class_order != list(range(int(ranks.max()) + 1)):
            ranks = np.searchsorted(class_order[:-1], ranks).astype(ranks.dtype)
            rows = rows.replace(extras=rows.extras | {"ranks": ranks})
        return OrdinalDataset(rows, len(class_order))

    def _compute_cutpoints(self) -> np.ndarray:
        """Return those between the classes of positive weight."""
        count = len(self._center)
        return self._theta[count:] + self._center @ self._theta[:count]

    def _compute_contrasts(self) -> np.ndarray:
        return np.append(self._get_coefficients()[0], self._compute_cutpoints())[None]

    def _index_intercepts(self) -> dict[str, range]:
        names, first = name_cutpoints(self.classes_[self._class_order]), len(self._center)
        return {name: range(first + k, first + k + 1) for k, name in enumerate(names)}

    def _center_contrast(self, vector: np.ndarray) -> None:
        vector[: len(self._center)] += vector[len(self._center) :].sum() * self._center

    def summary(self) -> OrdinalSummary:
        """The table of the slopes with their odds ratios, and then of the cutpoints."""
        summary = OrdinalSummary(**vars(super().summary()))
        summary.terms = np.array([*summary.terms, *name_cutpoints(summary.classes)], object)
        if self._profiles is not None:
            wald = self._distribution.compute_test_columns(summary.coef, summary.std_err)
            for name in ("ci_low", "ci_high"):
                getattr(summary, name)[-summary.n_cutpoints :] = wald[name][-summary.n_cutpoints :]
        return summary

    def compute_anova(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
    ) -> Anova:
        """Type II tests of each column or formula term. It takes the arguments of `fit` again."""
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset, "clusters": clusters}
        return self._compute_anova(X, rows)

    def predict_score(self, X: Any, offset: Any = None) -> np.ndarray:
        """One score for each row, `x . coef_` plus any offset, on the scale of `cutpoints_`."""
        if is_lazy(X):
            return self._predict_lazily("predict_score", X, offset)
        return self._predict(X, offset, core.SCORES)[:, 0]

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """As scikit-learn needs it: the log odds for two classes, else `predict_log_proba`."""
        logs = self.predict_log_proba(X, offset)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @np.errstate(invalid="ignore", divide="ignore")
    def _factor_probabilities(self, X: Any, offset: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the cutpoints minus the scores, and each class's factor 1 - exp(-width).

        sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel.
        """
        scores = self.predict_score(X, offset)
        widths = np.diff(self.cutpoints_, prepend=-np.inf, append=np.inf)
        return self.cutpoints_ - scores[:, None], -np.expm1(-np.where(widths > 0, widths, 0.0))

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each class's probability, in the order of `classes_`. Small ones keep their precision."""
        margins, factors = self._factor_probabilities(X, offset)
        probabilities = np.tile(factors + 0.0, (len(margins), 1))
        probabilities[:, :-1] *= sigmoid(margins)
        probabilities[:, 1:] *= sigmoid(np.negative(margins, out=margins))
        return probabilities

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log of each class's probability; finite for every finite score."""
        margins, factors = self._factor_probabilities(X, offset)
        with np.errstate(divide="ignore"):
            logs = np.tile(np.log(factors + 0.0), (len(margins), 1))
        logs[:, :-1] += log_sigmoid(margins)
        logs[:, 1:] += log_sigmoid(np.negative(margins, out=margins))
        return logs

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class."""
        probabilities = self.predict_proba(X, offset)
        self._check_complete(np.isnan(probabilities[:, 0]))
        return self.classes_.take(probabilities.argmax(axis=1))

    def _create_unlabeled_rows(
        self, design: DesignMatrix, labels: np.ndarray, weight: Any, offset: Any
    ) -> Dataset:
        return Dataset(design, labels, 2, weight, offset, True, self._center)

    def _compute_theta(self, data: Any) -> np.ndarray:
        return np.append(self._theta[: data.n_columns], 0.0)

    def _compute_average(self, data: Dataset, theta: np.ndarray, weight: np.ndarray) -> Average:
        return compute_ordinal_average(data, self._theta, weight)

    def _compute_intervals(self, data: Dataset) -> np.ndarray:
        return compute_ordinal_intervals(data, self._theta, self._distribution)

    def _compute_term_effects(self, population: Population, spans: Iterable[range]) -> Effects:
        assert self._is_binary is not None
        is_used = np.isin(np.arange(len(self._center)), [j for span in spans for j in span])
        factors = list_factors(self._schema, self._is_binary & is_used, False)
        factors = [factor for factor in factors if is_used[factor.terms[0]]]
        effects, errors = compute_ordinal_effects(
            population.data, self._theta, population.weight, factors, self._distribution
        )
        first_class = int(len(effects) == 2)
        return effects[first_class:], errors[first_class:]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags
