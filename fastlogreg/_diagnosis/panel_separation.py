"""Fits a panel by facial reduction: separated rows are removed until the rest have an optimum.

The graph of levels gives the directions that one or two dimensions separate along. Any other
direction shows as a Newton step that stays long while the loss no longer falls.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._data.products import multiply_transposed
from .._solver.minimize import Result
from .._solver.panel.cost_model import choose_schur_complement
from .._solver.panel.newton import BlockEliminationMethod
from .._solver.panel.schur_complement import SchurComplement
from .level_graph import LevelGraph
from .panel_rank import (
    ACCURATE_TOLERANCE,
    SlopeRank,
    find_free_levels,
    find_redundant_slopes,
    has_independent_slopes,
)

SEPARATED_MARGIN = 40.0  # in log odds: a separated row's probability rounds to its outcome
MARGIN_TOLERANCE = 1e-6  # relative to the largest change of a margin
MAX_PROJECTIONS = 8  # for one candidate direction
MAX_SIGN_FITS = 20
UNSEPARATED_CURVATURE = 1e-11  # rows with less could hide separation from the duality gap

type SeparatingDirection = tuple[
    np.ndarray, np.ndarray
]  # with the mask of the rows that it separates


class PanelFit(NamedTuple):
    result: Result
    schur: (
        SchurComplement | None
    )  # the Hessian of the rows that are not separated, if there are any
    is_free: np.ndarray  # the mask of the reduced columns that those rows identify
    rank: SlopeRank  # on those rows
    separated_count: int = 0  # of rows
    determined_count: int = 0  # of those, the rows that the graph of levels separates


def fit_panel(graph: LevelGraph, columns: np.ndarray) -> PanelFit:
    """Fit the fixed effects and the slopes in `columns`. `graph` is that of all rows."""
    panel, determined_count = graph.panel, 0
    directions: list[tuple[np.ndarray, np.ndarray]] = []  # each with the rows that it separates
    while True:
        flags, direction = graph.flags, graph.find_separating_direction()
        if direction is not None:
            is_separated = (panel.compute_margins(direction) > 0) & (flags > 0)
            determined_count += int(np.count_nonzero(is_separated))
        else:
            fit, found = _fit_rows(graph, columns, bool(directions))
            if found is None:
                break
            direction, is_separated = found
        directions.append((direction, is_separated.nonzero()[0]))
        graph = LevelGraph(panel, flags * ~is_separated)
    theta = fit.result.theta
    for direction, rows in reversed(directions):  # a later one changes the margins of earlier rows
        margins = panel.compute_margins(theta, panel.data.offset)[rows]
        gains = panel.compute_margins(direction)[rows]
        theta += max(((SEPARATED_MARGIN - margins) / gains).max(), 0) * direction
    separated_count = len(flags) - int(np.count_nonzero(flags))
    return fit._replace(separated_count=separated_count, determined_count=determined_count)


def _fit_rows(
    graph: LevelGraph, columns: np.ndarray, is_subset: bool
) -> tuple[PanelFit, SeparatingDirection | None]:
    """Fit the rows of `graph`, until a separating direction shows."""
    panel, data, flags = graph.panel, graph.panel.data, graph.flags
    is_free = find_free_levels(graph)
    if not flags.any():
        result = Result(np.zeros(data.n_parameters), 0.0, [0.0], True, 0.0)
        return PanelFit(result, None, is_free, find_redundant_slopes(graph, is_free, columns)), None
    is_free[: panel.slope_count] = False
    is_free[columns] = True
    row_weight = 1.0 if data.weight is None else data.weight
    weight, search = (
        (flags > 0) * row_weight if is_subset else None,
        _DirectionSearch(graph, is_free),
    )
    method = BlockEliminationMethod(panel, weight, is_free, search.test_step)
    rank = SlopeRank(panel.slopes, columns, {}, None)
    if not has_independent_slopes(method.schur):
        rank = find_redundant_slopes(graph, is_free, columns)
        is_free[list(rank.redundant)] = False
        method = BlockEliminationMethod(panel, weight, is_free, search.test_step)
    result = method.minimize()
    is_extreme = (method.curvatures < UNSEPARATED_CURVATURE * row_weight) & (flags > 0)
    if search.found is None and is_extreme.any():
        search.test_vectors(result.theta, [result.theta], 1e4 * UNSEPARATED_CURVATURE)
    return PanelFit(result, method.schur, is_free, rank), search.found


class _DirectionSearch:
    """Turns a vector that nearly separates into one that provably does, or rejects it."""

    def __init__(self, graph: LevelGraph, is_free: np.ndarray) -> None:
        self.panel, self.flags, self.is_free = graph.panel, graph.flags, is_free
        self.found: SeparatingDirection | None = None

    def test_step(self, theta: np.ndarray, step: np.ndarray, decrement: float) -> bool:
        """A separated row's weight times its chance of the wrong outcome is under `decrement`."""
        weight = self.panel.data.weight
        limit = np.minimum(100 * abs(decrement) / (1.0 if weight is None else weight), 0.01)
        return self.test_vectors(theta, [step, theta], limit)

    def test_vectors(
        self,
        theta: np.ndarray,
        vectors: list[np.ndarray],
        max_error_probability: np.ndarray | float,
    ) -> bool:
        margins = self.panel.compute_margins(theta, self.panel.data.offset)
        is_candidate = (expit(-margins) <= max_error_probability) & (self.flags > 0)
        for vector in vectors if is_candidate.any() else ():
            if (found := self._project(vector, is_candidate.copy())) is not None:
                self.found = found
                return True
        return False

    def _project(self, vector: np.ndarray, is_candidate: np.ndarray) -> SeparatingDirection | None:
        """Remove the part of `vector` that changes other rows, and any candidates that it harms."""
        panel, is_active = self.panel, self.flags > 0
        tolerance = MARGIN_TOLERANCE * np.median(abs(panel.compute_scores(vector)[is_candidate]))
        for _ in range(MAX_PROJECTIONS):
            if not is_candidate.any():
                break
            weight, direction = (is_active & ~is_candidate) * 1.0, vector
            schur = choose_schur_complement(panel)(panel, weight, self.is_free)
            for _ in range(2):  # the second pass removes the rounding error of the first
                scores = weight * panel.compute_scores(direction)
                gradient = multiply_transposed(panel.data, scores[:, None])
                direction = direction - schur.solve(gradient, ACCURATE_TOLERANCE**0.5)
            margins = panel.compute_margins(direction) * is_active
            residual = abs(weight * panel.compute_scores(direction)).max()
            tolerance = max(tolerance, 1e4 * residual)
            if not (margins > tolerance).any():
                break
            if margins.min() >= -max(10 * residual, 1e-4 * tolerance):
                return direction, margins > tolerance
            is_candidate &= margins > tolerance
        return None


def find_slope_signs(graph: LevelGraph, rank: SlopeRank, fit: PanelFit) -> np.ndarray:
    """Return 0, +-1 or NaN for each of `rank.columns`, as in Separation.

    `rank` is that of all rows, and `fit` is the fit of its columns. A coefficient has one sign on
    the cone of separating directions if fewer rows are separated without its column.
    """
    assert fit.rank.null_space is not None
    signs = np.zeros(len(rank.columns))
    involved = [*fit.rank.redundant, *np.concatenate(list(fit.rank.redundant.values()))]
    for count, index in enumerate(np.isin(rank.columns, involved).nonzero()[0]):
        signs[index] = np.nan
        if count < MAX_SIGN_FITS:
            reduced = fit_panel(graph, np.delete(rank.columns, index))
            if reduced.separated_count < fit.separated_count:
                column = int(rank.columns[index])
                signs[index] = np.sign(fit.result.theta.item(column))
    return signs
