"""Proximal Newton with coordinate descent on its quadratic model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._data.products import multiply_hessian
from .._data.repack import transpose_columns
from .._kernels import core
from .._objective.penalties import ElasticNetPenalty, RidgePenalty
from . import cost_model
from .conjugate_gradient import refine_on_face
from .duality_gap import BlockModel, DualityGap
from .types import Iterate

INITIAL_COORDINATES = 500  # that may enter at first; after that their number may double
NEAR_VIOLATION = 0.1  # of its L1 weight: a coefficient this near to leaving zero is swept too
RELAXATION = (
    1.1,
    0.1,
    1.75,
)  # the factor on a move: in the first sweep, its increment, and its limit
MAX_SWEEPS = 100  # for one quadratic model
ENDING_GAIN = 5e-4  # relative; after such a step, two or three exact ones end a fit
FINAL_SWEEP_FACTOR = 10  # by which such a step needs more sweeps
FINAL_GAIN = (
    10  # times the target; a step that gains less should be certified by its own dual point
)
ROUGH_GAIN = 100  # times the target; an exact solve that gains more may stop early
NEGLIGIBLE_CURVATURE = 1e-4  # of the mean; such rows are left out of an exact solve's Hessian


class CoordinateDescentMethod:
    extrapolation_slope = 0.35

    def __init__(
        self, data: AbstractDataset, penalty: RidgePenalty, seed: int, oracle: Any
    ) -> None:
        self.data, self.oracle, self.random = data, oracle, np.random.default_rng(seed)
        # The model is on all rows if they fit in this process. The gradient always is.
        self.rows: Dataset = (
            data
            if isinstance(data, Dataset)
            else data.draw_sample(cost_model.count_gathered_rows(data), seed)
        )
        self.column_rows = np.full(data.n_columns, -1)  # of each column in `transposed`
        self.subset: tuple[np.ndarray, Dataset] | None = None  # a copy of some columns
        self.sweep_count = self.product_count = self.last_sweeps = 0
        self.set_penalty(penalty)

    def set_penalty(self, penalty: RidgePenalty) -> None:
        assert isinstance(penalty, ElasticNetPenalty)
        oracle = self.oracle if self.rows is self.data else None
        self.penalty, self.duality_gap = penalty, DualityGap(self.data, penalty, oracle)
        self.iteration, self.accuracy_factor = 0, 1.5
        self.initial_work = self.sweep_count + self.product_count
        self.negligible_curvature = NEGLIGIBLE_CURVATURE
        self.gain = math.inf  # about the last quadratic model's decrease

    def compute_direction(
        self, state: tuple, target: float, is_last: bool, next_theta: np.ndarray
    ) -> tuple[float, bool]:
        iterate, n_outputs = Iterate(*state), self.data.n_outputs
        coordinates, is_complete = self._select_coordinates(iterate)
        columns = np.unique(coordinates // n_outputs) if n_outputs > 1 else np.sort(coordinates)
        if (self.column_rows[columns] < 0).any() or not self.sweep_count:
            self._transpose(columns)
        next_theta[:] = iterate.theta
        entry_count = self.column_lengths[self.column_rows[coordinates // n_outputs]].sum()
        is_ending = self.gain <= ENDING_GAIN * iterate.value
        sweeps = self.last_sweeps * (FINAL_SWEEP_FACTOR if is_ending else 1)
        if self.rows is self.data:
            curvatures = self.oracle.get_row_curvatures(iterate.theta)
        else:
            curvatures = self.rows.compute_row_curvatures(iterate.theta)
        rows = np.flatnonzero(curvatures >= self.negligible_curvature * curvatures.mean())
        sweeps = max(sweeps, (self.sweep_count + self.product_count - self.initial_work) // 2)
        is_exact = cost_model.prefers_exact_solve(
            self.rows, len(rows), len(columns), sweeps * entry_count
        )
        block = (
            self._solve_exactly(iterate, rows, columns, target, next_theta) if is_exact else None
        )
        is_accurate = block is not None or self._solve_iteratively(
            iterate, curvatures, coordinates, columns, target, next_theta
        )
        self.iteration += 1
        if not (is_last or (is_accurate and is_complete and self.gain <= FINAL_GAIN * target)):
            return math.inf, False
        gap = self.duality_gap.compute(iterate, next_theta - iterate.theta, target, block)
        if gap > target + self.gain:
            self.accuracy_factor *= 2
            self.negligible_curvature /= 30
        return gap, self.duality_gap.needs_relaxation

    def _solve_exactly(
        self,
        iterate: Iterate,
        rows: np.ndarray,
        columns: np.ndarray,
        target: float,
        next_theta: np.ndarray,
    ) -> BlockModel | None:
        hessian = core.compute_hessian(self.rows.examples, iterate.theta, columns, rows)
        block = BlockModel(self.data, self.penalty, columns, hessian, iterate.theta)
        decrement = block.minimize(iterate.gradient, ROUGH_GAIN * target)
        if not decrement <= iterate.value:  # the model needs the trust region that sweeps have
            return None
        next_theta[block.indices], self.gain = block.minimizer, decrement / 2
        return block

    def _solve_iteratively(
        self,
        iterate: Iterate,
        curvatures: np.ndarray,
        coordinates: np.ndarray,
        columns: np.ndarray,
        target: float,
        next_theta: np.ndarray,
    ) -> bool:
        """Return whether the solution is accurate enough for a dual point."""
        theta, n_outputs = iterate.theta, self.data.n_outputs
        rows, whiten = _describe_rows(self.rows, theta, curvatures, self.penalty.curvatures[-1])
        shift = -iterate.gradient[-n_outputs:] @ whiten
        descent = core.CoordinateDescent(
            self.transposed, self.column_rows, coordinates, rows, (whiten, shift),
            self.penalty.kernel, theta, iterate.gradient, next_theta, self.workspace,
        )  # fmt: skip
        fraction = max(0.3**self.iteration, 0.02)  # of the total gain, at which a sweep is the last
        has_ridge = self.accuracy_factor < 4 and bool(self.penalty.curvatures[:-1].all())
        self.gain = float(shift @ shift) / 2
        for sweep in range(MAX_SWEEPS):
            # The more sweeps a solve needs, the more over-relaxation helps it.
            gain = descent.sweep(min(RELAXATION[0] + RELAXATION[1] * sweep, RELAXATION[2]))
            gain += descent.shift_classes(columns) if n_outputs > 1 else 0.0
            self.gain, self.last_sweeps = self.gain + gain, sweep + 1
            if gain <= fraction * self.gain or (
                sweep and self.gain <= FINAL_GAIN * target and not has_ridge
            ):
                break
        self.sweep_count += self.last_sweeps
        # A ridge absorbs the residuals at second order, so converged sweeps are accurate enough.
        is_accurate = has_ridge or not len(coordinates)
        if not is_accurate and self.gain <= FINAL_GAIN * target:
            diagonal, coupling = descent.get_curvatures()
            x = next_theta[coordinates]
            multiply = self._prepare_products(theta, coordinates, columns, -coupling @ whiten.T)
            slope = iterate.gradient[coordinates] + multiply(x - theta[coordinates])
            slope -= coupling @ (iterate.gradient[-n_outputs:] @ whiten)
            is_accurate = self._refine(coordinates, multiply, diagonal, x, slope, iterate, target)
            shift -= (x - next_theta[coordinates]) @ coupling
            next_theta[coordinates] = x
        next_theta[-n_outputs:] += whiten @ shift
        return is_accurate

    def _prepare_products(
        self,
        theta: np.ndarray,
        coordinates: np.ndarray,
        columns: np.ndarray,
        intercepts: np.ndarray,
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The Hessian's product in `coordinates`, each of which moves the intercepts by its row."""
        if self.subset is None or not np.isin(columns, self.subset[0]).all():
            self.subset = columns, self.rows.take_columns(columns, is_approximate=True)
        (columns, data), n_outputs = self.subset, self.data.n_outputs
        p = self.rows.predict(theta, core.PROBABILITIES)
        own_columns, classes = np.divmod(coordinates, n_outputs)
        indices = columns.searchsorted(own_columns) * n_outputs + classes
        direction, ridge = np.zeros(data.n_parameters), self.penalty.curvatures[own_columns]

        def multiply(values: np.ndarray) -> np.ndarray:
            direction[indices], direction[-n_outputs:] = values, values @ intercepts
            self.product_count += 1
            return multiply_hessian(data, p, direction)[indices] + ridge * values

        return multiply

    def _refine(
        self,
        coordinates: np.ndarray,
        multiply: Callable[[np.ndarray], np.ndarray],
        diagonal: np.ndarray,
        x: np.ndarray,
        slope: np.ndarray,
        iterate: Iterate,
        target: float,
    ) -> bool:
        penalty = self.penalty.take_parameters(coordinates)
        linear, quadratic = penalty.get_residual_costs()
        limit = target / self.accuracy_factor

        def is_accurate(residuals: np.ndarray, gain: float) -> bool:
            self.gain += gain if gain < math.inf else 0.0
            cost = (linear * abs(residuals)).max() * iterate.value + quadratic @ residuals**2
            return bool(cost <= limit and gain <= 1e-3 * target)

        return refine_on_face(penalty, multiply, diagonal + 1e-290, x, slope, is_accurate)

    def _select_coordinates(self, iterate: Iterate) -> tuple[np.ndarray, bool]:
        """Return those to sweep, in order, and whether they include every KKT violation."""
        n_outputs = self.data.n_outputs
        violations = self.penalty.compute_kkt_violations(iterate.theta, iterate.gradient)
        near = np.flatnonzero(self.penalty.find_near_violations(violations, NEAR_VIOLATION))
        sizes = violations.ravel()[near]
        limit = 2 * int(np.count_nonzero(sizes == np.inf)) + INITIAL_COORDINATES * n_outputs
        if len(near) > limit:
            near = near[np.argpartition(-sizes, limit)[:limit]]
        near = self.random.permutation(near)
        if n_outputs > 1:
            near = near[(near % n_outputs).argsort(kind="stable")]  # a class's rows stay in cache
        return near, bool(np.count_nonzero(sizes > 0) <= limit)

    def _transpose(self, columns: np.ndarray) -> None:
        data = self.rows
        if cost_model.is_mostly_dense(data):
            columns = np.union1d(columns, np.flatnonzero(self.column_rows >= 0))
            part = data.take_columns(columns)
        else:
            columns, part = np.arange(data.n_columns), data  # one copy costs less than several
        rows = transpose_columns(part.design, part.center, data.n_jobs)
        self.column_rows[columns] = np.arange(len(columns))
        self.transposed = DesignMatrix(len(columns), data.n_rows, sparse=rows).create_kernel_view()
        self.column_lengths = np.diff(rows.starts)
        self.workspace: tuple = None, None
        if data.n_outputs == 1:
            self.workspace = np.empty(len(rows.columns)), np.empty_like(rows.columns)

    def observe_step(self, old: tuple, new: tuple, length: float) -> None:
        pass

    def escalate(self) -> bool:
        return False


