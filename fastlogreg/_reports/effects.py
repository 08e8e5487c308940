"""Results on the scale of probabilities."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .markup import Block
from .summary import INESTIMABLE_NOTE
from .table import TEST_HEADINGS, EstimateTable, Table


@dataclass(eq=False, repr=False)
class MarginalEffects(EstimateTable):
    """Average changes in probability, in a table like that of `Summary`.

    Attributes
    ----------
    terms : ndarray
        A name for each numeric variable, and for each level other than a baseline.
    effect, std_err, z, p_value, ci_low, ci_high : ndarray
        One value a term, for the event. With more than two classes, one row for every class.
    classes : ndarray
        The baseline and the event, or with more than two classes the class of each row.
    """

    terms: np.ndarray
    classes: np.ndarray
    effect: np.ndarray

    _headings: ClassVar = {"effect": "effect"} | TEST_HEADINGS

    def _get_sections(self) -> list[tuple[str, Any]]:
        labels = self.classes.tolist()[len(self.classes) == 2 :]
        return [(f"Average effect on the probability of {label}", label) for label in labels]

    def _format_notes(self) -> list[str]:
        note = "For a number, the slope; for a level or a 0/1 column, the change from its baseline"
        return [note] + [INESTIMABLE_NOTE] * bool(np.isnan(self.std_err).any())


_RISK_HEADINGS = {"risk": "risk", "std_err": "std err", "ci_low": "{low}", "ci_high": "{high}"}
_COMPARISON_HEADINGS = {
    kind: {kind: kind}
    | {f"{kind}_{name}": heading for name, heading in TEST_HEADINGS.items() if name != "z"}
    for kind in ("difference", "ratio")
}


@dataclass(eq=False, repr=False)
class Risks(Table):
    """The mean probability if every row had each value of one variable.

    With more than two classes, each array but `values` has one row for each of `classes`.

    Attributes
    ----------
    values : ndarray
        The values of `variable`.
    risk, std_err, ci_low, ci_high : ndarray
        The event's mean probability, with limits that are symmetric around it.
    difference, difference_std_err, difference_ci_low, difference_ci_high : ndarray
        `risk` minus its first value. `difference_p_value` tests that it is 0.
    ratio, ratio_std_err, ratio_ci_low, ratio_ci_high : ndarray
        `risk` over its first value. The limits and `ratio_p_value` come from its logarithm.
    """

    variable: Any
    values: np.ndarray
    classes: np.ndarray
    risk: np.ndarray
    std_err: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    difference: np.ndarray
    difference_std_err: np.ndarray
    difference_p_value: np.ndarray
    difference_ci_low: np.ndarray
    difference_ci_high: np.ndarray
    ratio: np.ndarray
    ratio_std_err: np.ndarray
    ratio_p_value: np.ndarray
    ratio_ci_low: np.ndarray
    ratio_ci_high: np.ndarray
    level: float
    residual_df: int | None

    _headings: ClassVar = (
        _RISK_HEADINGS | _COMPARISON_HEADINGS["difference"] | _COMPARISON_HEADINGS["ratio"]
    )
    _index_name: ClassVar = "value"

    def _get_sections(self) -> list[tuple[str, Any]]:
        labels = self.classes.tolist()[len(self.classes) == 2 :]
        return [(f"Average probability of {label}, by {self.variable}", label) for label in labels]

    def _get_row_names(self) -> list:
        return self.values.tolist()

    def _format_blocks(self) -> list[Block]:
        blocks = []
        for section, (title, _) in enumerate(self._get_sections()):
            blocks.append(Block(title, self._format_rows(_RISK_HEADINGS, section)))
            for kind, headings in _COMPARISON_HEADINGS.items():
                header, first, *rows = self._format_rows(headings, section)
                if rows:
                    blocks.append(Block(f"Risk {kind} against {first[0]}", [header, *rows]))
        return blocks

    def _format_notes(self) -> list[str]:
        return [INESTIMABLE_NOTE] if np.isnan(self.std_err).any() else []
