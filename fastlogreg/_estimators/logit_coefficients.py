"""The summary, hypothesis tests and diagnostics of a fitted `Logit`."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc

from .._data.threads import limit_blas_threads
from .._diagnosis.free import UnpenalizedColumns
from .._inference.absorbed import create_absorbed_test
from .._inference.anova import (
    JointTest,
    compute_type_two_tests,
    create_firth_test,
    create_likelihood_test,
)
from .._inference.diagnostics import (
    compute_auc_and_brier,
    compute_inflation_factors,
    compute_row_diagnostics,
)
from .._inference.distribution import HypothesisTest
from .._inference.estimate import build_information
from .._inputs.schema import format_names
from .._objective.penalties import build_penalty
from .._reports.diagnostics import Diagnostics
from .._reports.hypotheses import Anova, Contrast
from .._reports.summary import Summary, WaldTest
from .logit_absorbed import AbsorbedState
from .problem import guard_solver
from .warnings import warn_caller

MAX_DENSE_TEST_SIZE = 100  # coefficients; up to here, sparse matrices cost more than they save


class CoefficientMethods(AbsorbedState):
    def _test_terms(self, terms: Collection[int]) -> HypothesisTest:
        """Test that the coefficients of these columns of `coef_` are zero for every class."""
        if not terms:
            return HypothesisTest(0.0, 0, math.nan)
        coef, columns = self._compute_contrasts(), np.array(sorted(terms)) + self._has_intercept
        indices = np.arange(coef.size).reshape(coef.shape)[:, columns].ravel()
        count = len(indices)
        if coef.size <= MAX_DENSE_TEST_SIZE:
            rows = np.eye(coef.size)[indices]
        else:
            rows = sp.csr_array((np.ones(count), indices, np.arange(count + 1)), (count, coef.size))
        with limit_blas_threads():
            return self._distribution.test_hypothesis(rows, coef.ravel()[indices])

    def summary(self) -> Summary:
        """The table of estimates, standard errors, tests, intervals and odds ratios."""
        terms = np.array(["intercept", *self.terms_][not self._has_intercept :], object)
        distribution, table = self._distribution, self._compute_contrasts()
        coef, limits = table.ravel(), distribution.limits
        if limits.any():
            coef[limits != 0] = limits[limits != 0] * np.inf
        errors = np.sqrt(np.maximum(self.cov_.diagonal(), 0))
        columns = distribution.compute_test_columns(coef, errors) | {"coef": coef}
        if self._profiles is not None:
            columns |= zip(("ci_low", "ci_high", "p_value"), self._profiles.copy(), strict=False)
        if len(table) > 1:
            columns = {name: values.reshape(table.shape) for name, values in columns.items()}
        fields: dict[str, Any] = self._statistics | columns
        if (fields["cov_type"] != "nonrobust" or self._absorbed) and fields["lr_df"]:
            # The likelihood ratio is chi-square only under the assumptions that a sandwich drops.
            test = self._test_terms(range(len(terms) - self._has_intercept))
            fields |= {"lr_statistic": test.statistic, "lr_p_value": test.p_value}
            fields |= {"model_test": "Wald", "model_test_failure": test.failure}
        else:
            df = fields["lr_df"]
            fields["lr_p_value"] = float(chdtrc(df, fields["lr_statistic"])) if df else np.nan
        classes = self.classes_[self._class_order]
        fields |= {
            "n_clusters": distribution.cluster_count,
            "residual_df": distribution.residual_df,
        }
        return Summary(terms, classes, **fields)

    def wald_test(self, column_or_terms: Any) -> WaldTest:
        """Test that a column's terms, or those listed, are zero for every class.

        Only their estimable combinations are tested, and `df` is the number of those. If the test
        is undefined, the result is NaN and a warning gives the cause.
        """
        names = list(column_or_terms) if np.ndim(column_or_terms) else [column_or_terms]
        spans = self._schema.find_terms(names, "wald_test")
        if not (terms := {j for span in spans for j in span}):
            raise ValueError("wald_test was given no terms")
        test = self._test_terms(terms)
        if test.failure is not None:
            warn_caller(f"The Wald test of {format_names(names)} is NaN, since {test.failure}.")
        return WaldTest(test.statistic, test.df, test.p_value)

    def _index_intercepts(self) -> dict[str, range]:
        """Return the summary's terms that are no columns, relative to the first column."""
        return {"intercept": range(-1, 0)} if self._has_intercept else {}

    def _center_contrast(self, vector: np.ndarray) -> None:
        """Convert a contrast to the centered columns that the covariance is of."""
        if self._has_intercept:
            vector[1:] -= vector[0] * self._center

    def estimate_contrast(self, weights: Mapping[Any, float]) -> Contrast:
        """A weighted sum of coefficients, such as `{"smoke[yes]": 1, "age:smoke[yes]": 30}`.

        The keys are terms of the summary. The result is NaN if the data cannot estimate it.
        """
        schema = self._schema
        if not isinstance(weights, Mapping):
            raise TypeError(f"weights must be a dict of term: number, got {weights!r}")
        coef, distribution = self._compute_contrasts(), self._distribution
        vector, first = np.zeros(coef.shape[1]), int(self._has_intercept)
        indices = {k: v for k, v in self._index_intercepts().items() if k not in self.terms_}
        names = [name for name in weights if name not in indices]
        indices |= zip(names, schema.find_terms(names, "estimate_contrast"), strict=True)
        for name, weight in weights.items():
            if not (isinstance(weight, Real) and math.isfinite(weight)):
                raise ValueError(f"The weight of {name!r} must be a finite number, got {weight!r}")
            if len(span := indices[name]) != 1:
                raise ValueError(
                    f"estimate_contrast needs single terms, but {name!r} has {len(span)}:"
                    f" {format_names(self.terms_[span])}"
                )
            vector[span[0] + first] += weight
        if not vector.any():
            raise ValueError("estimate_contrast needs a term with a non-zero weight")
        estimates = coef @ vector
        self._center_contrast(vector)
        gradients = np.kron(np.eye(len(coef)), vector)
        estimates, errors = distribution.apply_delta_method(estimates, gradients)
        is_unbounded = distribution.find_unbounded(gradients)
        estimates[is_unbounded] = errors[is_unbounded] = np.nan
        columns = distribution.compute_test_columns(estimates, errors) | {"estimate": estimates}
        return Contrast(
            _format_combination(weights),
            self.classes_[self._class_order],
            level=distribution.level,
            residual_df=distribution.residual_df,
            **{name: array.item() if len(coef) == 1 else array for name, array in columns.items()},
        )

    def compute_anova(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        trials: Any = None,
        strata: Any = None,
    ) -> Anova:
        """Type II tests of each column or formula term. It takes the arguments of `fit` again.

        They are likelihood-ratio tests, penalised after a Firth fit, or Wald's with robust errors.
        """
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        rows |= {"clusters": clusters, "trials": trials, "strata": strata}
        if self._absorbed:
            training, graph = self._read_panel_again("compute_anova", X, rows)
        else:
            training, theta = self._read_training_again("compute_anova", X, rows)
        test_jointly: JointTest
        with guard_solver(training):
            if self._statistics["cov_type"] != "nonrobust":
                kind, test_jointly = "Wald", self._test_terms
            elif self._absorbed:
                kind, test_jointly = "likelihood-ratio", create_absorbed_test(graph)
            elif not self._statistics["firth"]:
                kind, test_jointly = "likelihood-ratio", create_likelihood_test(training.data)
            elif np.isnan(self._distribution.limits).any():
                raise ValueError("compute_anova with firth=True needs X without redundant columns")
            else:
                kind = "penalised likelihood-ratio"
                test_jointly = create_firth_test(training.data, theta)
            return self._test_term_groups(kind, test_jointly)

    def _test_term_groups(self, kind: str, test_jointly: JointTest) -> Anova:
        groups, distribution = self._schema.get_term_groups(), self._distribution
        spans = [(frozenset(group.indices), group.factors) for group in groups.values()]
        tests = compute_type_two_tests(spans, test_jointly, distribution)
        return Anova(
            np.fromiter(groups, object),
            np.array([test.statistic for test in tests]),
            np.array([test.df for test in tests], int),
            np.array([test.p_value for test in tests]),
            kind,
            distribution.residual_df,
            [test.failure for test in tests],
        )

    def compute_diagnostics(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        trials: Any = None,
        strata: Any = None,
    ) -> Diagnostics:
        """Residuals, influence, inflation factors, AUC and Brier score, from `fit`'s arguments.

        They use the weights, and the model's own covariance instead of any sandwich.
        """
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        rows |= {"clusters": clusters, "trials": trials, "strata": strata}
        training, theta = self._read_training_again("compute_diagnostics", X, rows)
        data, groups = training.data, self._schema.get_term_groups()
        is_finite = np.isfinite(self._distribution.limits).reshape(len(data.class_weights) - 1, -1)
        with guard_solver(training):
            free = UnpenalizedColumns(data, build_penalty(data, 0.0))
            information = build_information(free, data.compute_hessian(theta), None)
            by_row = compute_row_diagnostics(data, theta, information)
            spans = [np.array(group.indices, int) for group in groups.values()]
            factors = compute_inflation_factors(
                information, is_finite.shape[1], data.intercept, spans
            )
            auc, brier = compute_auc_and_brier(data, theta)
        dependent = [*free.redundant, *(j for others in free.redundant.values() for j in others)]
        for index, span in enumerate(spans):
            if np.isin(span, dependent).any():
                factors[index] = math.inf
            elif not is_finite[:, span + data.intercept].all():
                factors[index] = math.nan
        indices = (
            np.arange(data.n_rows) if training.is_kept is None else training.is_kept.nonzero()[0]
        )
        hat, cooks, deviance, pearson = by_row
        vif = dict(zip(groups, factors, strict=True))
        return Diagnostics(indices, hat, cooks, deviance, pearson, vif, auc, brier)


def _format_combination(weights: Mapping[Any, float]) -> str:
    parts = [
        ("- " if weight < 0 else "+ ")
        + f"{abs(float(weight)):g} " * (abs(float(weight)) != 1)
        + str(name)
        for name, weight in weights.items()
    ]
    return " ".join(parts).removeprefix("+ ")
