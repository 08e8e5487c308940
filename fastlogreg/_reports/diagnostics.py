"""Residuals, influence, collinearity and discrimination of a fit."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .markup import Block
from .table import Table, format_number

PRINTED_ROW_COUNT = 5


@dataclass(eq=False, repr=False)
class Diagnostics(Table):
    """Printing shows the most influential rows; `to_pandas()` has every row.

    Attributes
    ----------
    rows : ndarray
        The index in `X`, from 0, of each row that the fit used.
    hat, cooks_distance, deviance_residual, pearson_residual : ndarray
        One value for each of `rows`. With more than two classes, `hat` is the trace of the row's
        block of the hat matrix, and the residuals have no sign.
    vif : dict
        The generalised variance inflation factor of each column or formula term.
    auc : float
        The area under the ROC curve; with more than two classes, the mean of one against the rest.
    brier : float
        The mean squared error of the event's probability; with more classes, summed over them.
    """

    rows: np.ndarray
    hat: np.ndarray
    cooks_distance: np.ndarray
    deviance_residual: np.ndarray
    pearson_residual: np.ndarray
    vif: dict[Any, float]
    auc: float
    brier: float

    _headings: ClassVar = {
        "hat": "hat",
        "cooks_distance": "Cook's distance",
        "deviance_residual": "deviance residual",
        "pearson_residual": "Pearson residual",
    }
    _index_name: ClassVar = "row"

    def _get_sections(self) -> list[tuple[str, Any]]:
        return [("Rows with the largest Cook's distance", None)]

    def _get_row_names(self) -> Any:
        return self.rows

    def _format_blocks(self) -> list[Block]:
        rows = [["row", *self._headings.values()]]
        for i in np.argsort(-self.cooks_distance, kind="stable")[:PRINTED_ROW_COUNT]:
            cells = (format_number(name, getattr(self, name)[i]) for name in self._headings)
            rows.append([str(self.rows[i]), *cells])
        factors = [[str(name), format_number("vif", value)] for name, value in self.vif.items()]
        return [
            Block(self._get_sections()[0][0], rows),
            Block("Generalised variance inflation factors", [["", "VIF"], *factors]),
        ]

    def _format_notes(self) -> list[str]:
        return [f"{len(self.rows):,} rows; AUC {self.auc:.4f}; Brier score {self.brier:.4f}"]
