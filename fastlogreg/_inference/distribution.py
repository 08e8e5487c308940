"""The approximate sampling distribution of the coefficients: estimability, errors and tests.

A `gradients` argument has one row for each quantity: its derivatives in the coefficients.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

MAX_COSINE = 1e-5  # between orthogonal vectors: allows for columns that were rounded to float32
MAX_OMITTED_VARIANCE = 1e-6  # relative to the variance that a sandwich reports


class HypothesisTest(NamedTuple):
    statistic: float
    df: int
    p_value: float
    failure: str | None = None  # the cause, if the statistic is NaN


class SamplingDistribution(NamedTuple):
    """Plain values only, since a fitted model pickles its fields."""

    covariance: np.ndarray  # zero for a coefficient that was left out
    level: float
    limits: np.ndarray  # of each coefficient: 0 if finite, +-1 if infinite, NaN if undetermined
    separating_directions: np.ndarray  # columns
    degenerate_directions: np.ndarray  # as in `Sandwich`
    term_scales: np.ndarray  # of one class's terms; angles are measured on that scale
    null_space: np.ndarray  # of the model matrix, times `term_scales`: orthonormal columns
    cluster_count: int | None = None
    residual_df: int | None = None  # of t and F; None for the normal and chi-square distributions
    is_indefinite: bool = False  # whether a variance can be negative, as with two-way clusters

    def get_critical_value(self) -> float:
        probability = (1 + self.level) / 2
        if self.residual_df is None:
            return float(ndtri(probability))
        return float(stdtrit(self.residual_df, probability))

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_test_columns(self, estimates: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
        """Return the table columns of Wald tests and intervals."""
        z, half_width = estimates / errors, self.get_critical_value() * errors
        df = self.residual_df
        return {
            "std_err": errors,
            "z": z,
            "p_value": 2 * (ndtr(-abs(z)) if df is None else stdtr(df, -abs(z))),
            "ci_low": estimates - half_width,
            "ci_high": estimates + half_width,
        }

    def compute_standard_errors(self, gradients: np.ndarray) -> np.ndarray:
        """The delta method."""
        return self.convert_to_errors(np.einsum("ij,ij->i", gradients @ self.covariance, gradients))

    def convert_to_errors(self, variances: np.ndarray) -> np.ndarray:
        """A negative variance is rounding error, unless the covariance is indefinite."""
        return np.sqrt(np.where(variances < 0, np.nan if self.is_indefinite else 0.0, variances))

    def apply_delta_method(
        self, estimates: np.ndarray, gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimates and their errors, with NaN for those that the data lacks.

        `gradients` has the shape of `estimates`, and a last axis of coefficients.
        """
        shape, gradients = estimates.shape, gradients.reshape(-1, len(self.covariance))
        errors, is_inestimable = (
            self.compute_standard_errors(gradients),
            self.find_inestimable(gradients),
        )
        is_degenerate = self.find_degenerate(gradients @ self.degenerate_directions, errors**2)
        errors[is_inestimable | is_degenerate] = np.nan
        return np.where(is_inestimable.reshape(shape), np.nan, estimates), errors.reshape(shape)

    def _get_scales(self) -> np.ndarray:
        return np.tile(self.term_scales, len(self.covariance) // len(self.term_scales))

    def find_unbounded(self, gradients: Any) -> np.ndarray:
        """Return which linear quantities change along a separating direction."""
        scales, directions = self._get_scales(), self.separating_directions
        norms = np.linalg.norm(directions * scales[:, None], axis=0)
        row_norms = np.sqrt(gradients**2 @ scales**-2.0)[:, None]
        return (abs(gradients @ directions) > MAX_COSINE * row_norms * norms).any(axis=1)

    def compute_p_value(self, statistic: float, df: int) -> float:
        """Return the p-value of a Wald statistic."""
        if self.residual_df is None:
            return float(chdtrc(df, statistic))
        return float(fdtrc(df, self.residual_df, statistic / df))

    def find_inestimable(self, gradients: Any) -> np.ndarray:
        """Return which quantities depend on the choice of the columns that were left out.

        `gradients` may also be a model matrix, which has the terms of one class.
        """
        count, size = gradients.shape[0], len(self.term_scales)
        if not self.null_space.size:
            return np.zeros(count, bool)
        blocks = gradients.reshape(-1, size)
        components = (blocks @ (self.null_space / self.term_scales[:, None])).reshape(count, -1)
        squared_norms = (blocks**2 @ self.term_scales**-2.0).reshape(count, -1).sum(axis=1)
        return np.square(components).sum(axis=1) > MAX_COSINE**2 * squared_norms

    def find_degenerate(self, components: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return which `variances` are incomplete, from `gradients @ degenerate_directions`."""
        return np.square(components).sum(axis=1) > MAX_OMITTED_VARIANCE * abs(variances)

    def test_hypothesis(self, gradients: Any, values: np.ndarray) -> HypothesisTest:
        """Wald's test that the estimable combinations of some linear quantities are all zero.

        `gradients` must have linearly independent rows, and `values` are the estimates.
        """
        row_scales = (gradients**2 @ self._get_scales() ** -2.0) ** -0.5
        gradients, values = gradients * row_scales[:, None], values * row_scales
        gradients = gradients.tocsr() if sp.issparse(gradients) else gradients
        if self.null_space.size:
            blocks = gradients.reshape(-1, len(self.term_scales))
            components = blocks @ (self.null_space / self.term_scales[:, None])
            left, singular_values, _ = np.linalg.svd(components.reshape(len(values), -1))
            estimable = left[:, np.count_nonzero(singular_values > MAX_COSINE) :].T
            gradients, values = estimable @ gradients, estimable @ values
        df = len(values)

        def fail(cause: str) -> HypothesisTest:
            return HypothesisTest(math.nan, df, math.nan, cause)

        if not df:
            return fail("no combination of the terms is estimable")
        if self.find_unbounded(gradients).any():
            return fail("separation leaves some of the terms without a finite estimate")
        covariance = gradients @ (gradients @ self.covariance).T
        variances = covariance.diagonal()
        if self.find_degenerate(gradients @ self.degenerate_directions, variances).any():
            unit = "row" if self.cluster_count is None else "cluster"
            return fail(f"a single {unit} determines some of the terms")
        if self.cluster_count is not None and df >= self.cluster_count:
            return fail(f"{self.cluster_count} clusters are too few to test {df} terms")
        if self.residual_df is not None and self.residual_df < 1:
            return fail("the design has no residual degrees of freedom")
        singular = "the covariance is " + ("not definite" if self.is_indefinite else "singular")
        if not variances.min() > 0:
            return fail(singular)
        errors = np.sqrt(variances)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / errors / errors[:, None])
        if not eigenvalues[0] > 1e-14 * eigenvalues[-1]:
            return fail(singular)
        statistic = float((np.square(values / errors @ eigenvectors) / eigenvalues).sum())
        return HypothesisTest(statistic, df, self.compute_p_value(statistic, df))
