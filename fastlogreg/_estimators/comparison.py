"""Functions of several fitted `Logit` models."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .._inputs.names import format_levels, format_names
from .._reports.hypotheses import ModelComparison
from .._reports.model_table import ModelColumn, ModelTable
from .._reports.summary import Summary
from .logit_coefficients import CoefficientMethods


def _summarize_model(function: str, model: Any) -> Summary:
    if not isinstance(model, CoefficientMethods):
        raise TypeError(
            f"{function} takes fitted Logit models, or OrdinalLogit or ConditionalLogit ones,"
            f" got {type(model).__name__}"
        )
    return model.summary()


def _count_classes(model: CoefficientMethods) -> dict[Any, float]:
    if model._class_weights is None:
        return {}
    labels = model.classes_[model._class_order].tolist()
    return dict(zip(labels, model._class_weights.tolist(), strict=True))


def _have_same_outcomes(first: CoefficientMethods, second: CoefficientMethods) -> bool:
    """Models keep no rows, so this compares the class counts and a checksum of `y`."""
    checksums = {first._label_checksum, second._label_checksum} - {None}
    counts, other_counts = _count_classes(first), _count_classes(second)
    return (
        len(checksums) < 2
        and first.classes_.tolist() == second.classes_.tolist()
        and all(math.isclose(n, other_counts.get(label, n)) for label, n in counts.items())
    )


def compare_models(smaller: CoefficientMethods, larger: CoefficientMethods) -> ModelComparison:
    """The likelihood-ratio test of `smaller` against `larger`, which must contain it.

    Both must have been fitted to the same rows in the same order, with neither robust errors nor
    Firth's penalty.
    """
    small, large = (_summarize_model("compare_models", model) for model in (smaller, larger))
    if type(small) is not type(large):
        raise ValueError(
            "compare_models needs one kind of likelihood, but the models are"
            f" {type(smaller).__name__} and {type(larger).__name__}"
        )
    for summary in (small, large):
        if summary.cov_type != "nonrobust":
            raise ValueError(
                f"compare_models needs a likelihood, but a model has a robust covariance"
                f" (cov_type={summary.cov_type!r}). Use wald_test or compute_anova."
            )
        if summary.firth:
            raise ValueError(
                "compare_models does not support firth=True, since the two penalties differ."
                " Use compute_anova."
            )
    if not (math.isclose(small.n_obs, large.n_obs) and _have_same_outcomes(smaller, larger)):
        raise ValueError(
            "compare_models needs models of the same rows in the same order, but the outcomes or"
            f" weights differ: they have {small.n_obs:,.12g} and {large.n_obs:,.12g} observations."
            " If values are missing, drop those rows before both fits."
        )
    small_rank, large_rank = (
        summary.lr_df + summary.n_absorbed + model._has_intercept * (len(summary.classes) - 1)
        for summary, model in ((small, smaller), (large, larger))
    )
    if (df := large_rank - small_rank) <= 0:
        raise ValueError(
            f"larger must have more estimable coefficients than smaller, but it has {large_rank}"
            f" and smaller has {small_rank}"
        )
    statistic = 2 * (large.log_likelihood - small.log_likelihood)
    if statistic < -1e-8 * (1 + abs(large.log_likelihood)):
        raise ValueError("The models are not nested: larger has a lower likelihood than smaller")
    statistic = max(statistic, 0.0)
    deviances = small.deviance, large.deviance
    return ModelComparison(statistic, df, float(chdtrc(df, statistic)), deviances)


def tabulate_models(*models: CoefficientMethods, names: Sequence[str] | None = None) -> ModelTable:
    """Odds ratios with their limits, side by side, with reference levels and event counts.

    The models must have the same baseline outcome, classes and `level`. `names` heads their
    columns; the default is "Model 1", "Model 2" and so on.
    """
    summaries = [_summarize_model("tabulate_models", model) for model in models]
    if not models:
        raise ValueError("tabulate_models needs at least one model")
    names = [f"Model {i + 1}" for i in range(len(models))] if names is None else names
    if isinstance(names, str) or not len(names) == len(set(map(str, names))) == len(models):
        raise ValueError(f"names must be a list of {len(models)} distinct names, got {names!r}")
    first, columns = summaries[0], {}
    groups: dict[Any, dict] = {}  # each has its row names, as an ordered set
    for name, model, summary in zip(names, models, summaries, strict=True):
        if summary.classes[0] != first.classes[0] or set(summary.classes) != set(first.classes):
            raise ValueError(
                "The models must have the same classes and baseline, but they have"
                f" {format_names(first.classes)} and {format_names(summary.classes)}"
            )
        if len(summary._get_sections()) != len(first._get_sections()):
            raise ValueError("An OrdinalLogit and a multinomial Logit cannot share a table")
        if summary.level != first.level:
            raise ValueError(f"The models have level={first.level} and level={summary.level}")
        rows: dict[str, int | None] = {}
        for group, group_rows in _list_rows(model).items():
            groups.setdefault(group, {}).update(group_rows)
            rows |= group_rows
        columns[str(name)] = ModelColumn(summary, rows, _count_classes(model))
    return ModelTable(list(dict.fromkeys(row for rows in groups.values() for row in rows)), columns)


def _list_rows(model: CoefficientMethods) -> dict[Any, dict[str, int | None]]:
    """Return the `rows` of a ModelColumn, for each column or formula term."""
    schema, terms = model._schema, model.terms_
    if len(np.unique(terms)) < len(terms):
        raise ValueError("tabulate_models needs distinct names for the terms of a model")
    references = {
        schema.get_name(j): {format_levels(schema.get_name(j), levels)[0]: None}
        for j, levels in schema.levels.items()
        if schema.has_baseline(j)
    }
    return {
        name: references.get(name, {}) | {terms[j]: j + model._has_intercept for j in group.indices}
        for name, group in schema.get_term_groups().items()
    }
