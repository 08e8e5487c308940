"""The terms of a formula, and their design matrix, in which categories stay codes."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from .._data.design_matrix import DesignMatrix, SparseRows
from .._data.memory import check_memory_limit
from .._kernels import core
from .formula_factors import Factor, FactorEvaluator
from .formula_parser import ParsedFormula, compile_factor
from .names import format_levels, format_names
from .schema import BASELINE, InputTable, Schema, TermGroup

MAX_TERM_COUNT = 10**7  # of one interaction; its names alone would take a gigabyte
_BLOCK_ROWS = 2**14


class Interaction(NamedTuple):
    """One term of a formula: the product of one or more factors."""

    factors: tuple[int, ...]
    has_baseline: tuple[bool, ...]  # whether each factor's first level has no column
    is_unpenalized: bool = False


@dataclass
class FormulaSchema:
    """It has the interface of `Schema`, with each term of the formula in place of a column."""

    variables: Schema  # the columns of X that the formula uses
    factors: list[Factor]
    interactions: list[Interaction]
    intercept: bool
    knots = ordered = ()  # a formula has no curves

    def to_state(self) -> tuple:
        """All but `variables`, in built-in containers."""
        return [*map(tuple, self.factors)], [*map(tuple, self.interactions)], self.intercept

    @classmethod
    def from_state(cls, variables: Schema, state: tuple) -> FormulaSchema:
        factors, interactions, intercept = state
        factors = [Factor(*fields) for fields in factors]
        return cls(variables, factors, [Interaction(*fields) for fields in interactions], intercept)

    @property
    def n_features(self) -> int:
        return len(self.interactions)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(":".join(self.factors[i].label for i in t.factors) for t in self.interactions)

    def get_name(self, index: int) -> str:
        return self.names[index]

    @cached_property
    def levels(self) -> dict[int, dict]:
        """As in `Schema`, for the terms that are a single category."""
        return {
            j: {level: i - term.has_baseline[0] for i, level in enumerate(levels)}
            for j, term in enumerate(self.interactions)
            if len(term.factors) == 1 and (levels := self.factors[term.factors[0]].levels)
        }

    def has_baseline(self, index: int) -> bool:
        return BASELINE in self.levels[index].values()

    def _get_widths(self, term: Interaction) -> list[int]:
        return [
            len(self.factors[i].levels or self.factors[i].suffixes) - has_baseline
            for i, has_baseline in zip(term.factors, term.has_baseline, strict=True)
        ]

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *accumulate(math.prod(self._get_widths(term)) for term in self.interactions)]

    def get_term_counts(self) -> np.ndarray:
        return np.diff(self._edges)

    def find_level_terms(self) -> np.ndarray:
        """The mask of the terms that indicate a level, or a combination of levels."""
        has_levels = [all(self.factors[i].levels for i in t.factors) for t in self.interactions]
        return np.repeat(has_levels, self.get_term_counts())

    def list_variable_indices(self) -> list[list[int]]:
        """For each term of the formula, the columns of X that it uses."""
        indices = {self.variables.get_name(j): j for j in range(self.variables.n_features)}
        return [
            sorted({indices[v] for i in t.factors for v in self.factors[i].expression.variables})
            for t in self.interactions
        ]

    def get_terms(self) -> np.ndarray:
        labels = [
            format_levels(f.label, f.levels) if f.levels else [f.label + s for s in f.suffixes]
            for f in self.factors
        ]
        terms: list[str] = []
        for factors, has_baseline, _ in self.interactions:
            parts = [labels[i][skip:] for i, skip in zip(factors, has_baseline, strict=True)]
            terms += (":".join(names[::-1]) for names in product(*parts[::-1]))  # in R's order
        return np.array(terms, dtype=object)

    def get_term_groups(self) -> dict[str, TermGroup]:
        return {
            self.names[j]: TermGroup(
                range(*self._edges[j : j + 2]), frozenset(self.factors[i].label for i in t.factors)
            )
            for j, t in enumerate(self.interactions)
        }

    def get_variables(self) -> dict[Any, list | None]:
        variables = self.variables.get_variables()
        for factor in self.factors:
            if factor.levels and factor.expression.code is None:
                variables[factor.expression.variables[0]] = list(factor.levels)
        return variables

    def find_terms(self, keys: Iterable, argument: str) -> list[range]:
        """A key is one of `terms_`, or a term of the formula, with or without its C()."""
        indices = {term: range(j, j + 1) for j, term in enumerate(self.get_terms())}
        for term, (name, group) in zip(
            self.interactions, self.get_term_groups().items(), strict=True
        ):
            indices.setdefault(":".join(self.factors[i].text for i in term.factors), group.indices)
            indices[name] = group.indices
        if unknown := [key for key in keys if key not in indices]:
            raise ValueError(
                f"{argument} names {format_names(unknown)}: no such term in the formula"
            )
        return [indices[key] for key in keys]

    def with_baselines(
        self, indices: Iterable[int], reference: Mapping | None = None
    ) -> FormulaSchema:
        """The coding of an unpenalised model, in which the formula decides instead of `indices`."""
        references, factors = dict(reference or {}), list(self.factors)
        for i, factor in enumerate(factors):
            for name in {factor.label, factor.text} & references.keys() if factor.levels else ():
                factors[i] = factor.with_baseline(references.pop(name), "reference")
        if references:
            raise ValueError(
                f"reference names {format_names(references)}: not a category of the formula."
                " Write C(column) if its numbers are levels."
            )
        return replace(self, factors=factors).with_contrasts(range(self.n_features))

    def with_contrasts(self, unpenalized: Collection[int]) -> FormulaSchema:
        """As in R, a category has a baseline where an earlier term has its other factors."""
        interactions, earlier = list(self.interactions), list[set]()
        spans_constant = self.intercept
        for j in unpenalized:
            factors = interactions[j].factors
            has_baseline = tuple(
                self.factors[i].levels is not None
                and (
                    any(set(factors) - {i} <= other for other in earlier)
                    if len(factors) > 1
                    else spans_constant
                )
                for i in factors
            )
            interactions[j] = Interaction(factors, has_baseline, True)
            earlier.append(set(factors))
            spans_constant |= all(self.factors[i].levels for i in factors)
        return replace(self, interactions=interactions)

    def build_design_matrix(
        self, table: InputTable, owner: str = "the model", strict: bool = False
    ) -> DesignMatrix:
        table = table.select_variables(self.variables, owner, as_frame=True)
        return self.assemble_design_matrix(FactorEvaluator(table, self.variables), strict)

    def assemble_design_matrix(self, evaluator: FactorEvaluator, strict: bool) -> DesignMatrix:
        dense, entries = self._evaluate_terms(evaluator, strict)
        n_rows = evaluator.table.n_rows
        check_memory_limit(n_rows * (8 * len(dense) + 12 * len(entries)), "The formula's matrix")
        design = DesignMatrix(n_rows, self._edges[-1])
        if dense or not entries:
            design.dense = np.empty((n_rows, len(dense)), order="F")
            design.positions = np.array(list(dense)) if entries else None
            for j, term in enumerate(list(dense)):  # each column is freed once it is copied
                design.dense[:, j] = reduce(np.multiply, dense.pop(term))
        if entries:
            design.sparse = _gather_entries(n_rows, entries)
        return design

    def _evaluate_terms(
        self, evaluator: FactorEvaluator, strict: bool
    ) -> tuple[dict[int, list[np.ndarray]], list[_Entry]]:
        """Return the factors of each dense column by its term index, and the sparse entries."""
        unpenalized = {i for term in self.interactions if term.is_unpenalized for i in term.factors}
        values: list[Any] = [
            evaluator.encode_levels(factor, strict or i in unpenalized)
            if factor.levels
            else evaluator.evaluate_numbers(factor)
            for i, factor in enumerate(self.factors)
        ]
        dense: dict[int, list[np.ndarray]] = {}
        entries: list[_Entry] = []
        for term, first in zip(self.interactions, self._edges, strict=False):
            *strides, width = accumulate(self._get_widths(term), int.__mul__, initial=1)
            if not width:
                continue
            categories, numbers = [], []
            for i, has_baseline, stride in zip(
                term.factors, term.has_baseline, strides, strict=True
            ):
                if self.factors[i].levels:
                    categories.append((values[i][0], (values[i][1] - has_baseline) * stride))
                else:
                    numbers.append([(k * stride, column) for k, column in enumerate(values[i])])
            codes, cells = _combine_codes(categories, width) if categories else (None, None)
            for combination in product(*numbers[::-1]):
                start = first + sum(shift for shift, _ in combination)
                columns = [column for _, column in combination]
                if codes is None or cells is None:
                    dense[start] = columns
                else:
                    entries.append(_Entry(codes, np.where(cells < 0, -1, cells + start), columns))
        return dense, entries


class _Entry(NamedTuple):
    """At most one sparse entry in each row: the product of `numbers`, in column `terms[code]`."""

    codes: np.ndarray
    terms: np.ndarray  # negative for no entry
    numbers: list[np.ndarray]


def _combine_codes(categories: list[tuple], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one code for each row, and each code's column within the term, or a negative one."""
    if len(categories) == 1:
        return categories[0]
    (codes, cells), *others = categories
    combined = cells[codes]
    for codes, cells in others:
        shifts = cells[codes]
        is_absent = (combined < 0) | (shifts < 0)
        combined += shifts
        combined[is_absent] = -1
    return combined, np.append(np.arange(width, dtype=np.int32), np.int32(-1))


