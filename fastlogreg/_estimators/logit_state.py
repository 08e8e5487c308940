"""What a fitted `Logit` stores, and how its methods read the data again."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix, SparseRows
from .._inference.class_order import reorder_classes
from .._inference.distribution import SamplingDistribution
from .._inference.fit_statistics import compute_log_likelihood
from .._inputs.cluster_ways import list_cluster_columns, split_cluster_ways
from .._inputs.columns import combine_weights, read_offset
from .._inputs.lazy_tables import get_column_names
from .._inputs.schema import Schema, format_names
from .._inputs.source import read_source
from .._inputs.training import TrainingData, create_cell_error
from .._inputs.variables import VariableTable
from .base import LinearClassifier
from .problem import guard_solver

_MISMATCH = "{} needs the data of the fit, with the same arguments, but"


class LogitState(LinearClassifier):
    formula: str | None
    reference: Mapping | None
    missing: str
    cov_: np.ndarray
    _class_order: list[int]  # indices into `classes_`, with the baseline first
    _has_intercept: bool
    _center: np.ndarray
    _distribution_fields: dict[str, Any]
    _statistics: dict[str, Any]  # fields of the Summary
    _profiles: np.ndarray | None
    _is_binary: np.ndarray | None
    _needs_weights: bool
    _needs_trials: bool
    # The defaults of an older pickle.
    _weight_type: str | None = None
    _class_weights: np.ndarray | None = None  # in `_class_order`
    _label_checksum: int | None = None
    _argument_columns: dict[str, Any] | None = None  # the arguments of `fit` that named a column
    _absorbed: dict[str, dict[Any, int]] | None = None  # see AbsorbedState

    _refuses_new_levels = True

    @property
    def _distribution(self) -> SamplingDistribution:
        return SamplingDistribution(**self._distribution_fields)

    def _refuse_absorbed(self, method: str) -> None:
        if self._absorbed is not None:
            raise ValueError(
                f"{method} does not support a model with absorb={list(self._absorbed)}. Where the"
                " levels are few enough, fit those columns as categories instead."
            )

    def _compute_contrasts(self) -> np.ndarray:
        """Return [class, term] against the baseline class, with any intercept first."""
        coef, intercept = self._get_coefficients()
        table = np.concatenate([intercept[:, None], coef.T], axis=1)
        table, (baseline, *others) = table[:, not self._has_intercept :], self._class_order
        if len(table) == 1:
            return 0.0 - table if baseline else table
        return table[others] - table[baseline]

    def _compute_class_coefficients(self) -> np.ndarray:
        """Return [term, class], with zeros for the baseline class."""
        contrasts = self._compute_contrasts().T
        return np.hstack([np.zeros((len(contrasts), 1)), contrasts])

    def _compute_theta(self, data: AbstractDataset) -> np.ndarray:
        outputs = self._compute_class_coefficients()[:, -data.n_outputs :]
        return data.to_theta(outputs[int(data.intercept) :], outputs[0])

    def _read(self, X: Any, offset: Any) -> tuple[DesignMatrix, np.ndarray | None]:
        design, offset = super()._read(X, offset)
        if offset is not None and vars(self).get("_class_order") == [1, 0]:
            offset = -offset  # it belongs to the log odds against the baseline, as in `fit`
        return design, offset

    def _read_source(self, X: Any, rows: dict[str, Any], intercept: bool) -> TrainingData:
        def set_baselines(schema: Schema) -> Schema:
            if not (schema.levels or self.reference or self.formula):
                return schema
            return schema.with_baselines(list(schema.levels)[not intercept :], self.reference)

        return read_source(
            X,
            rows if rows.get("clusters") is None else split_cluster_ways(X, rows),
            intercept,
            None,
            set_baselines,
            True,
            formula=self.formula,
            missing=self.missing,
        )

    def _set_argument_columns(self, training: TrainingData, rows: Mapping[str, Any]) -> None:
        self._argument_columns = None
        if training.row_columns is not None:
            self._argument_columns = {k: str(v) for k, v in rows.items() if isinstance(v, str)}
            if "clusters[1]" in training.rows and (names := list_cluster_columns(rows["clusters"])):
                self._argument_columns["clusters"] = names

    def _add_column_names(self, X: Any, rows: dict[str, Any]) -> dict[str, Any]:
        """Default each argument to the column that it named in `fit`, if `X` has that column."""
        columns = get_column_names(X)
        return rows | {
            argument: name
            for argument, name in (self._argument_columns or {}).items()
            if argument in rows and rows[argument] is None
            if all(part in columns for part in ([name] if isinstance(name, str) else name))
        }

    def _read_rows_again(
        self, method: str, X: Any, rows: dict[str, Any], intercept: bool
    ) -> TrainingData:
        """Return data with the fit's terms and classes, which are in the summary's order."""
        terms, message = self.terms_.tolist(), _MISMATCH.format(method)
        training = self._read_source(X, self._add_column_names(X, rows), intercept)
        if (new_terms := training.schema.get_terms().tolist()) != terms:
            raise ValueError(
                f"{message} X has the terms {format_names(new_terms)} instead of"
                f" {format_names(terms)}"
            )
        if training.classes.tolist() != self.classes_.tolist():
            raise ValueError(f"{message} y has the classes {format_names(training.classes)}")
        data = training.data.transform_partitions(reorder_classes, self._class_order)
        return training._replace(data=data)

    def _read_training_again(
        self, method: str, X: Any, rows: dict[str, Any]
    ) -> tuple[TrainingData, np.ndarray]:
        """Return the data of the fit, with its classes in the summary's order, and its theta."""
        self._refuse_absorbed(method)
        training = self._read_rows_again(method, X, rows, self._has_intercept)
        theta = self._compute_theta(training.data)
        with guard_solver(training):
            self._check_likelihood(method, training.data, theta)
        return training, theta

    def _check_likelihood(self, method: str, data: AbstractDataset, theta: np.ndarray) -> None:
        expected, message = self._statistics["log_likelihood"], _MISMATCH.format(method)
        actual = compute_log_likelihood(data, theta, self._weight_type)
        if not math.isclose(actual, expected, rel_tol=1e-7, abs_tol=1e-9 * data.total_weight):
            raise ValueError(
                f"{message} the log likelihood is {actual:.8g} instead of {expected:.8g}."
                " Check the rows, y, sample_weight, offset and trials."
            )

    def _build_dataset(self, table: VariableTable, replacements: Mapping | None = None) -> Dataset:
        """Return the rows with the fit's center and class order, and with no labels."""
        self._refuse_absorbed("This call")
        design, rows = table.build_design_matrix(replacements), table.rows
        self._check_offset(rows["offset"])
        offset = read_offset(rows["offset"], design.n_rows, len(self._get_coefficients()[1]))
        labels, weight = np.zeros(design.n_rows, np.uint8), combine_weights(rows, design.n_rows)
        design = _densify_centered_columns(design, self._center)
        return self._create_unlabeled_rows(design, labels, weight, offset)

    def _create_unlabeled_rows(
        self, design: DesignMatrix, labels: np.ndarray, weight: Any, offset: Any
    ) -> Dataset:
        data = Dataset(
            design, labels, len(self.classes_), weight, offset, self._has_intercept, self._center
        )
        return reorder_classes(data, self._class_order)

    def _build_finite_dataset(
        self, table: VariableTable, replacements: Mapping | None = None
    ) -> Dataset:
        data = self._build_dataset(table, replacements)
        if (cell := data.design.find_invalid_cell(np.inf)) is not None:
            raise create_cell_error(cell, table.schema)  # type: ignore[arg-type]
        return data

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_upgrade_state(dict(state)) if "_centred_cov" in state else state)
        if (fields := vars(self).get("_distribution_fields")) and "residual_df" not in fields:
            count = fields["cluster_count"]
            self._distribution_fields = fields | {"residual_df": count and count - 1}


