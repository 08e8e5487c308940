"""The fixed effects of a fitted `Logit`, and their part in predictions."""

from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._diagnosis.level_graph import LevelGraph
from .._inference.absorbed import AbsorbedEstimate, build_panel
from .._inputs.absorbed import (
    Levels,
    convert_to_objects,
    factorize_absorbed,
    name_absorbed_arguments,
    resolve_levels,
)
from .._inputs.columns import read_offset
from .._inputs.lazy_tables import collect_small_table
from .._inputs.training import TrainingData
from .._inputs.variables import VariableTable
from .._kernels import core
from .logit_state import LogitState
from .problem import guard_solver

# Each kind of prediction, for a score of -inf and of +inf.
_LIMITS = {
    core.SCORES: [[-np.inf], [np.inf]],
    core.PROBABILITIES: [[1.0, 0.0], [0.0, 1.0]],
    core.LOG_PROBABILITIES: [[0.0, -np.inf], [-np.inf, 0.0]],
}


class AbsorbedState(LogitState):
    """`_absorbed` has each column's dropped levels, whose effects are infinite.

    A level's value is the round that dropped it, with the sign of its effect. The earliest round
    decides a row, since later ones did not see that row.
    """

    fixed_effects_: dict[str, dict[Any, float]]

    def _set_fixed_effects(self, fit: AbsorbedEstimate | None, levels: dict[str, Levels]) -> None:
        if fit is None:
            if self._absorbed is not None:
                del self._absorbed, self.fixed_effects_
            return
        self.fixed_effects_, self._absorbed, sign = {}, {}, self._get_event_sign()
        for name, kept, effects, rounds in zip(
            levels, fit.levels, fit.effects, fit.rounds, strict=True
        ):
            values, dropped = levels[name].values, rounds.nonzero()[0]
            keys = convert_to_objects(values[np.concatenate([kept, dropped])])
            self.fixed_effects_[name] = dict(zip(keys, (sign * effects + 0).tolist(), strict=False))
            signed_rounds = (sign * rounds[dropped]).tolist()
            self._absorbed[name] = dict(zip(keys[len(kept) :], signed_rounds, strict=True))

    def _get_event_sign(self) -> int:
        """Of the log odds against the baseline, in the scores of `coef_`."""
        return -1 if self._class_order[0] else 1

    def _create_variable_table(self, X: Any, rows: dict[str, Any]) -> VariableTable:
        rows = rows if self._absorbed is None else rows | name_absorbed_arguments(self._absorbed)
        return super()._create_variable_table(X, rows)

    def _sum_fixed_effects(
        self, levels: dict[str, Levels], is_active: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each row's sum of finite effects, and the sign of any infinite one: 0, or NaN."""
        assert self._absorbed is not None
        total: Any = 0.0
        highest = lowest = None
        for name, column in levels.items():
            effects, dropped = self.fixed_effects_[name], self._absorbed[name]
            keys = resolve_levels(name, column, (effects, dropped), is_active)
            total = total + np.array([effects.get(key, 0.0) for key in keys])[column.codes]
            if (rounds := np.array([dropped.get(key, 0) for key in keys])).any():
                priorities = (np.sign(rounds) / np.maximum(abs(rounds), 1))[column.codes]
                highest = np.maximum(priorities, 0 if highest is None else highest)
                lowest = np.minimum(priorities, 0 if lowest is None else lowest)
        if highest is None or lowest is None:
            return total, None
        return total, np.where((highest == -lowest) & (highest > 0), np.nan, highest + lowest)

    def _predict(self, X: Any, offset: Any, kind: int) -> np.ndarray:
        if self._absorbed is not None and type(X) is not VariableTable and self._missing != "drop":
            X = self._create_variable_table(X, {"offset": offset})
        return super()._predict(X, offset, kind)

    def _predict_rows(self, X: Any, offset: Any, kind: int) -> np.ndarray:
        if self._absorbed is None:
            return super()._predict_rows(X, offset, kind)
        self._check_offset(offset)
        levels = factorize_absorbed(X.rows, self._absorbed)
        effects, signs = self._sum_fixed_effects(levels, X.table.is_active)
        effects *= self._get_event_sign()  # as an offset, which belongs to the summary's log odds
        if offset is not None:
            effects += read_offset(offset, X.n_rows, 1)
        result = super()._predict_rows(X, effects, kind)
        if signs is not None:
            result[signs < 0], result[signs > 0] = _LIMITS[kind]
            result[np.isnan(signs)] = np.nan
        return result

    def _read_panel_again(
        self, method: str, X: Any, rows: dict[str, Any]
    ) -> tuple[TrainingData, LevelGraph]:
        """As `_read_training_again`, with the graph of the rows that the fit kept."""
        assert self._absorbed is not None
        rows = rows | name_absorbed_arguments(self._absorbed)
        training = self._read_rows_again(method, collect_small_table(X, method), rows, True)
        data, levels = training.data, factorize_absorbed(training.rows, self._absorbed)
        assert isinstance(data, Dataset)
        is_active = None if data.weight is None else data.weight > 0
        scores = self._sum_fixed_effects(levels, is_active)[0]
        scores += data.design.predict(*self._get_coefficients(), None, core.SCORES, 1)[0][:, 0]
        scores = self._get_event_sign() * scores + (0.0 if data.offset is None else data.offset)
        with guard_solver(training):
            panel = build_panel(data, levels)[0]
            fitted = panel.slopes.replace(offset=scores[panel.rows])
            self._check_likelihood(method, fitted, np.zeros(data.n_parameters))
            return training, LevelGraph(panel, panel.flags)

    def to_sklearn(self) -> Any:
        """The same fitted model in scikit-learn's classes; an error where they cannot carry it."""
        self._refuse_absorbed("to_sklearn")
        return super().to_sklearn()
