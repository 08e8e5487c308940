"""The results of hypothesis tests and contrasts."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .summary import INESTIMABLE_NOTE, ODDS_HEADINGS, Summary, list_log_odds_sections
from .table import TEST_HEADINGS, Table, exponentiate

_HEADINGS = {"statistic": "chi-square", "df": "df", "p_value": "p"}


@dataclass(eq=False, repr=False)
class ModelComparison(Table):
    """The likelihood-ratio test of a model against a larger one that contains it.

    Attributes
    ----------
    statistic, df, p_value : float
        The decrease in deviance, the number of added coefficients, and the chi-square p-value.
    deviances : tuple
        Of the smaller and the larger model.
    """

    statistic: float
    df: int
    p_value: float
    deviances: tuple[float, float]

    _headings: ClassVar = _HEADINGS
    _index_name: ClassVar = "test"

    def _get_sections(self) -> list[tuple[str, Any]]:
        return [("Likelihood-ratio test", None)]

    def _get_row_names(self) -> list[str]:
        return ["larger against smaller"]

    def _format_notes(self) -> list[str]:
        return ["Deviance: smaller model {:.2f}; larger model {:.2f}".format(*self.deviances)]


@dataclass(eq=False, repr=False)
class Anova(Table):
    """Type II tests: each column or formula term, given all others that do not contain it.

    Attributes
    ----------
    terms : ndarray
        The names of the columns or formula terms.
    statistic, df, p_value : ndarray
        One value for each of `terms`, jointly for all classes.
    test : "likelihood-ratio", "penalised likelihood-ratio" or "Wald"
        The kind of test.
    residual_df : int or None
        With clusters or strata, `p_value` is that of `statistic / df` in F on `df` and this.
    """

    terms: np.ndarray
    statistic: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    test: str
    residual_df: int | None
    failures: list[str | None]

    _headings: ClassVar = _HEADINGS

    def _get_sections(self) -> list[tuple[str, Any]]:
        return [(f"Type II {self.test} tests", None)]

    def _format_notes(self) -> list[str]:
        notes = [f"NaN: {failure}" for failure in dict.fromkeys(self.failures) if failure]
        if self.residual_df is not None:
            notes += [f"p is from F = chi-square / df, on df and {self.residual_df}"]
        return notes


@dataclass(eq=False, repr=False)
class Contrast(Table):
    """A linear combination of coefficients, on the scale of the log odds.

    Attributes
    ----------
    estimate, std_err, z, p_value, ci_low, ci_high : float
        With more than two classes, arrays with a value for each of `classes[1:]`.
    name : str
        The combination, as text.
    """

    name: str
    classes: np.ndarray
    estimate: Any
    std_err: Any
    z: Any
    p_value: Any
    ci_low: Any
    ci_high: Any
    level: float
    residual_df: int | None

    _headings: ClassVar = {"estimate": "estimate"} | TEST_HEADINGS | ODDS_HEADINGS
    _index_name: ClassVar = "contrast"

    @property
    def odds_ratio(self) -> Any:
        """`exp(estimate)`."""
        return exponentiate(self.estimate)

    odds_ratio_low, odds_ratio_high = Summary.odds_ratio_low, Summary.odds_ratio_high

    def _get_sections(self) -> list[tuple[str, Any]]:
        return list_log_odds_sections(self.classes)

    def _get_row_names(self) -> list[str]:
        return [self.name]

    def _format_notes(self) -> list[str]:
        return [INESTIMABLE_NOTE] if np.isnan(self.std_err).any() else []
