"""The columns of a panel that are combinations of others, or of the fixed effects."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.partialled_dataset import PartialledDataset
from .._solver.panel.cost_model import choose_schur_complement, estimate_factored_cost
from .._solver.panel.schur_complement import (
    FactoredSchurComplement,
    PivotedCholesky,
    SchurComplement,
)
from .collinearity import (
    FULL_RANK_THRESHOLD,
    REDUNDANCY_THRESHOLD,
    compute_weighted_gram,
    find_redundant_columns,
    has_full_rank,
)
from .level_graph import LevelGraph

SCREENING_TOLERANCE = 1e-5  # of a regression on the fixed effects that only screens for redundancy
SCREENING_THRESHOLD = 1e-4  # on 1 - R^2: well above that regression's error
ACCURATE_TOLERANCE = 1e-11
MAX_RANK_COST = 5e7  # nanoseconds for an exact rank, or as many as ten passes if that is more


@dataclass
class SlopeRank:
    """A ColumnRank."""

    data: AbstractDataset
    columns: np.ndarray
    redundant: dict[int, np.ndarray]
    null_space: np.ndarray | None


def find_free_levels(graph: LevelGraph) -> np.ndarray:
    """Return a mask of the reduced columns, without the levels that are known to be redundant."""
    panel, is_free = graph.panel, ~graph.find_redundant_levels()
    budget = max(MAX_RANK_COST, 10 * panel.data.pass_cost)
    if len(panel.secondary) > 1 and (
        estimate_factored_cost(panel) < budget
        or choose_schur_complement(panel) is FactoredSchurComplement
    ):
        schur = FactoredSchurComplement(panel, (graph.flags > 0) * 1.0, is_free)
        levels = schur.factorize(False, FULL_RANK_THRESHOLD).indices
        is_free[panel.slope_count :] = False
        is_free[levels] = True
    return is_free


def partial_out_effects(
    schur: SchurComplement, rows: Dataset, tolerance: float, is_absorbed: np.ndarray
) -> AbstractDataset:
    effects = schur.append_primary_effects(schur.regress_slopes(tolerance)[0])
    return cast(AbstractDataset, PartialledDataset(schur.panel, rows, effects, is_absorbed))


def has_independent_slopes(schur: SchurComplement) -> bool:
    """A sufficient condition for the free slopes, which needs no further pass over the rows."""
    count, gram = schur.panel.slope_count, schur.regress_slopes(SCREENING_TOLERANCE)[1]
    is_free = schur.is_free[:count]
    factor = PivotedCholesky(gram, schur.diagonal[:count], is_free, SCREENING_THRESHOLD)
    return len(factor.indices) == np.count_nonzero(is_free)


def find_redundant_slopes(graph: LevelGraph, is_free: np.ndarray, columns: np.ndarray) -> SlopeRank:
    """Check the slopes in `columns`, on the rows of `graph`.

    A slope that the fixed effects determine on their own is a combination of no others.
    """
    panel, flags = graph.panel, graph.flags
    rank, count = SlopeRank(panel.slopes, columns, {}, None), panel.slope_count
    if not len(columns):
        return rank
    if not flags.any():
        redundant = dict.fromkeys(columns.tolist(), columns[:0])
        return SlopeRank(panel.slopes, columns[:0], redundant, np.eye(len(columns)))
    weight = (flags > 0) * 1.0  # the rank does not depend on the sizes of positive weights
    schur = choose_schur_complement(panel)(panel, weight, is_free)
    is_absorbed = np.zeros(count, bool)
    rows = panel.slopes.replace(weight=weight)
    data = partial_out_effects(schur, rows, ACCURATE_TOLERANCE, is_absorbed)
    gram = compute_weighted_gram(data, columns)
    is_zero = gram.diagonal() <= REDUNDANCY_THRESHOLD * schur.diagonal[columns]
    is_absorbed[columns], gram[is_zero], gram[:, is_zero] = is_zero, 0, 0
    if has_full_rank(gram):
        return rank
    redundant, null_space = find_redundant_columns(data, columns, gram)
    return SlopeRank(panel.slopes, np.setdiff1d(columns, list(redundant)), redundant, null_space)
