"""Efron's optimism bootstrap (Harrell, Regression Modeling Strategies, section 5.3)."""

from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.design_matrix import DesignMatrix
from ..._kernels import core
from ..._objective.penalties import build_penalty
from ..._reports.batches import Validation
from ..._solver.batch import BatchSolver
from ..._textbook.elementwise import sigmoid
from .bootstrap import ResampleBatch
from .driver import run_on_one_thread, run_tasks, split_chunks

MEASURES = "auc", "brier", "calibration_intercept", "calibration_slope"
ROW_COST = 250  # of scoring, sorting and two calibration fits, in approximate nanoseconds


def validate_model(
    estimator: Any,
    X: Any,
    y: Any = None,
    n_resamples: int = 200,
    random_state: Any = None,
    *,
    clusters: Any = None,
    n_jobs: int | None = None,
    verbose: int | None = None,
    **fit_params: Any,
) -> Validation:
    """Estimate how a two-class model will discriminate and be calibrated on new rows.

    Each resample's model is measured on that resample and on all rows, and the mean difference is
    subtracted from the model's apparent measures. The arguments are those of `fit_bootstrap`.
    """
    batch = ResampleBatch(
        "validate_model", estimator, X, {"y": y} | fit_params, n_resamples, clusters, random_state,
        n_jobs, verbose,
    )  # fmt: skip
    shared, data, fits = batch.shared, batch.shared.data, batch.fits
    if data.n_outputs > 1:
        raise ValueError(f"validate_model needs two classes, but y has {data.n_classes}")
    batch.models = {}
    batch.run()
    weight = np.ones((1, data.n_rows)) if data.weight is None else data.weight[None]
    differences = np.full((n_resamples, len(MEASURES)), np.nan)

    def measure_chunk(indices: np.ndarray) -> None:
        weights = batch.draw_weights(indices[0], len(indices), data.weight)
        scores = _compute_resample_scores(batch, indices)
        is_valid = np.isfinite(scores).all(axis=1)
        if is_valid.any():
            own, pooled = _measure(data, scores[is_valid], [weights[is_valid], weight])
            differences[indices[is_valid]] = own - pooled

    costs = np.full(n_resamples, ROW_COST * data.n_rows + data.pass_cost)
    run_tasks(measure_chunk, split_chunks(np.arange(n_resamples), costs), shared.n_jobs)
    is_defined = ~np.isnan(differences)
    causes = {
        index: "it has one class"
        for index in np.flatnonzero(~is_defined[:, 0]).tolist()
        if index not in fits.errors
    }
    fits.warn("resamples", range(n_resamples), causes)
    scores = _compute_model_scores(batch, batch.model)[None]
    apparent = run_on_one_thread(_measure, data, scores, [weight])[0][0]
    with np.errstate(invalid="ignore"):
        optimism = np.nansum(differences, axis=0) / is_defined.sum(axis=0)
    apparent, optimism, corrected = (
        dict(zip(MEASURES, values.tolist(), strict=True))
        for values in (apparent, optimism, apparent - optimism)
    )
    return Validation(apparent, optimism, corrected, int(is_defined[:, 0].sum()))


def _compute_model_scores(batch: ResampleBatch, model: Any) -> np.ndarray:
    """Return the scores of the data set's rows, with 0 for those that have no weight."""
    shared = batch.shared
    rows = {"offset": shared.rows["offset"], "sample_weight": batch.weight}
    variables = model._create_variable_table(shared.X, rows)
    scores = np.zeros(shared.row_count)
    kept = slice(None) if variables.is_kept is None else variables.is_kept
    scores[kept] = model._predict_rows(variables, variables.rows["offset"], core.SCORES)[:, 0]
    scores[batch.weight == 0] = 0
    return scores if shared.is_kept is None else scores[shared.is_kept]


def _compute_resample_scores(batch: ResampleBatch, indices: np.ndarray) -> np.ndarray:
    """Return [resample, row], with NaN for a resample that has no model of all rows."""
    fits, data = batch.fits, batch.shared.data
    assert batch.models is not None
    coef = np.nan_to_num(fits.coef[indices, 0].T).copy()
    scores = data.design.predict(coef, np.zeros(len(indices)), None, core.SCORES, 1, data.center)[0]
    scores = scores.T + (fits.intercept[indices, 0] + data.center @ coef)[:, None]
    scores = np.ascontiguousarray(scores if data.offset is None else scores + data.offset)
    for row, index in zip(scores, indices.tolist(), strict=True):
        if index in batch.models:
            try:
                row[:] = _compute_model_scores(batch, batch.models.pop(index))
            except ValueError as error:  # such as an unpenalized level that the resample lacks
                row[:], fits.errors[index] = np.nan, error
    return scores


@np.errstate(all="ignore")
def _measure(data: Dataset, scores: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Return [model, measure] for scores[model, row], under each of `weights`."""
    count, y = len(scores), data.y
    order, probabilities = scores.argsort(axis=1), sigmoid(scores)
    squared_errors = y * (1 - probabilities) ** 2 + (1 - y) * probabilities**2
    design = DesignMatrix(scores.size, 1, scores.reshape(-1, 1))
    stacked = Dataset(design, np.tile(y, count), 2, center=np.zeros(1))
    solver, results = BatchSolver(build_penalty(stacked, 0.0)), []
    edges, start = np.arange(count + 1) * data.n_rows, np.array([1.0, 0.0])
    for weight in weights:
        weight = np.ascontiguousarray(np.broadcast_to(weight, scores.shape))
        areas = core.compute_areas(scores, order, y.astype(np.float64), weight)
        briers = np.einsum("ij,ij->i", weight, squared_errors) / weight.sum(axis=1)
        rows = stacked.replace(weight=weight.ravel())
        lines = solver.solve(rows, edges=edges, start=start)
        calibration = np.column_stack([lines.intercept[:, 0], lines.coef[:, 0, 0]])
        calibration[lines.n_iter == 0] = np.nan  # the scores are constant, or separate the classes
        results.append(np.column_stack([areas, briers, calibration]))
    return results
