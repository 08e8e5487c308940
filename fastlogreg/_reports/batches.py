"""The results of a bootstrap, of a validation and of a scan of candidate columns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._inputs import parameters
from .._inputs.resamples import Resampler
from .markup import Block
from .table import Table, format_number

PRINTED_CANDIDATE_COUNT = 10


@dataclass(eq=False, repr=False)
class Bootstrap(Table):
    """The coefficients of each resample. Every summary of them leaves out NaN.

    Attributes
    ----------
    terms, classes : ndarray
        Those of the fit of all rows.
    estimate : ndarray
        Its coefficients.
    coef : ndarray
        As [resample, term], or with more than two classes [resample, class, term].
    intercept, converged : ndarray
        One for each resample.
    std_err, ci_low, ci_high : ndarray
        Each coefficient's standard deviation, and its percentile limits at `level`.
    selected : ndarray
        The share of the resamples in which each coefficient is not zero.
    """

    terms: np.ndarray
    classes: np.ndarray
    estimate: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    converged: np.ndarray
    level: float
    _resampler: Resampler

    _headings: ClassVar = {
        "estimate": "estimate",
        "std_err": "std err",
        "ci_low": "{low}",
        "ci_high": "{high}",
        "selected": "selected",
    }

    def compute_weights(self, index: int) -> np.ndarray:
        """Resample `index` as a factor on each row's weight: how often the row was drawn."""
        if parameters.check_integer("index", index) >= len(self.coef):
            raise IndexError(f"index={index} is out of range for {len(self.coef):,} resamples")
        return self._resampler.draw(index, 1)[0]

    def _summarize(self, function: Any, nan_function: Any, *args: Any, **options: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for all NaN
            has_nan = np.isnan(self.coef).any()
            return (nan_function if has_nan else function)(self.coef, *args, axis=0, **options)

    @cached_property
    def _limits(self) -> np.ndarray:
        tail = (1 - self.level) / 2
        return self._summarize(np.quantile, np.nanquantile, [tail, 1 - tail])

    @property
    def ci_low(self) -> np.ndarray:
        return self._limits[0]

    @property
    def ci_high(self) -> np.ndarray:
        return self._limits[1]

    @cached_property
    def std_err(self) -> np.ndarray:
        return self._summarize(np.std, np.nanstd, ddof=1)

    @cached_property
    @np.errstate(invalid="ignore")
    def selected(self) -> np.ndarray:
        return (abs(self.coef) > 0).sum(axis=0) / (~np.isnan(self.coef)).sum(axis=0)

    def _get_sections(self) -> list[tuple[str, Any]]:
        if self.coef.ndim == 2:
            return [("Bootstrap of the coefficients", None)]
        return [(f"Bootstrap of the class {label}", label) for label in self.classes.tolist()]

    def _format_notes(self) -> list[str]:
        return [f"{len(self.coef):,} resamples, of which {self.converged.sum():,} converged"]


@dataclass(eq=False, repr=False)
class Validation(Table):
    """Efron's optimism bootstrap. Each mapping has the keys `auc`, `brier`,
    `calibration_intercept` and `calibration_slope`.

    Attributes
    ----------
    apparent : dict
        The model's measures on the rows that it was fitted to.
    optimism : dict
        The mean of a resample's measure on itself, less that on all rows.
    corrected : dict
        `apparent` less `optimism`: an estimate for new rows.
    n_resamples : int
        The number of resamples that could be fitted.
    """

    apparent: dict[str, float]
    optimism: dict[str, float]
    corrected: dict[str, float]
    n_resamples: int

    _headings: ClassVar = {name: name for name in ("apparent", "optimism", "corrected")}

    def _format_blocks(self) -> list[Block]:
        rows = [
            [measure, *(f"{getattr(self, name)[measure]:z.4f}" for name in self._headings)]
            for measure in self.apparent
        ]
        return [Block("Validation by the optimism bootstrap", [["", *self._headings], *rows])]

    def _format_notes(self) -> list[str]:
        return [f"{self.n_resamples:,} resamples"]

    def to_pandas(self) -> Any:
        """A frame with a row for each measure."""
        import pandas as pd

        columns = {name: getattr(self, name) for name in self._headings}
        return pd.DataFrame(columns).rename_axis("measure")


@dataclass(eq=False, repr=False)
class Scan(Table):
    """Each candidate column, added alone to a model. Printing shows the smallest p-values.

    Attributes
    ----------
    terms : ndarray
        The candidates' names.
    statistic, p_value : ndarray
        The score test: chi-square on one degree of freedom. NaN for a candidate that is constant,
        is a combination of the model's terms, or has a missing value.
    coef, std_err : ndarray
        From the refitted model where `p_value` is under `refit_below`; NaN elsewhere.
    """

    terms: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray
    coef: np.ndarray
    std_err: np.ndarray

    _headings: ClassVar = {
        "statistic": "chi-square",
        "p_value": "p",
        "coef": "coef",
        "std_err": "std err",
    }

    def _get_sections(self) -> list[tuple[str, Any]]:
        return [("Score tests of the candidates with the smallest p-values", None)]

    def _format_blocks(self) -> list[Block]:
        rows = [["", *self._headings.values()]]
        for i in np.argsort(-self.statistic, kind="stable")[:PRINTED_CANDIDATE_COUNT]:
            cells = (format_number(name, getattr(self, name)[i]) for name in self._headings)
            rows.append([str(self.terms[i]), *cells])
        return [Block(self._get_sections()[0][0], rows)]

    def _format_notes(self) -> list[str]:
        refit_count = np.count_nonzero(~np.isnan(self.coef))
        return [f"{len(self.terms):,} candidates, of which {refit_count:,} were refitted"]