def _gather_entries(n_rows: int, entries: list[_Entry]) -> SparseRows:
    starts, columns = np.empty(n_rows + 1, np.int64), np.empty(n_rows * len(entries), np.int32)
    count = core.gather_terms(
        [e.codes for e in entries], [e.terms for e in entries], starts, columns
    )
    if not any(entry.numbers for entry in entries):
        return SparseRows(starts, columns[:count], None)
    values = np.ones(count)
    for start in range(0, n_rows, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        cursors = starts[:-1][rows].copy()
        for codes, terms, numbers in entries:
            is_present = terms.take(codes[rows]) >= 0
            if numbers:
                products = reduce(np.multiply, [column[rows] for column in numbers])
                values[cursors[is_present]] = products[is_present]
            cursors += is_present
    return SparseRows(starts, columns[:count], values)


def find_category_variables(formula: ParsedFormula) -> set[str]:
    """The columns that the formula passes to C() unchanged."""
    expressions = (compile_factor(*key) for key in formula.factors)
    return {e.variables[0] for e in expressions if e.code is None and e.category_label}


def learn_formula(
    formula: ParsedFormula, evaluator: FactorEvaluator, intercept: bool
) -> FormulaSchema:
    """Every level has a term, as in a penalised model."""
    variables = evaluator.variables
    factors = [evaluator.learn_factor(*key) for key in formula.factors]
    labels = [factor.label for factor in factors]  # "x" and "C(x)" need different ones
    factors = [f._replace(label=f.text) if labels.count(f.label) > 1 else f for f in factors]
    terms = list(formula.terms)
    for name in map(variables.get_name, variables.missing_columns):
        terms.append((len(factors),))
        factors.append(Factor(name, True, f"{name}[missing]", {}, is_indicator=True))
    interactions = [Interaction(term, (False,) * len(term)) for term in terms]
    schema = FormulaSchema(variables, factors, interactions, intercept)
    for name, term in zip(schema.names, interactions, strict=True):
        if (count := math.prod(schema._get_widths(term))) > MAX_TERM_COUNT:
            raise ValueError(
                f"The formula's {name!r} has {count:,} terms, and the limit is {MAX_TERM_COUNT:,}."
                " Join the columns into one category, which has only the combinations that occur."
            )
    return schema
