"""Logistic regression within groups, given each group's number of events."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np

from .._data.conditional_dataset import ConditionalDataset
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._inference.class_order import choose_class_order, reorder_classes
from .._inference.clusters import list_cluster_ways
from .._inputs.columns import get_declared_order, read_clusters, read_counts, read_weights
from .._inputs.training import make_dataset
from .._inputs.variables import VariableTable
from .._reports.hypotheses import Anova
from .._reports.likelihood_summaries import ConditionalSummary
from .base import find_class_indices
from .likelihood_model import LikelihoodModel

_NO_INTERCEPTS = "it needs the groups' intercepts, which the conditional likelihood eliminates"


class ConditionalLogit(LikelihoodModel):
    """Logistic regression with an intercept for each group, which conditioning eliminates.

    The likelihood is exact for any number of events in a group. There is no penalty.

    Parameters
    ----------
    formula, level, intervals, reference, baseline, missing
        As in `Logit`. There is no intercept, with or without `- 1` in the formula.
    cov_type : "nonrobust", "HC0", "HC1" or "cluster"
        The covariance: the model's own, or a sandwich whose observations are the groups.
        "cluster" needs `clusters` in `fit`, each of which holds whole groups.
    weight_type : "frequency" or "sampling", optional
        What `sample_weight` means: repeats of a whole group, or its inverse sampling probability.
    max_iter : int
        The limit on Newton iterations.

    Attributes
    ----------
    coef_ : ndarray
        The slopes, as `(1, terms)`, for the second of `classes_`.
    cov_ : ndarray
        The covariance of `summary().coef`.
    n_dropped_ : int
        The rows of groups whose outcome never varies, and those that `missing="drop"` left out.
    classes_, levels_, converged_, relative_gap_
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
        baseline: Any = None,
        missing: str = "raise",
        max_iter: int = 1000,
    ) -> None:
        self.formula = formula
        self.cov_type = cov_type
        self.level = level
        self.intervals = intervals
        self.weight_type = weight_type
        self.reference = reference
        self.baseline = baseline
        self.missing = missing
        self.max_iter = max_iter

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        *,
        groups: Any = None,
    ) -> Self:
        """Fit to `X`, two classes `y`, and each row's label in `groups`, in any order of rows.

        Each argument after `X` may name a column of it. A weight belongs to a group, so its rows
        must all have the same one, or 0 to be left out.
        """
        options = self._read_options(sample_weight, clusters)
        arguments = {"y": y, "sample_weight": sample_weight, "offset": offset}
        arguments |= {"clusters": clusters, "groups": groups}
        training = self._read_source(X, arguments)
        rows, y = training.data, training.rows["y"]
        assert isinstance(rows, Dataset)
        declared_order = None if type(y) is np.ndarray else get_declared_order(y)
        order = choose_class_order(training.classes, None, declared_order, self.baseline)
        data = self._create_dataset(reorder_classes(rows, order), order)
        estimate, covariance = self._fit_dataset(training, data, options, [])
        layout = data.layout
        training = training._replace(n_dropped=training.n_dropped + layout.n_dropped_rows)
        # With the labels, this identifies the groups to `compare_models`, whatever their names.
        labels = rows.y.tobytes() + int(layout.sizes.dot(layout.sizes)).to_bytes(8)
        self._store_fit(training, data, estimate, arguments, order, labels)
        self.cov_, self._group_counts = covariance, (len(layout.sizes), layout.n_dropped_groups)
        self._statistics["n_constant"] = layout.n_dropped_rows
        return self

    def _create_rows(self, design: DesignMatrix, y: np.ndarray, *arguments: Any) -> Dataset:
        class_count, rows, _, *others = arguments
        if class_count > 2:
            raise ValueError(
                "Only binary classification is supported by ConditionalLogit, but y has"
                f" {class_count} classes. For a choice, give each alternative a row of its own."
            )
        data = make_dataset(design, y, 2, rows, True, *others)
        data.extras["groups"] = _read_groups(rows["groups"], design.n_rows)
        return data

    def _create_dataset(self, rows: Dataset, class_order: list[int]) -> ConditionalDataset:
        data = ConditionalDataset(rows)
        layout = data.layout
        if not len(layout.sizes):
            raise ValueError(
                f"None of the {layout.n_dropped_groups:,} groups has both outcomes with positive"
                " weight, so the conditional likelihood is constant"
            )
        shared = {name: rows.extras[name] for name in list_cluster_ways(rows)}
        if rows.weight is not None:
            shared["sample_weight"] = rows.weight
        for name, values in shared.items():
            _check_constant_in_groups(name, values, layout.rows, layout.starts)
        return data

    def summary(self) -> ConditionalSummary:
        """The table of estimates, standard errors, tests, intervals and odds ratios."""
        summary = ConditionalSummary(**vars(super().summary()))
        summary.n_groups, summary.n_dropped_groups = self._group_counts
        return summary

    def compute_anova(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        *,
        groups: Any = None,
    ) -> Anova:
        """Type II tests of each column or formula term. It takes the arguments of `fit` again."""
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        return self._compute_anova(X, rows | {"clusters": clusters, "groups": groups})

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """`x . coef_` with any offset. Only its differences within a group have a meaning."""
        return super().decision_function(X, offset)

    def _read_scores(self, X: Any, **rows: Any) -> tuple[VariableTable, np.ndarray, np.ndarray]:
        """Return the table, and its rows' group codes and scores for the event."""
        if type(X) is VariableTable:  # from a plot, which has read X without the groups
            self._refuse("A plot of probabilities", _NO_INTERCEPTS)
        table = self._read_variables(X, **self._add_column_names(X, rows))
        codes = _read_groups(table.rows["groups"], table.n_rows)
        return table, codes, self.decision_function(table) * (-1 if self._class_order[0] else 1)

    def predict_proba(
        self, X: Any, offset: Any = None, *, groups: Any = None, n_events: Any = 1
    ) -> np.ndarray:
        """Each class's probability, given that a row's group has `n_events` events.

        `groups` defaults to the column that `fit` used. `n_events` is a number, or has one for
        each row. With one event, these are the probabilities of a choice among the group's rows.
        """
        table, codes, scores = self._read_scores(X, offset=offset, groups=groups, n_events=n_events)
        events = _select_events(codes, scores, table.rows["n_events"])
        design, extras = DesignMatrix(table.n_rows, 0), {"groups": codes}
        data = ConditionalDataset(Dataset(design, events, 2, None, scores, False, extras=extras))
        probabilities = data.compute_probabilities(np.zeros(1))[:, self._class_order]
        if table.is_kept is None:
            return probabilities
        padded = np.full((len(table.is_kept), 2), np.nan)
        padded[table.is_kept] = probabilities
        return padded

    def predict_log_proba(
        self, X: Any, offset: Any = None, *, groups: Any = None, n_events: Any = 1
    ) -> np.ndarray:
        """The log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset, groups=groups, n_events=n_events))

    def predict(
        self, X: Any, offset: Any = None, *, groups: Any = None, n_events: Any = 1
    ) -> np.ndarray:
        """The event for the `n_events` highest scores in each group; of equal ones, the first."""
        table, codes, scores = self._read_scores(X, offset=offset, groups=groups, n_events=n_events)
        if table.is_kept is not None:
            self._check_complete(~table.is_kept)
        events = _select_events(codes, scores, table.rows["n_events"])
        return self.classes_[self._class_order].take(events)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        groups: Any = None,
    ) -> float:
        """The accuracy of `predict`, given each group's number of events in `y`."""
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        table, codes, scores = self._read_scores(X, **rows)
        labels = self.classes_[self._class_order].tolist()
        events = find_class_indices(table.rows["y"], labels, table.n_rows)
        weight = read_weights(table.rows["sample_weight"], table.n_rows)
        if weight is not None:
            if not (is_active := weight > 0).any():
                raise ValueError("score needs a row with a non-zero sample_weight")
            codes, scores, events, weight = (v[is_active] for v in (codes, scores, events, weight))
        # Ties must not go to the first rows, where matched sets often list their cases.
        order = np.random.default_rng(0).permutation(len(codes))
        counts = np.bincount(codes, events)[codes[order]]
        is_correct = _select_events(codes[order], scores[order], counts) == events[order]
        return float(np.average(is_correct, weights=None if weight is None else weight[order]))

    def _read_population(self, method: str, *arguments: Any, **keywords: Any) -> NoReturn:
        self._refuse(method, _NO_INTERCEPTS)

    def predict_interval(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported, and neither are `marginal_effects` and `estimate_risks`."""
        self._refuse("predict_interval", _NO_INTERCEPTS)

    def to_sql(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        self._refuse("to_sql", "use save_model")

    def to_onnx(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        self._refuse("to_onnx", "use save_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _read_groups(groups: Any, row_count: int) -> np.ndarray:
    if groups is None:
        raise ValueError(
            "ConditionalLogit needs groups: a label for each row, or the name of a column of X"
        )
    is_vector = type(groups) is np.ndarray and groups.shape == (row_count,)
    if is_vector and groups.dtype.kind == "i" and groups.min() >= 0 and groups.max() <= row_count:
        return groups  # they serve as codes, of which some may have no rows
    return read_clusters(groups, row_count, True, "groups")


def _check_constant_in_groups(
    name: str, values: np.ndarray, rows: np.ndarray, starts: np.ndarray
) -> None:
    """`rows` lists the rows by group, and `starts` has each group's first index in it."""
    is_changed = np.diff(values[rows]) != 0
    is_changed[starts[1:-1] - 1] = False
    if is_changed.any():
        first, second = sorted(rows[is_changed.argmax() :][:2].tolist())
        raise ValueError(
            f"{name} must be constant within each of the groups, but it differs between rows"
            f" {first} and {second}"
        )


def _select_events(codes: np.ndarray, scores: np.ndarray, n_events: Any) -> np.ndarray:
    """Return 1 for the `n_events` highest scores of each group, and 0 for the others."""
    counts, sizes = read_counts("n_events", n_events, len(codes)), np.bincount(codes)
    if (is_excess := counts > sizes[codes]).any():
        row = is_excess.argmax()
        raise ValueError(
            f"n_events is {counts[row]:g} in row {row}, but that group has {sizes[codes[row]]} rows"
        )
    rows, starts = np.lexsort((-scores, codes)), np.append(0, sizes.cumsum())
    _check_constant_in_groups("n_events", counts, rows, np.unique(starts))
    events = np.empty(len(codes), np.uint8)
    events[rows] = np.arange(len(codes)) - starts[:-1].repeat(sizes) < counts[rows]
    return events
