"""The unpenalised model, with standard errors, tests and effects."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._diagnosis.collinearity import ColumnRank
from .._diagnosis.free import MAX_MATRIX_SIZE, UnpenalizedColumns
from .._inference.absorbed import fit_absorbed
from .._inference.class_order import choose_class_order, reorder_classes, restore_sorted_order
from .._inference.distribution import SamplingDistribution
from .._inference.effects import find_binary_columns
from .._inference.estimate import Estimate, fit_firth, fit_maximum_likelihood
from .._inputs import parameters
from .._inputs.absorbed import name_absorbed_arguments, read_absorbed_levels, read_absorbed_names
from .._inputs.class_weights import drop_empty_classes
from .._inputs.columns import get_declared_order
from .._inputs.lazy_tables import collect_small_table
from .._inputs.schema import Schema
from .._inputs.source import is_dask
from .._objective.penalties import build_penalty
from .._solver.minimize import SolverSettings
from .batch.scan import ScanMethods
from .logit_coefficients import CoefficientMethods
from .logit_effects import EffectMethods
from .problem import guard_solver
from .warnings import warn_degenerate, warn_not_converged, warn_redundant, warn_separated

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC3", "cluster")


class Logit(CoefficientMethods, EffectMethods, ScanMethods):
    """Logistic or softmax regression by maximum likelihood, with standard errors and tests.

    Parameters
    ----------
    formula : str, optional
        The terms, as in "y ~ age * smoke + bs(lwt, df=4)". It is run as Python code.
    absorb : str or list of str, optional
        Columns whose levels each get an intercept, which the summary does not list. Levels whose
        outcome never varies are dropped. It is for two classes.
    firth : bool
        Firth's bias-reduced fit, for two classes. It is finite even where they are separated.
    cov_type : "nonrobust", "HC0", "HC1", "HC3" or "cluster"
        The covariance: the model's own, or a sandwich. "cluster" needs `clusters` in `fit`.
    level : float
        The coverage of intervals.
    intervals : "wald" or "profile"
        The summary's limits: from the standard errors, or from the profile of the likelihood.
        A Firth fit always has the second kind.
    weight_type : "frequency" or "sampling", optional
        What `sample_weight` means: repeats of a row, or inverse sampling probabilities.
    reference : dict, optional
        The baseline level of each category column named; otherwise it is the first.
    baseline : label, optional
        The outcome that the others are compared with in the summary, tests, effects and intervals.
        The default is the first of a declared order of `y`, else the first in sorted order.
    missing : "raise", "drop" or "indicator"
        For a missing number: an error, no use of its row, or the mean and a term `column[missing]`.
        "drop" also applies to categories and to the arguments of `fit`.
    fit_intercept : bool
        Whether the model has an intercept.

    Attributes
    ----------
    coef_, intercept_, classes_, levels_, n_dropped_, converged_
        As in `LogisticRegression`.
    cov_ : ndarray
        The covariance of `summary().coef.ravel()`.
    fixed_effects_ : dict
        With `absorb`, each column's dict of level: estimate. They take the place of the intercept.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        absorb: str | Sequence[str] | None = None,
        firth: bool = False,
        cov_type: str = "nonrobust",
        level: float = 0.95,
        intervals: str = "wald",
        weight_type: str | None = None,
        reference: Mapping | None = None,
        baseline: Any = None,
        missing: str = "raise",
        fit_intercept: bool = True,
    ) -> None:
        self.formula = formula
        self.absorb = absorb
        self.firth = firth
        self.cov_type = cov_type
        self.level = level
        self.intervals = intervals
        self.weight_type = weight_type
        self.reference = reference
        self.baseline = baseline
        self.missing = missing
        self.fit_intercept = fit_intercept

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        trials: Any = None,
        strata: Any = None,
    ) -> Self:
        """Fit to `X` and labels `y`; with `trials`, `y` counts each row's events out of them.

        Each argument after `X` may name a column of it. With `weight_type="sampling"`, `strata`
        and `clusters` describe a survey's design. A list of names or of arrays as `clusters`
        clusters in several ways.
        """
        cov_type = self._check_arguments(sample_weight, clusters, strata)
        intercept = parameters.check_bool("fit_intercept", self.fit_intercept)
        weight_type = None if sample_weight is None else self.weight_type
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        rows |= {"clusters": clusters, "trials": trials, "strata": strata}
        absorb = [] if self.absorb is None else self._check_absorb(X, cov_type)
        X = collect_small_table(X, "absorb") if absorb else X
        named_rows = rows | name_absorbed_arguments(absorb) if absorb else rows
        training = self._read_source(X, named_rows, intercept or bool(absorb))
        classes, schema = training.classes, training.schema
        sorted_data, class_mask = drop_empty_classes(training.data, classes)
        y = training.rows["y"]
        declared_order = None if type(y) is np.ndarray else get_declared_order(y)
        order = choose_class_order(classes, class_mask, declared_order, self.baseline)
        self._check_size(sorted_data)
        data, is_reordered = sorted_data, order != sorted(order)
        if is_reordered:
            data = training.data.transform_partitions(reorder_classes, order)
        free: ColumnRank
        with guard_solver(training):
            if absorb:
                levels = read_absorbed_levels(training, absorb)
                assert isinstance(data, Dataset)
                panel_fit = fit_absorbed(data, levels, self.level, cov_type, weight_type)
                free, estimate = panel_fit.rank, panel_fit.estimate
                data = sorted_data = free.data
                dropped_count = training.n_dropped + estimate.statistics["n_constant"]
                training = training._replace(
                    data=data, n_dropped=dropped_count, population=training.data
                )
            else:
                free, estimate = self._estimate(data, cov_type, weight_type)
            covariance = _compute_covariance_at_origin(estimate.distribution, data)
            binary_masks = data.map_partitions(find_binary_columns)
        _warn_about_fit(free, estimate, covariance, schema, absorb)
        if class_mask is not None:
            training = training._replace(data=sorted_data)
        if is_reordered:
            estimate = estimate._replace(theta=restore_sorted_order(estimate.theta, order))
        self._set_fitted(training, estimate, class_mask=class_mask)
        self.cov_, self._class_order = covariance, order
        self._has_intercept, self._center = data.intercept, data.center
        self._distribution_fields = estimate.distribution._asdict()
        self._statistics = estimate.statistics | {"level": self.level, "firth": bool(self.firth)}
        self._statistics["n_dropped"] = training.n_dropped
        self._weight_type, self._class_weights = weight_type, data.class_weights
        self._label_checksum = None
        if type(sorted_data) is Dataset and sorted_data.weight is None:
            labels = panel_fit.labels ^ is_reordered if absorb else sorted_data.y
            self._label_checksum = zlib.crc32(labels.data)
        self._set_argument_columns(training, rows)
        self._set_fixed_effects(panel_fit if absorb else None, levels if absorb else {})
        self._profiles = estimate.profiles
        self._is_binary = reduce(np.logical_and, binary_masks)
        self._needs_weights = sample_weight is not None
        self._needs_trials = trials is not None and not np.isscalar(training.rows["trials"])
        return self

    def _estimate(
        self, data: AbstractDataset, cov_type: str, weight_type: str | None
    ) -> tuple[ColumnRank, Estimate]:
        free = UnpenalizedColumns(data, build_penalty(data, 0.0))
        if not len(free.columns) + data.intercept:
            raise ValueError(
                "There is nothing to estimate: the model has no intercept, and X has no"
                " non-zero column"
            )
        if self.firth:
            return free, fit_firth(free, self.level, weight_type)
        return free, fit_maximum_likelihood(free, self.level, cov_type, weight_type, self.intervals)

    def _check_absorb(self, X: Any, cov_type: str) -> list[str]:
        """Return the names in `absorb`."""
        names = read_absorbed_names(self.absorb)
        conflicts = {
            "firth=True": self.firth,
            "intervals='profile'": self.intervals == "profile",
            "cov_type='HC3'": cov_type == "HC3",
            "a survey design (strata, or clusters without cov_type='cluster')": cov_type
            == "survey",
            "a Dask X": is_dask(X),
        }
        for option, is_used in conflicts.items():
            if names and is_used:
                raise ValueError(f"absorb is not supported with {option}")
        return names

    def _check_arguments(self, sample_weight: Any, clusters: Any, strata: Any) -> str:
        """Return the `cov_type` to use, which is "survey" for a sampling design."""
        if self.intervals != "wald":
            parameters.check_choice("intervals", self.intervals, ("wald", "profile"))
        parameters.check_choice("cov_type", self.cov_type, COV_TYPES)
        if self.weight_type is not None:
            parameters.check_choice(
                "weight_type", self.weight_type, (None, "frequency", "sampling")
            )
        parameters.check_real("level", self.level, 1e-6, 1 - 1e-12)
        if self.reference is not None and not isinstance(self.reference, Mapping):
            raise TypeError(f"reference must be a dict of column: level, got {self.reference!r}")
        if sample_weight is not None and self.weight_type is None:
            raise ValueError(
                "sample_weight needs a weight_type, since the standard errors differ: 'frequency'"
                " for repeated rows, or 'sampling' for survey and inverse-probability weights"
            )
        is_survey = self.weight_type == "sampling" and (
            strata is not None or (clusters is not None and self.cov_type == "nonrobust")
        )
        if strata is not None and not (is_survey and self.cov_type in ("nonrobust", "cluster")):
            raise ValueError(
                "strata needs weight_type='sampling' and the default cov_type, but"
                f" weight_type={self.weight_type!r} and cov_type={self.cov_type!r}"
            )
        if (self.cov_type == "cluster") != (clusters is not None) and not (
            is_survey and clusters is not None
        ):
            raise ValueError(
                "cov_type='cluster' and the clusters argument of fit require each other"
            )
        is_robust = self.cov_type != "nonrobust" or self.weight_type == "sampling"
        firth = parameters.check_bool("firth", self.firth)
        if is_robust and (firth or self.intervals == "profile"):
            option = "firth=True" if firth else "intervals='profile'"
            raise ValueError(
                f"{option} takes its intervals from the likelihood, so it goes with neither a"
                " robust cov_type nor sampling weights"
            )
        return "survey" if is_survey else self.cov_type

    def _check_size(self, data: AbstractDataset) -> None:
        class_count = len(data.class_weights)
        if self.firth and class_count > 2:
            raise ValueError(
                "Only binary classification is supported by firth=True,"
                f" but y has {class_count} classes"
            )
        check_parameter_count(data.n_parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.firth and self.absorb is None
        return tags


def check_parameter_count(size: int) -> None:
    if size > MAX_MATRIX_SIZE:
        raise MemoryError(
            f"{size:,} coefficients need a {size:,} x {size:,} covariance matrix of"
            f" {8e-9 * size**2:,.1f} GB, and several copies of it; the limit is"
            f" {MAX_MATRIX_SIZE:,}. Use fewer terms, or LogisticRegression."
        )


def _compute_covariance_at_origin(
    distribution: SamplingDistribution, data: AbstractDataset
) -> np.ndarray:
    """Return `cov_`: for the intercepts at the origin, and NaN where there is no valid error."""
    covariance = distribution.covariance.copy()
    directions = distribution.degenerate_directions.copy()
    if data.intercept:
        size, contrast = data.n_columns + 1, np.concatenate(([1.0], -data.center))
        for matrix in (covariance, covariance.T, directions):
            for start in range(0, len(covariance), size):
                matrix[start] = contrast @ matrix[start : start + size]
    return mask_undefined(covariance, directions, distribution)


def mask_undefined(
    covariance: np.ndarray, directions: np.ndarray, distribution: SamplingDistribution
) -> np.ndarray:
    """Write NaN where there is no valid error. `directions` are the degenerate ones."""
    is_undefined = distribution.limits != 0
    if directions.size:
        is_undefined |= distribution.find_degenerate(directions, covariance.diagonal())
    if distribution.is_indefinite:
        is_undefined |= covariance.diagonal() < 0
    if is_undefined.any():
        covariance[is_undefined] = covariance[:, is_undefined] = np.nan
    return covariance


def _warn_about_fit(
    free: ColumnRank,
    estimate: Estimate,
    covariance: np.ndarray,
    schema: Schema,
    absorbed: Collection[str] = (),
) -> None:
    intercept, distribution = free.data.intercept, estimate.distribution
    if free.redundant:
        warn_redundant(free.redundant, schema, absorbed)
    if estimate.separation is not None:
        warn_separated(estimate.separation, free.columns, intercept, schema, absorbed)
    elif not estimate.converged:
        warn_not_converged(len(estimate.values), SolverSettings().max_iter, estimate.relative_gap)
    if distribution.degenerate_directions.size or distribution.is_indefinite:
        terms = ["intercept"] * intercept + list(schema.get_terms())
        warn_degenerate(terms, covariance, distribution, estimate.statistics["cov_type"])
