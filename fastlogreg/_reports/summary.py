"""The coefficient table of a `Logit`."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .table import TEST_HEADINGS, EstimateTable, exponentiate, format_number

ODDS_HEADINGS = {
    "odds_ratio": "odds ratio",
    "odds_ratio_low": "OR {low}",
    "odds_ratio_high": "OR {high}",
}
INESTIMABLE_NOTE = "NaN: not estimable, because of redundancy, separation or a leverage of 1"


class WaldTest(NamedTuple):
    """Wald's test that some coefficients are all zero.

    `statistic` is chi-square on `df`. With clusters or strata, `p_value` is that of
    `statistic / df` in the F distribution on `df` and the summary's `residual_df`.
    """

    statistic: float
    df: int
    p_value: float


@dataclass(eq=False, repr=False)
class Summary(EstimateTable):
    """The coefficient table of a `Logit`. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    terms : ndarray
        The names, with the intercept first.
    coef, std_err, z, p_value, ci_low, ci_high : ndarray
        One value a term. With more than two classes, one row for each class after the first.
    log_likelihood, deviance, null_deviance, aic, bic : float
        As R's `glm` gives them.
    pseudo_r2 : float
        McFadden's, of the individual trials.
    lr_statistic, lr_df, lr_p_value : float
        The test against the model with only the intercept and offset.
    model_test : "likelihood-ratio" or "Wald"
        The kind of that test. With robust errors it is Wald's, on the same covariance. With
        `absorb` it is Wald's test of the slopes.
    n_obs : float
        The rows that count, with their repeats under frequency weights.
    n_dropped : int
        The rows that `missing="drop"` left out, and those of absorbed levels with one outcome.
    absorbed : dict or None
        With `absorb`, each column's number of levels in the fit.
    n_absorbed : int
        The fixed effects that are not redundant. They count in AIC, BIC and sandwiches.
    n_clusters, n_strata : int or None
        The clusters and the survey strata with positive weight.
    cluster_counts : tuple
        With several ways of clustering, the clusters in each; `n_clusters` is the smallest.
    residual_df : int or None
        With clusters or strata, `z` is a t statistic on these degrees of freedom.
    intervals : "wald" or "profile"
        The source of `ci_low` and `ci_high`.
    classes : ndarray
        The baseline class, and then those that are compared with it.
    level : float
        The coverage of the intervals.
    """

    terms: np.ndarray
    classes: np.ndarray
    coef: np.ndarray
    log_likelihood: float
    deviance: float
    null_deviance: float
    aic: float
    bic: float
    pseudo_r2: float
    lr_statistic: float
    lr_df: int
    lr_p_value: float
    n_obs: float
    cov_type: str
    firth: bool
    model_test: str = "likelihood-ratio"
    model_test_failure: str | None = None
    n_strata: int | None = None
    n_dropped: int = 0
    intervals: str = "wald"
    cluster_counts: tuple[int, ...] = ()
    absorbed: dict[Any, int] | None = None
    n_absorbed: int = 0
    n_constant: int = 0  # of `n_dropped`, the rows of levels with one outcome
    n_determined: int = 0  # rows that a combination of fixed effects predicts perfectly

    _headings: ClassVar = {"coef": "coef"} | TEST_HEADINGS | ODDS_HEADINGS

    @property
    def odds_ratio(self) -> np.ndarray:
        """`exp(coef)`."""
        return exponentiate(self.coef)

    @property
    def odds_ratio_low(self) -> np.ndarray:
        """`exp(ci_low)`."""
        return exponentiate(self.ci_low)

    @property
    def odds_ratio_high(self) -> np.ndarray:
        """`exp(ci_high)`."""
        return exponentiate(self.ci_high)

    def _get_sections(self) -> list[tuple[str, Any]]:
        return list_log_odds_sections(self.classes)

    def _describe_limits(self) -> str:
        if self.firth:
            return "Firth's method, with profile-likelihood limits"
        if self.cov_type != "nonrobust":
            return f"Wald limits with robust standard errors ({self.cov_type})"
        return "Profile-likelihood limits" if self.intervals == "profile" else "Wald limits"

    def _format_row_notes(self) -> list[str]:
        counts = {
            "Rows dropped for missing values": self.n_dropped - self.n_constant,
            "Rows dropped in levels whose outcome never varies": self.n_constant,
            "Rows that a combination of fixed effects predicts perfectly": self.n_determined,
        }
        notes = [f"{text}: {count:,}" for text, count in counts.items() if count]
        if self.absorbed:
            levels = (f"{name} ({count:,})" for name, count in self.absorbed.items())
            notes.insert(0, f"Fixed effects (levels): {', '.join(levels)}")
        return notes

    def _format_notes(self) -> list[str]:
        notes = [
            f"{self.n_obs:,.12g} observations; log likelihood {self.log_likelihood:.2f};"
            f" McFadden's R2 {self.pseudo_r2:.4f}",
            f"Deviance {self.deviance:.2f}; null deviance {self.null_deviance:.2f}",
        ]
        if not np.isnan(self.aic):
            notes[-1] += f"; AIC {self.aic:.2f}; BIC {self.bic:.2f}"
        notes[1:1] = self._format_row_notes()
        if self.lr_df:
            p_value = format_number("p_value", self.lr_p_value)
            result = f"{self.lr_statistic:.2f} on {self.lr_df} df, p {p_value}"
            if self.model_test_failure is not None:
                result = f"NaN, since {self.model_test_failure}"
            notes += [f"{self.model_test.capitalize()} test: {result}"]
        is_finite = np.isfinite(self.coef)
        if self.firth:
            notes += ["Firth's method: intervals and tests are from the penalised likelihood"]
            if np.isnan(self.ci_low + self.ci_high + self.p_value)[is_finite].any():
                notes += ["NaN limit or p: the search of the profile was inconclusive"]
        elif self.intervals == "profile":
            notes += ["Intervals are from the profile likelihood; z and p are Wald's"]
        if self.cov_type != "nonrobust":
            notes += [f"Robust standard errors: {self.cov_type}"]
        if self.residual_df is not None:
            counts = {"strata": self.n_strata, "clusters": self.n_clusters}
            design = "".join(f"{count} {name}, " for name, count in counts.items() if count)
            if self.cluster_counts:
                design = f"{' and '.join(map(str, self.cluster_counts))} clusters, "
            notes[-1] += f"; {design}t on {self.residual_df} df"
        if np.isnan(self.std_err[is_finite]).any():
            cause = describe_degenerate_error(self.cov_type, bool(self.cluster_counts))
            notes += [f"NaN std err: {cause}"]
        if not is_finite.all():
            notes += ["inf: the term separates the classes; NaN: the data does not determine it"]
        return notes


def list_log_odds_sections(classes: np.ndarray) -> list[tuple[str, Any]]:
    baseline, *others = classes.tolist()
    return [(f"Log odds of {label} against {baseline}", label) for label in others]


def describe_degenerate_error(cov_type: str, is_multiway: bool = False) -> str:
    """Return the reason why a finite coefficient has no robust standard error."""
    if is_multiway:
        return f"the variance is negative, or {describe_degenerate_error(cov_type)}"
    if cov_type in ("cluster", "survey"):
        return "the term is constant outside one cluster, or is compared with such a level"
    return "the term depends on a row whose hat value is 1, so its residual is always zero"
