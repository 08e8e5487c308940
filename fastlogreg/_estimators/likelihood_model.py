"""What `OrdinalLogit` and `ConditionalLogit` share: a fit with slopes, and no intercept."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._data.likelihood_dataset import LikelihoodDataset
from .._diagnosis.margins import Rank
from .._inference.estimate import Estimate
from .._inference.likelihood_fit import FitOptions, create_reduced_model_test, fit_likelihood
from .._inputs import parameters
from .._inputs.cluster_ways import split_cluster_ways
from .._inputs.formula_schema import FormulaSchema
from .._inputs.lazy_tables import collect_small_table
from .._inputs.schema import Schema
from .._inputs.source import is_dask
from .._inputs.training import TrainingData, read_training
from .._reports.hypotheses import Anova
from .logit import Logit, check_parameter_count, mask_undefined
from .logit_coefficients import CoefficientMethods
from .logit_effects import EffectMethods
from .problem import guard_solver
from .warnings import warn_degenerate, warn_not_converged, warn_redundant, warn_separated


class LikelihoodModel(CoefficientMethods, EffectMethods):
    cov_type: str
    level: float
    intervals: str
    weight_type: str | None
    max_iter: int
    _theta: np.ndarray  # the slopes for the event or a higher class, and any cutpoints at `_center`

    def _create_rows(self, design: DesignMatrix, y: np.ndarray, *arguments: Any) -> Dataset:
        """Take the place of `make_dataset`."""
        raise NotImplementedError

    def _create_dataset(self, rows: Dataset, class_order: list[int]) -> LikelihoodDataset:
        raise NotImplementedError

    def _read_options(self, sample_weight: Any, clusters: Any) -> FitOptions:
        options = self.level, self.cov_type, self.weight_type, self.intervals
        parameters.check_choice("cov_type", self.cov_type, ("nonrobust", "HC0", "HC1", "cluster"))
        shared = dict(zip(FitOptions._fields, options, strict=False))
        logit = Logit(reference=self.reference, **shared)  # type: ignore[arg-type]
        if logit._check_arguments(sample_weight, clusters, None) == "survey":
            self._refuse("A survey design", "pass cov_type='cluster' with clusters")
        weight_type = None if sample_weight is None else self.weight_type
        max_iter = parameters.check_integer("max_iter", self.max_iter)
        return FitOptions(self.level, self.cov_type, weight_type, self.intervals, max_iter)

    def _read_source(self, X: Any, rows: dict[str, Any], intercept: bool = True) -> TrainingData:
        """Every category has a baseline, since the cutpoints or the groups span a constant."""

        def set_baselines(schema: Any) -> Schema:
            if isinstance(schema, FormulaSchema):
                schema = replace(schema, intercept=True)
            elif not (schema.levels or self.reference):
                return schema
            return schema.with_baselines(list(schema.levels), self.reference)

        if is_dask(X):
            self._refuse("A Dask X", "compute it first")
        X = X if type(X) is np.ndarray else collect_small_table(X, type(self).__name__)
        rows = rows if rows["clusters"] is None else split_cluster_ways(X, rows)
        options = self.formula, self.missing
        return read_training(
            X, rows, True, None, set_baselines, True, *options, create_dataset=self._create_rows
        )

    def _fit_dataset(
        self, training: TrainingData, data: LikelihoodDataset, options: FitOptions, names: list[str]
    ) -> tuple[Estimate, np.ndarray]:
        """Return the estimate and `cov_`, after any warnings. `names` are the cutpoints'."""
        check_parameter_count(data.n_estimates)
        with guard_solver(training):
            rank, estimate = fit_likelihood(data, options)
            distribution, count = estimate.distribution, data.n_columns
            covariance = distribution.covariance.copy()
            directions = distribution.degenerate_directions.copy()
            for matrix in (covariance, covariance.T, directions) if names else ():
                matrix[count:] += data.center @ matrix[:count]
            mask_undefined(covariance, directions, distribution)
        self._warn_about_fit(training.schema, rank, estimate, options, not names)
        if distribution.degenerate_directions.size or distribution.is_indefinite:
            terms = [*training.schema.get_terms(), *names]
            warn_degenerate(terms, covariance, distribution, estimate.statistics["cov_type"])
        return estimate, covariance

    def _warn_about_fit(
        self, schema: Schema, rank: Rank, estimate: Estimate, options: FitOptions, has_groups: bool
    ) -> None:
        absorbed = ["groups"] * has_groups
        if rank.redundant:
            warn_redundant(rank.redundant, schema, absorbed)
        if estimate.separation is not None:
            owner = type(self).__name__
            warn_separated(estimate.separation, rank.columns, False, schema, absorbed, owner)
        elif not estimate.converged:
            warn_not_converged(len(estimate.values), options.max_iter, estimate.relative_gap)

    def _store_fit(
        self,
        training: TrainingData,
        data: LikelihoodDataset,
        estimate: Estimate,
        arguments: Mapping[str, Any],
        class_order: list[int],
        labels: bytes,
    ) -> None:
        """`labels` identify the outcomes to `compare_models`."""
        theta = np.zeros(data.n_columns + 1)
        theta[:-1] += estimate.theta[: data.n_columns] * (-1 if class_order == [1, 0] else 1)
        self._set_fitted(training, estimate._replace(theta=theta))
        self.intercept_, self._theta = np.zeros(1), estimate.theta
        self._class_order, self._class_weights = class_order, data.class_weights
        self._has_intercept, self._center = False, data.center
        self._distribution_fields = estimate.distribution._asdict()
        self._statistics = estimate.statistics | {"level": self.level, "firth": False}
        self._statistics["n_dropped"] = training.n_dropped
        self._needs_weights, self._needs_trials = data.weight is not None, False
        self._weight_type = self.weight_type if self._needs_weights else None
        self._label_checksum = None if self._needs_weights else zlib.crc32(labels)
        self._set_argument_columns(training, arguments)
        self._profiles, self._is_binary = estimate.profiles, None

    def _compute_anova(self, X: Any, rows: dict[str, Any]) -> Anova:
        training = self._read_rows_again("compute_anova", X, rows, True)
        assert isinstance(training.data, Dataset)
        data = self._create_dataset(training.data, self._class_order)
        theta, count = np.zeros(data.n_parameters), data.n_columns
        theta[: data.n_estimates] = self._theta
        theta[count : data.n_estimates] += (self._center - data.center) @ theta[:count]
        with guard_solver(training):
            self._check_likelihood("compute_anova", data, theta)
            if self._statistics["cov_type"] != "nonrobust":
                return self._test_term_groups("Wald", self._test_terms)
            return self._test_term_groups("likelihood-ratio", create_reduced_model_test(data))

    def _refuse(self, feature: str, remedy: str) -> NoReturn:
        raise TypeError(f"{feature} is not supported by {type(self).__name__}: {remedy}")

    def _predict_lazily(self, method: str, X: Any, offset: Any) -> Any:
        if is_dask(X):
            self._refuse("A Dask X", "compute it first, or map the call over its partitions")
        return super()._predict_lazily(method, X, offset)

    def _check_complete(self, is_missing: np.ndarray) -> None:
        if is_missing.any():
            raise ValueError(
                f"X has a missing value in row {is_missing.argmax()}, so with missing='drop'"
                " it has no class. predict_proba gives NaN for such rows."
            )

    def compute_diagnostics(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        self._refuse("compute_diagnostics", "hat values and residuals are defined for Logit")

    def to_sklearn(self) -> NoReturn:
        """Not supported."""
        self._refuse("to_sklearn", "scikit-learn has no such model")
