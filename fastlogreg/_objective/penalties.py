"""Penalties. src/solvers/penalty.pxi has their value, proximal step and conjugate.

Each array has a value for each column, which its classes share, and then one for the intercept.
"""

from typing import Protocol

import numpy as np

from .._kernels import core

PINNING_RIDGE = 1e150  # holds a coefficient at zero


class ModelShape(Protocol):
    n_columns: int
    n_outputs: int
    intercept: bool


class RidgePenalty:
    """sum(ridge * theta^2) / 2."""

    is_smooth = True

    def __init__(self, n_outputs: int, ridge: np.ndarray, *others: np.ndarray) -> None:
        self.n_outputs, self._arrays = n_outputs, (ridge, *others)
        self.kernel = core.Penalty(n_outputs, ridge, *others)

    @property
    def curvatures(self) -> np.ndarray:
        """The diagonal of the smooth part's Hessian, by column."""
        return self._arrays[0]

    def take_columns(self, columns: np.ndarray) -> RidgePenalty:
        """The penalty of these columns and the intercept."""
        indices = np.append(columns, -1)
        return type(self)(self.n_outputs, *(array[indices] for array in self._arrays))

    def add_ridge(self, extra: np.ndarray) -> RidgePenalty:
        return type(self)(self.n_outputs, self.curvatures + extra, *self._arrays[1:])

    def find_unpenalized(self) -> np.ndarray:
        """A mask of the columns, without the intercept."""
        return self.curvatures[:-1] == 0

    def find_smooth(self) -> np.ndarray:
        """A mask of the columns that have no L1 term and no bounds."""
        return np.ones(len(self.curvatures) - 1, bool)

    def is_feasible(self, theta: np.ndarray | float) -> bool:
        return True

    def project(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def relax_bounds(self) -> RidgePenalty | None:
        """The smooth penalty that equals this one around zero, if that is another one."""
        return None


class ElasticNetPenalty(RidgePenalty):
    """A ridge, plus sum(l1 * |theta|), for lower <= theta <= upper."""

    is_smooth = False

    def find_unpenalized(self) -> np.ndarray:
        return super().find_unpenalized() & (self._arrays[1][:-1] == 0)

    def find_smooth(self) -> np.ndarray:
        _, l1, lower, upper = self._arrays
        return ((l1 == 0) & (lower == -np.inf) & (upper == np.inf))[:-1]

    def is_feasible(self, theta: np.ndarray | float) -> bool:
        table = np.reshape(theta, (-1, self.n_outputs)).T if np.ndim(theta) else theta
        return bool(((self._arrays[2] <= table) & (table <= self._arrays[3])).all())

    def relax_bounds(self) -> RidgePenalty | None:
        ridge, l1, lower, upper = self._arrays
        is_interior = not l1.any() and (lower < 0).all() and (upper > 0).all()
        return RidgePenalty(self.n_outputs, ridge) if is_interior else None

    def project(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(-1, self.n_outputs).T.clip(*self._arrays[2:]).T.ravel()

    def find_unbounded_directions(self, theta: np.ndarray) -> np.ndarray:
        """A mask [column, output] of the coefficients that no bound keeps from growing."""
        _, l1, lower, upper = (array[:, None] for array in self._arrays)
        table = theta.reshape(-1, self.n_outputs)
        is_active = ((table == 0) & (l1 > 0)) | (table == lower) | (table == upper)
        return np.isinf(np.where(table > 0, upper, lower)) & ~is_active

    def compute_kkt_violations(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Each coefficient's steepest rate of descent from zero or a bound, as [column, output].

        It is infinite for a coefficient that is at neither. `gradient` includes the ridge's.
        """
        violations = np.empty(len(theta))
        self.kernel.compute_kkt_violations(theta, gradient, violations)
        return violations.reshape(-1, self.n_outputs)[:-1]

    def take_parameters(self, indices: np.ndarray) -> ElasticNetPenalty:
        """A penalty for one output, with a column for each of these indices into theta."""
        return ElasticNetPenalty(1, *(array[indices // self.n_outputs] for array in self._arrays))

    def get_residual_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Factors a, b: KKT residuals r add about max(a |r|) objective + sum(b r^2) to the gap."""
        ridge, l1 = self._arrays[:2]
        linear = np.divide(1, l1, out=np.zeros(len(l1)), where=(l1 > 0) & (ridge == 0))
        return linear, np.divide(0.5, ridge, out=np.zeros(len(l1)), where=ridge > 0)

    def find_near_violations(self, violations: np.ndarray, fraction: float) -> np.ndarray:
        """A mask of the coefficients whose slope is within `fraction` of their L1 weight."""
        return violations > -fraction * self._arrays[1][:-1, None]


def build_penalty(
    model: ModelShape,
    ridge: np.ndarray | float,
    l1: np.ndarray | float | None = None,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
) -> RidgePenalty:
    """From values for each column. The intercepts are free, or held at zero if there are none."""

    def append_intercept(values: np.ndarray | float, intercept: float) -> np.ndarray:
        array = np.empty(model.n_columns + 1)
        array[:-1], array[-1] = values, intercept
        return array

    ridges = append_intercept(ridge, 0.0 if model.intercept else 1.0)
    if l1 is None and bounds is None:
        return RidgePenalty(model.n_outputs, ridges)
    lower, upper = bounds or (-np.inf, np.inf)
    return ElasticNetPenalty(
        model.n_outputs,
        ridges,
        append_intercept(0.0 if l1 is None else l1, 0.0),
        append_intercept(lower, -np.inf),
        append_intercept(upper, np.inf),
    )


def get_parameter_indices(model: ModelShape, columns: np.ndarray) -> np.ndarray:
    """The indices in theta of these columns, and then of the intercepts."""
    rows = np.append(columns, model.n_columns)
    if model.n_outputs == 1:
        return rows
    return (rows[:, None] * model.n_outputs + np.arange(model.n_outputs)).ravel()