def _describe_rows(
    data: Dataset, theta: np.ndarray, curvatures: np.ndarray, ridge: float
) -> tuple[tuple, np.ndarray]:
    """Return CoordinateDescent's `rows`, and a root of the inverse of the intercepts' Hessian."""
    if data.n_outputs == 1:
        whiten = np.full((1, 1), data.intercept / math.sqrt(curvatures.sum() + ridge + 1e-290))
        return (np.sqrt(curvatures), None, None), whiten
    p = data.predict(theta, core.PROBABILITIES)
    weights = data.get_row_weights()
    hessian = -(p.T * weights) @ p
    np.fill_diagonal(hessian, 0)
    diagonal = ridge - hessian.sum(axis=1) + 1e-290  # never 1 - p, which would lose a small one
    np.fill_diagonal(hessian, diagonal)
    if not np.isfinite(hessian).all():
        raise core.NotFiniteError
    scale = diagonal[:, None] ** -0.5
    eigenvalues, basis = np.linalg.eigh(scale * hessian * scale.T)
    # A shift of all the intercepts has no curvature, and is left out.
    eigenvalues[eigenvalues <= 1e-12] = np.inf
    whiten = scale * basis * data.intercept / np.sqrt(eigenvalues)
    return (np.ascontiguousarray(p.T), weights, p @ whiten), whiten
