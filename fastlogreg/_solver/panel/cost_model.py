"""Chooses how to solve with a panel's Schur complement. Costs are nanoseconds for each Hessian."""

import math

from ..._data.panel import Panel
from .iterative import IterativeSchurComplement, count_mean_entries
from .schur_complement import FactoredSchurComplement, SchurComplement

TYPICAL_CG_ITERATIONS = 25
MAX_FACTORED_SIZE = 4000


def estimate_factored_cost(panel: Panel) -> float:
    size = panel.reduced_size
    if size > max(MAX_FACTORED_SIZE, 2 * panel.slope_count):
        return math.inf
    return 0.4 * panel.entry_starts[-1] * count_mean_entries(panel) + size**2 * (10 + size / 60)


def choose_schur_complement(panel: Panel) -> type[SchurComplement]:
    iterative_cost = TYPICAL_CG_ITERATIONS * (80_000 + 2 * panel.entry_starts[-1])
    if not panel.secondary or estimate_factored_cost(panel) < iterative_cost:
        return FactoredSchurComplement
    return IterativeSchurComplement
