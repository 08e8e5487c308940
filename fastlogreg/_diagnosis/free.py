"""Rank and separation checks of a fit's unpenalised columns, least expensive first."""

import math

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._objective.penalties import (
    PINNING_RIDGE,
    ElasticNetPenalty,
    RidgePenalty,
    build_penalty,
    get_parameter_indices,
)
from .._solver.minimize import Solver, SolverSettings
from .collinearity import compute_weighted_gram, find_redundant_columns, has_full_rank
from .overlap import get_identified_indices, proves_overlap
from .screening import count_signs, find_single_column_signs, is_completely_separated
from .separation import Separation, find_separation

SAMPLE_ROWS_PER_PARAMETER = 12
MIN_SAMPLE_ROWS = 2000
MAX_MATRIX_SIZE = 10_000  # rows of a Gram matrix, Hessian or covariance matrix
MIN_SCREENED_SIZE = 2000  # coefficients: beyond this, try the one-pass conditions first


class UnpenalizedColumns:
    """Full rank and overlap in a sample hold for all rows, so a sample is checked first.

    A check that needs a matrix larger than MAX_MATRIX_SIZE is skipped.
    """

    def __init__(self, data: AbstractDataset, penalty: RidgePenalty) -> None:
        self.data, self.penalty = data, penalty
        is_free = penalty.find_unpenalized()
        # A bounded column cannot be replaced by others, which may have tighter bounds.
        unbounded = (is_free & penalty.find_smooth()).nonzero()[0]
        parameter_count = len(is_free.nonzero()[0]) * data.n_outputs
        size = max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_PARAMETER * parameter_count)
        self.sample = data.draw_sample(size, 0) if data.n_rows > 4 * size else None
        self.redundant: dict[int, np.ndarray] = {}
        # Both are over the intercept, if any, and the unbounded columns.
        self.gram: np.ndarray | None = None
        self.null_space: np.ndarray | None = None
        self.unbounded_columns = unbounded
        if 0 < len(unbounded) <= MAX_MATRIX_SIZE and not (
            self.sample and has_full_rank(compute_weighted_gram(self.sample, unbounded))
        ):
            self.sample, self.gram = None, compute_weighted_gram(data, unbounded)
            if not has_full_rank(self.gram):
                self.redundant, self.null_space = find_redundant_columns(data, unbounded, self.gram)
                is_free[list(self.redundant)] = False
        self.columns = is_free.nonzero()[0]

    def pin(self, penalty: RidgePenalty) -> RidgePenalty:
        """Return the penalty that also fixes the redundant columns' coefficients at zero."""
        if not self.redundant:
            return penalty
        extra = np.zeros(self.data.n_columns + 1)
        extra[list(self.redundant)] = PINNING_RIDGE
        return penalty.add_ridge(extra)

    @property
    def pinned_entries(self) -> np.ndarray:
        """The indices in theta of the redundant columns' coefficients."""
        columns = np.array(list(self.redundant), np.int64)
        return get_parameter_indices(self.data, columns)[: -self.data.n_outputs]

    def find_separation(
        self,
        theta: np.ndarray,
        max_sign_dimension: float = math.inf,
        hessian: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Separation | None]:
        """Return the columns that no bound keeps finite, and their separation, if any.

        A caller that passes the loss's `hessian` always gets the separation's span.
        """
        columns = self._find_unconstrained_columns(theta)
        size = (len(columns) + 1) * self.data.n_outputs
        separation = None
        if hessian is None and len(columns) and size > MIN_SCREENED_SIZE:
            separation = self._screen_separation(theta, columns)
        if separation is None and len(columns) and (hessian is not None or size <= MAX_MATRIX_SIZE):
            separation = self._decide_separation(theta, columns, max_sign_dimension, hessian)
        if separation is not None and separation.sign_counts is None:
            separation = separation._replace(sign_counts=count_signs(self.data))
        return columns, separation

    def _screen_separation(self, theta: np.ndarray, columns: np.ndarray) -> Separation | None:
        data, counts = self.data, count_signs(self.data)
        is_separating = find_single_column_signs(counts)[columns].any(axis=1)
        if not is_separating.any():
            reduced = data.transform_partitions(_reduce_to_columns, columns)
            if not is_completely_separated(reduced, theta[get_parameter_indices(data, columns)]):
                return None
            is_separating[:] = True
        signs = np.append([0.0] * data.intercept, np.where(is_separating, np.nan, 0.0))
        signs = np.tile(signs, len(data.class_weights) - 1)
        return Separation(np.empty((len(signs), 0)), signs, counts)

    def _decide_separation(
        self,
        theta: np.ndarray,
        columns: np.ndarray,
        max_sign_dimension: float,
        hessian: np.ndarray | None,
    ) -> Separation | None:
        data, gram = self.data, self.gram
        has_gram = gram is not None and columns.tobytes() == self.unbounded_columns.tobytes()
        if has_gram and _has_provable_overlap(data, theta, columns, gram, hessian):
            return None
        start = theta[get_parameter_indices(data, columns)]
        for rows in (self.sample, data):
            reduced = rows and rows.transform_partitions(_reduce_to_columns, columns)
            if reduced is None or not reduced.class_weights.all():
                continue
            settings = SolverSettings(tol=1e-9 if rows is self.sample else 1e-11)
            fitted = Solver(reduced, settings).minimize(build_penalty(reduced, 0.0), start).theta
            if _has_provable_overlap(reduced, fitted, np.arange(len(columns)), None, None):
                return None
        assert reduced is not None
        separation = find_separation(reduced, fitted, max_sign_dimension)
        if separation is None and is_completely_separated(reduced, fitted):
            # Beside a huge cell the margins can be too small for that search; the fit shows them.
            size = (len(columns) + data.intercept) * (len(data.class_weights) - 1)
            return Separation(np.eye(size), np.full(size, np.nan))
        return separation

    def _find_unconstrained_columns(self, theta: np.ndarray) -> np.ndarray:
        """Return the columns whose coefficients have no bound on the side of their sign."""
        data, penalty = self.data, self.penalty
        if not isinstance(penalty, ElasticNetPenalty) or penalty.find_smooth()[self.columns].all():
            return self.columns
        if data.evaluate(theta).loss < 1e-8 * data.total_weight / data.n_rows:
            return self.columns  # every row is separated within the bounds
        return self.columns[penalty.find_unbounded_directions(theta)[self.columns].all(axis=1)]


def _has_provable_overlap(
    data: AbstractDataset,
    theta: np.ndarray,
    columns: np.ndarray,
    gram: np.ndarray | None,
    hessian: np.ndarray | None,
) -> bool:
    hessian_indices = indices = get_identified_indices(data, columns)
    if gram is None:
        gram = compute_weighted_gram(data, columns)
    if hessian is None:
        hessian = data.compute_hessian(theta, None if len(columns) == data.n_columns else columns)
        hessian_indices = get_parameter_indices(data, columns).searchsorted(indices)
    hessian = hessian.take(hessian_indices, axis=0).take(hessian_indices, axis=1)
    return proves_overlap(data, hessian, data.evaluate(theta).gradient[indices], gram)


def _reduce_to_columns(data: Dataset, columns: np.ndarray) -> Dataset:
    """Separation depends neither on the magnitudes of positive weights nor on offsets."""
    if len(columns) < data.n_columns:
        data = data.take_columns(columns)
    weight = None if data.weight is None or data.weight.all() else (data.weight > 0) * 1.0
    return data.replace(weight=weight, offset=None)