def _densify_centered_columns(design: DesignMatrix, center: np.ndarray) -> DesignMatrix:
    """Only dense columns are centered, and the fit may have stored other columns as dense."""
    if design.sparse is None or not np.delete(center, design.dense_columns).any():
        return design
    positions, matrix = (
        np.union1d(design.dense_columns, center.nonzero()),
        design.to_centered_array(),
    )
    is_sparse = np.isin(np.arange(design.n_columns), positions, invert=True)
    remainder = SparseRows.from_scipy(sp.csr_array(matrix @ sp.diags_array(is_sparse * 1.0)))
    dense = matrix[:, positions].toarray()
    return DesignMatrix(design.n_rows, design.n_columns, dense, positions, remainder)


def _upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a model fitted by 0.3.0, which stored no null space, leverages or cluster count."""
    covariance, class_count = state.pop("_centred_cov"), len(state["classes_"])
    term_count = len(covariance) // (class_count - 1)
    state["_distribution_fields"] = SamplingDistribution(
        covariance=covariance,
        level=state["_statistics"]["level"],
        limits=state.pop("_limits"),
        separating_directions=state.pop("_unbounded"),
        degenerate_directions=np.empty((len(covariance), 0)),
        term_scales=np.ones(term_count),
        null_space=np.empty((term_count, 0)),
    )._asdict()
    state["_center"], state["_class_order"] = state.pop("_centre"), list(range(class_count))
    return state | {"_is_binary": None, "_needs_weights": False, "_needs_trials": False}
