"""Warnings about convergence, rank, separation and standard errors."""

import warnings
from collections.abc import Collection
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._diagnosis.screening import SignCounts
from .._diagnosis.separation import Separation
from .._inference.distribution import SamplingDistribution
from .._inputs.schema import Schema, format_names
from .._reports.summary import describe_degenerate_error

_PRIVATE_MODULE_PREFIX = str(Path(__file__).parents[1] / "_")
MAX_LISTED_CAUSES = 8
# A batch collects each fit's warnings here, since `warnings.catch_warnings` is not thread-safe.
collected_warnings: ContextVar[list[Warning] | None] = ContextVar("collected", default=None)


class SeparationWarning(UserWarning):
    """Some columns separate the classes, so their estimates have no finite optimum."""


class CollinearityWarning(UserWarning):
    """Some unpenalised columns are linear combinations of others, and were left out."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Attribute the warning to the first stack frame outside this package."""
    if (collected := collected_warnings.get()) is not None:
        collected.append(category(message))
    else:
        warnings.warn(message, category, skip_file_prefixes=(_PRIVATE_MODULE_PREFIX,))


def warn_not_converged(iteration_count: int, max_iter: int, relative_gap: float | None) -> None:
    gap = "" if relative_gap is None else f": relative_gap_={relative_gap:.1e} is too large"
    message = f"The solver did not converge in max_iter={max_iter} iterations{gap}. Raise max_iter."
    if iteration_count < max_iter:
        message = (
            f"The solver did not converge{gap}, and rounding error stopped it after"
            f" {iteration_count} iterations. Check X for extreme values, or raise alpha."
        )
    warn_caller(message, ConvergenceWarning)


def warn_redundant(
    redundant: dict[int, np.ndarray], schema: Schema, absorbed: Collection[str] = ()
) -> None:
    terms, causes = schema.get_terms(), []
    effects = [f"the fixed effects of {format_names(absorbed)}"] if absorbed else []
    for column, others in list(redundant.items())[:MAX_LISTED_CAUSES]:
        sources = " and ".join([format_names(terms[others])] * bool(len(others)) + effects)
        cause = f"a combination of {sources}" if sources else "constant"
        causes.append(f"{terms[column]!r} is {cause}")
    if len(redundant) > len(causes):
        causes.append(f"and {len(redundant) - len(causes):,} more")
    warn_caller(
        f"Redundant columns were left out, with coefficients of zero: {'; '.join(causes)}.",
        CollinearityWarning,
    )


def warn_degenerate(
    terms: list, covariance: np.ndarray, distribution: SamplingDistribution, cov_type: str
) -> None:
    lacks_error = np.isnan(covariance.diagonal()) & (distribution.limits == 0)
    if len(names := np.array(terms, object)[lacks_error.reshape(-1, len(terms)).any(axis=0)]):
        warn_caller(
            f"With cov_type={cov_type!r}, the standard error is NaN for {format_names(names)}:"
            f" {describe_degenerate_error(cov_type, distribution.is_indefinite)}."
        )


def warn_separated(
    separation: Separation,
    columns: np.ndarray,
    intercept: bool,
    schema: Schema,
    absorbed: Collection[str] = (),
    owner: str = "Logit",
) -> None:
    signs = separation.signs.reshape(-1, len(columns) + intercept)[:, int(intercept) :]
    terms = schema.get_terms()
    is_unbounded, is_infinite = np.zeros((2, len(terms)), bool)
    is_unbounded[columns], is_infinite[columns] = (signs != 0).any(0), (abs(signs) == 1).any(0)
    is_named = is_infinite if is_infinite.any() else is_unbounded.copy()
    baselines, remedy, counts = [], "", separation.sign_counts
    assert counts is not None
    for name, levels, indices in _find_separated_baselines(schema, counts, is_unbounded):
        # The other levels are infinite against this baseline, even if they have every class.
        level_counts = counts.positive[indices].min(axis=1)
        is_named[indices] = level_counts == 0
        baselines.append(f"{name}[{'missing' if levels[0] is None else levels[0]}]")
        if level_counts.any():
            reference = {name: levels[1 + level_counts.argmax()]}
            remedy += (
                f" {baselines[-1]!r} is the baseline level and has no rows of some class, so no"
                " comparison with it is finite: choose another with"
                f" {owner}(reference={reference})."
            )
    firth = " or Logit(firth=True)" if len(signs) == 1 else ""
    names = format_names([*baselines, *terms[is_named]])
    alternative = f", or use LogisticRegression with a penalty (alpha > 0){firth}"
    alternative *= owner == "Logit"
    if absorbed:
        names, alternative = f"{names} within the levels of {format_names(absorbed)}", ""
    warn_caller(
        f"The classes are separated by {names}: the likelihood has no maximum, and those"
        f" coefficients grow without limit.{remedy} Drop or merge the columns{alternative}.",
        SeparationWarning,
    )


def _find_separated_baselines(
    schema: Schema, counts: SignCounts, is_unbounded: np.ndarray
) -> list[tuple[object, list, range]]:
    """Return the name, levels and term indices of each column whose baseline lacks a class."""
    names = [schema.get_name(column) for column in schema.levels]
    return [
        (name, list(levels), indices)
        for name, levels, indices in zip(
            names, schema.levels.values(), schema.find_terms(names, "X"), strict=True
        )
        if 0 < len(indices) < len(levels)
        and is_unbounded[indices].any()
        and (counts.positive[indices].sum(axis=0) == counts.total).any()
    ]
