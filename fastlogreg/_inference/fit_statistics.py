"""Likelihoods, deviances and information criteria."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._data.design_matrix import DesignMatrix
from .._objective.penalties import build_penalty
from .._solver.minimize import FULL_PRECISION, NotFiniteError, Solver, SolverSettings
from .covariance import count_repeats


def compute_fit_statistics(
    data: AbstractDataset, loss: float, rank: int, weight_type: str | None
) -> dict[str, Any]:
    sums = data.sum_partitions(_sum_observation_constants, weight_type == "frequency")
    count, log_combinations, saturated_loss = sums.tolist()
    null_loss = data.compute_null_loss()
    if data.has_offset:
        null_data = data.transform_partitions(drop_all_columns)
        solver = Solver(null_data, SolverSettings(FULL_PRECISION))
        null_loss = solver.minimize(build_penalty(null_data, 0.0)).loss
    lr_df = rank - data.intercept * (len(data.class_weights) - 1)
    constants = log_combinations, saturated_loss
    return summarize_losses(loss, null_loss, count, rank, lr_df, weight_type, *constants)


def summarize_losses(
    loss: float,
    null_loss: float,
    count: float,
    rank: int,
    lr_df: int,
    weight_type: str | None,
    log_combinations: float = 0.0,
    saturated_loss: float = 0.0,
) -> dict[str, Any]:
    """Return fields of a Summary, for `count` observations."""
    loss = loss if lr_df else null_loss
    log_likelihood = log_combinations - loss
    # A sum under sampling weights is no likelihood, so information criteria do not apply.
    twice_loss = math.nan if weight_type == "sampling" else -2 * log_likelihood
    return {
        "n_obs": int(count) if count.is_integer() else count,
        "log_likelihood": log_likelihood,
        "deviance": 2 * (loss - saturated_loss),
        "null_deviance": 2 * (null_loss - saturated_loss),
        "aic": twice_loss + 2 * rank,
        "bic": twice_loss + math.log(count) * rank,
        # Of the individual trials: binomial coefficients would make it depend on their grouping.
        "pseudo_r2": 1 - loss / null_loss if null_loss else math.nan,
        "lr_statistic": max(2 * (null_loss - loss), 0.0),
        "lr_df": lr_df,
    }


def compute_log_likelihood(
    data: AbstractDataset, theta: np.ndarray, weight_type: str | None
) -> float:
    sums = data.sum_partitions(_sum_observation_constants, weight_type == "frequency")
    if not math.isfinite(loss := data.evaluate(theta).loss):
        raise NotFiniteError
    return sums[1] - loss


def _sum_observation_constants(data: Dataset, is_frequency: bool) -> np.ndarray:
    """Return the observation count, the log binomial coefficients and the saturated loss."""
    count = data.n_rows if data.weight is None else count_repeats(data, is_frequency).sum()
    if "trials" not in data.extras:
        return np.array([count, 0.0, 0.0])
    assert data.weight is not None
    trials, rate = data.extras["trials"], data.y
    log_combinations = (
        gammaln(trials + 1) - gammaln(trials * rate + 1) - gammaln(trials * (1 - rate) + 1)
    )
    entropy = -xlogy(rate, rate) - xlogy(1 - rate, 1 - rate)
    return np.array([count, log_combinations @ count_repeats(data, True), entropy @ data.weight])


def drop_all_columns(data: Dataset) -> Dataset:
    return data.replace(design=DesignMatrix(data.n_rows, 0), center=np.empty(0))
