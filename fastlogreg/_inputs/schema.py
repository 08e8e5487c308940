"""The columns that a model was fitted with, and the design matrix of any X in that layout."""

import re
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from narwhals.dependencies import is_pandas_series

from .._data.design_matrix import DesignMatrix, SparseRows
from .._kernels import core
from .arrays import read_array
from .binning import bin_columns
from .frames import Frame, as_frame, read_records, stack_columns
from .levels import (
    LevelCounts,
    check_level_types,
    create_dtype_error,
    has_overlapping_interval,
    is_number,
    learn_levels,
    match_levels,
)
from .missing import find_missing_cells, find_missing_values, impute_means
from .names import format_levels, format_names, format_segments
from .typed_columns import CodedColumn, Column, Kind, take_values

BASELINE, _UNSEEN = -1, -2
MAX_DENSE_TERMS, MAX_DENSE_TERMS_PER_FEATURE = 48, 2.5
MAX_DENSE_CELLS = 2**20  # bounds the extra memory of dense indicators at 8 MB


class TermGroup(NamedTuple):
    """The terms of one column, or of one term of a formula."""

    indices: range  # into `terms_`
    factors: frozenset[str]


class Schema(NamedTuple):
    """Plain values only, since it is pickled with the model."""

    n_features: int
    names: tuple | None  # None for an array
    levels: dict[int, dict]  # {column index: {level: index among the column's terms}}
    unpenalized: tuple[int, ...] = ()  # category columns in which an unseen level is an error
    means: np.ndarray | None = None  # imputed in each column; NaN where none is
    missing_columns: tuple[int, ...] = ()  # numeric columns that an indicator term follows
    knots: tuple[np.ndarray | None, ...] = ()  # of each column, if any has bins
    ordered: tuple[int, ...] = ()  # category columns whose terms are steps from level to level

    @property
    def variables(self) -> Schema:
        """The schema of the columns of X, which for a formula differs from that of the terms."""
        return self

    @property
    def has_term_groups(self) -> bool:
        """Whether the terms differ from the columns of X."""
        return bool(self.levels or self.missing_columns or self.knots)

    def get_name(self, index: int) -> Any:
        return f"x{index}" if self.names is None else self.names[index]

    def has_baseline(self, index: int) -> bool:
        """Whether a category column has a level with no term, as an unpenalised one does."""
        return next(iter(self.levels[index].values())) == BASELINE

    def rejects_unseen(self, index: int) -> bool:
        return index in self.unpenalized or index in self.ordered or self.has_baseline(index)

    def get_raw_schema(self) -> Schema:
        """The schema with one term for each numeric column, before imputation and binning."""
        return Schema(self.n_features, self.names, self.levels, self.unpenalized + self.ordered)

    def get_knots(self) -> dict[int, np.ndarray]:
        """The knots of each binned column, by its index."""
        return {j: knots for j, knots in enumerate(self.knots) if knots is not None}

    def get_term_counts(self) -> np.ndarray:
        """The number of terms of each column. A baseline level has none."""
        term_counts = [1] * self.n_features if self.levels else np.ones(self.n_features, np.int64)
        for index, levels in self.levels.items():
            term_counts[index] = len(levels) - self.has_baseline(index)
        counts = np.asarray(term_counts, np.int64)
        for index, knots in self.get_knots().items() if self.knots else ():
            counts[index] = len(knots) - 1
        for index in self.missing_columns:
            counts[index] += 1
        return counts

    def find_level_terms(self) -> np.ndarray:
        """The mask of the terms that have no unit: those of levels and of binned columns."""
        columns = self.levels.keys() | self.get_knots().keys()
        return np.repeat([j in columns for j in range(self.n_features)], self.get_term_counts())

    def find_continued_terms(self) -> np.ndarray:
        """The mask of the segments and ordered levels that add to the term before them."""
        counts = self.get_term_counts()
        is_continued, firsts = np.zeros(counts.sum(), bool), (counts.cumsum() - counts).tolist()
        lengths = {j: len(knots) - 1 for j, knots in self.get_knots().items()}
        lengths |= {j: counts[j] - (None in self.levels[j]) for j in self.ordered}
        for index, length in lengths.items():
            is_continued[firsts[index] + 1 : firsts[index] + length] = True
        return is_continued

    def accumulate_terms(self, coef: np.ndarray) -> np.ndarray:
        """From coef[term, output]: each ordered level's effect, and each segment's at its end."""
        if not (self.knots or self.ordered):
            return coef
        runs = np.split(coef, np.flatnonzero(~self.find_continued_terms())[1:])
        return np.concatenate([run.cumsum(axis=0) for run in runs])

    def list_variable_indices(self) -> list[list[int]]:
        """For each item of `get_term_counts`, the columns of X that its terms use."""
        return [[j] for j in range(self.n_features)]

    def get_terms(self) -> np.ndarray:
        if self.names is None and not (self.missing_columns or self.knots):
            return np.array([f"x{j}" for j in range(self.n_features)], dtype=object)
        terms: list[str] = []
        missing_columns = set(self.missing_columns)
        for index in range(self.n_features):
            name = self.get_name(index)
            if index in self.levels:
                terms += format_levels(name, self.levels[index])[self.has_baseline(index) :]
                continue
            knots = self.knots[index] if self.knots else None
            terms += [str(name)] if knots is None else format_segments(name, knots)
            terms += [f"{name}[missing]"] * (index in missing_columns)
        return np.array(terms, dtype=object)

    def get_variables(self) -> dict[Any, list | None]:
        """The levels of each column, with any baseline first; None for a number."""
        return {
            self.get_name(j): list(self.levels[j]) if j in self.levels else None
            for j in range(self.n_features)
        }

    def get_term_groups(self) -> dict[Any, TermGroup]:
        """One group for each column, and one for each indicator of missing values."""
        edges = [0, *self.get_term_counts().cumsum().tolist()]
        groups: dict[Any, range] = {}
        missing_columns = set(self.missing_columns)
        for j in range(self.n_features):
            name, indices = self.get_name(j), range(edges[j], edges[j + 1])
            if j in missing_columns:
                groups |= {name: indices[:-1], f"{name}[missing]": indices[-1:]}
            else:
                groups[name] = indices
        return {name: TermGroup(span, frozenset([str(name)])) for name, span in groups.items()}

    def build_design_matrix(
        self, table: InputTable, owner: str = "the model", strict: bool = False
    ) -> DesignMatrix:
        return table.build_design_matrix(self, owner, strict)

    def find_terms(self, keys: Iterable, argument: str) -> list[range]:
        """The term indices of each name, which is a column's or a term's."""
        indices = {term: range(j, j + 1) for j, term in enumerate(self.get_terms())}
        indices |= {name: group.indices for name, group in self.get_term_groups().items()}
        if unknown := [key for key in keys if key not in indices]:
            raise ValueError(
                f"{argument} names {format_names(unknown)}: no such column or term in X"
            )
        return [indices[key] for key in keys]

    def with_baselines(self, indices: Iterable[int], reference: Mapping | None = None) -> Schema:
        """Drop one level of each of these category columns: the first, or the one named."""
        references = dict(reference or {})
        levels = dict(self.levels)
        for index in indices:
            name, values = self.get_name(index), list(levels[index])
            baseline = references.pop(name, values[0])
            if baseline not in levels[index]:
                raise ValueError(f"reference names the level {baseline!r}, which {name!r} lacks")
            values.remove(baseline)
            levels[index] = {baseline: BASELINE} | {level: i for i, level in enumerate(values)}
        if references:
            raise ValueError(
                f"reference names {format_names(references)}: not a category column with a"
                " baseline. Give a column of numbers a category type if they are levels."
            )
        return self._replace(levels=levels)


class ColumnSurvey(NamedTuple):
    """What one chunk of rows contributes to a schema."""

    n_columns: int
    names: tuple | None
    levels: dict[int, LevelCounts]  # of the columns that are not numeric


def learn_schema(surveys: list[ColumnSurvey], allow_no_columns: bool = False) -> Schema:
    """One error names every column that cannot be used."""
    schema = Schema(surveys[0].n_columns, surveys[0].names, {})
    if not (schema.n_features or allow_no_columns):
        raise ValueError("X has no columns")
    errors: list[Exception] = []
    for index in sorted({index for survey in surveys for index in survey.levels}):
        chunks = [survey.levels[index] for survey in surveys if index in survey.levels]
        try:
            levels = learn_levels(schema.get_name(index), chunks)
        except (TypeError, ValueError) as error:
            errors.append(error)
            continue
        if levels is not None:
            schema.levels[index] = {level: i for i, level in enumerate(levels)}
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))
    return schema


class InputTable:
    """An array or a frame, whose category columns are each factorized at most once.

    Rows that are false in `is_active` have zero weight: they add no level, and may hold any.
    """

    def __init__(self, X: Any, is_active: np.ndarray | None = None) -> None:
        self.is_active = is_active
        self.frame: Frame | None = None
        self.array: DesignMatrix | None = None
        self._series: Any = None  # only a schema tells whether a Series is a row or a column
        self._coded_columns: dict[int, CodedColumn] = {}
        if type(X) is not np.ndarray:
            self.frame = as_frame(X)
            if self.frame is None and is_pandas_series(X) and not hasattr(X, "list"):
                self._series = X
        if self.frame is None and self._series is None:
            self.array = read_array(X)

    @property
    def n_rows(self) -> int:
        return (self.frame or self.array or read_array(self._series)).n_rows

    def select_columns(self, indices: list[int]) -> InputTable:
        assert self.frame is not None
        if indices == list(range(len(self.frame.names))):
            return self
        table = InputTable(self.frame.select_columns(indices), self.is_active)
        coded = self._coded_columns
        table._coded_columns = {new: coded[j] for new, j in enumerate(indices) if j in coded}
        return table

    def select_variables(self, schema: Schema, owner: str, as_frame: bool = False) -> InputTable:
        """The columns of `schema`, in its order."""
        self.resolve_series(schema)
        table = self.convert_to_frame() if as_frame else self
        if table.frame is None:
            assert table.array is not None
            _check_array(table.array, schema, owner)
            return table
        if not table.frame.n_rows:
            raise ValueError("X has no rows")
        if as_frame and not schema.n_features:
            return table.select_columns([])
        return table.select_columns(_match_columns(table.frame.names, schema, owner))

    def convert_to_frame(self) -> InputTable:
        """The columns of an array get the names x0, x1 and so on."""
        if self.frame is not None:
            return self
        array = self.array or read_array(self._series)
        if array.dense is None:
            raise TypeError("formula needs a data frame or a dense array, but X is a sparse matrix")
        names = [f"x{j}" for j in range(array.n_columns)]
        return InputTable(Frame(names, array.dense.T, array.n_rows), self.is_active)

    def take_rows(self, rows: np.ndarray) -> InputTable:
        table = copy(self)
        table.is_active = None if self.is_active is None else self.is_active[rows]
        table._coded_columns = {
            j: coded._replace(codes=coded.codes[rows]) for j, coded in self._coded_columns.items()
        }
        if self.frame is None:
            table.array = (self.array or read_array(self._series)).take_rows(rows)
        else:
            columns = (take_values(column.data, rows) for column in self.frame.columns)
            table.frame = Frame(self.frame.names, columns, len(rows))
        return table

    def replace_column(self, index: int, value: Any, is_category: bool) -> InputTable:
        """A copy with one level, one number or an array of numbers in this column."""
        table, n_rows = copy(self), self.n_rows
        is_level = is_category and not isinstance(value, np.ndarray)
        values = np.empty(1, object) if is_level else np.asarray(value, np.float64)
        if is_level:
            values[0] = value
        values = np.broadcast_to(values, n_rows)
        if self.frame is None:
            assert self.array is not None
            table.array = _replace_array_column(self.array, index, values)
            return table
        table.frame = self.frame.select_columns(list(range(len(self.frame.names))))
        table.frame.columns[index] = Column(values)
        table._coded_columns = {j: coded for j, coded in self._coded_columns.items() if j != index}
        if is_level:
            table._coded_columns[index] = CodedColumn(np.zeros(n_rows, np.int32), [value, None])
        return table

    def find_missing_rows(self) -> np.ndarray:
        is_missing = np.zeros(self.n_rows, bool)
        if self.frame is None:
            is_missing[find_missing_cells(self.array or read_array(self._series))[0]] = True
            return is_missing
        for index, column in enumerate(self.frame.columns):
            if self.has_numeric_dtype(index):
                is_missing |= find_missing_values(column)
            else:
                coded = self._require_codes(index)
                is_missing |= np.array([value is None for value in coded.values])[coded.codes]
        return is_missing

    def has_numeric_dtype(self, index: int) -> bool:
        return self.frame is None or self.frame.columns[index].kind in (Kind.NUMBER, Kind.SPARSE)

    def read_numeric_column(self, index: int) -> np.ndarray:
        """As float64. It may be the caller's own array."""
        if self.frame is None:
            assert self.array is not None
            column = self.array.take_columns(np.array([index])).to_centered_array()
            return (column.toarray() if sp.issparse(column) else column)[:, 0]
        if not self.has_numeric_dtype(index):
            return self._convert_objects(index)
        return self.frame.columns[index].to_numbers().astype(np.float64, copy=False)

    def read_level_column(self, index: int) -> np.ndarray:
        coded = self._require_codes(index)
        return np.fromiter(coded.values, object, len(coded.values))[coded.codes]

    def read_column(self, index: int) -> np.ndarray:
        is_numeric = self.has_numeric_dtype(index)
        return self.read_numeric_column(index) if is_numeric else self.read_level_column(index)

    def describe_columns(self, categories: Collection[int] = ()) -> ColumnSurvey:
        """The columns in `categories` hold levels, whatever their dtype."""
        if self.frame is None:
            return ColumnSurvey((self.array or read_array(self._series)).n_columns, None, {})
        levels = {}
        for index, is_numeric in enumerate(self.frame.numeric()):
            if is_numeric and index not in categories:
                continue
            if (coded := self._factorize(index)) is None:
                levels[index] = LevelCounts([self._describe_dtype(index)], [], Kind.UNSUPPORTED)
            else:
                counts, kind = coded.count_rows(self.is_active), self.frame.columns[index].kind
                if index in categories and kind is not Kind.ORDERED:
                    kind = Kind.CATEGORY
                levels[index] = LevelCounts(coded.values, counts, kind)
        return ColumnSurvey(len(self.frame.names), tuple(self.frame.names), levels)

    def _factorize(self, index: int) -> CodedColumn | None:
        """None for a column of an unsupported dtype, or of unhashable objects."""
        assert self.frame is not None
        if index not in self._coded_columns:
            column = self.frame.columns[index]
            if column.kind is Kind.UNSUPPORTED:
                return None
            try:
                self._coded_columns[index] = column.factorize()
            except TypeError:
                return None
        return self._coded_columns[index]

    def _describe_dtype(self, index: int) -> str:
        assert self.frame is not None
        column = self.frame.columns[index]
        if column.kind is not Kind.UNSUPPORTED:
            return "list or other unhashable"
        dtype = str(column.get_dtype())
        is_temporal = re.search("date|time|period|duration", dtype, re.IGNORECASE)
        return f"date or time ({dtype})" if is_temporal else dtype

    def _require_codes(self, index: int) -> CodedColumn:
        assert self.frame is not None
        if (coded := self._factorize(index)) is None:
            raise create_dtype_error(self.frame.names[index], self._describe_dtype(index))
        return coded

    def build_design_matrix(
        self,
        schema: Schema,
        owner: str = "the model",
        strict: bool = False,
        *,
        is_training: bool = False,
        n_jobs: int | None = 1,
    ) -> DesignMatrix:
        """An unseen level is an error if `strict` or if its column is unpenalised, else no term.

        If `is_training`, a small design whose categories have few levels is dense.
        """
        if schema.knots or schema.ordered:
            raw = self.build_design_matrix(schema.get_raw_schema(), owner, strict)
            return bin_columns(raw, schema, is_training, n_jobs)
        if schema.means is not None:
            base = schema.get_raw_schema()
            counts, design = base.get_term_counts(), self.build_design_matrix(base, owner, strict)
            has_indicator = (schema.get_term_counts() > counts).repeat(counts)
            return impute_means(design, schema.means.repeat(counts), has_indicator)
        if self._series is not None:
            self.resolve_series(schema)
        if self.array is not None:
            _check_array(self.array, schema, owner)
            return self.array
        assert self.frame is not None
        n_rows, indices = self.frame.n_rows, _match_columns(self.frame.names, schema, owner)
        if not n_rows:
            raise ValueError("X has no rows")
        columns = self.frame.columns
        numeric = [j for j in range(len(indices)) if j not in schema.levels]
        dense = [j for j in numeric if columns[indices[j]].kind is not Kind.SPARSE]
        if len(dense) == len(indices):
            return read_array(self._read_numbers(indices))
        edges = [0, *accumulate(schema.get_term_counts().tolist())]
        design = DesignMatrix(n_rows, edges[-1])
        if is_training and len(dense) == len(numeric) and _prefers_dense(design, len(indices)):
            design.dense = self._build_dense_terms(schema, indices, edges, strict)
            return design
        if dense:
            design.dense = self._read_numbers([indices[j] for j in dense])
            design.positions = np.array([edges[j] for j in dense])
        if schema.levels:
            design.sparse = self._build_indicators(schema, indices, edges, strict)
        if len(dense) < len(numeric):
            sparse = sorted(set(numeric).difference(dense))
            arrays = [columns[indices[j]].data for j in sparse]
            _add_sparse_columns(design, arrays, np.array(edges)[sparse])
        return design

    def _build_dense_terms(
        self, schema: Schema, indices: list[int], edges: list[int], strict: bool
    ) -> np.ndarray:
        """Every term as a float64 column. Column j has the terms `edges[j]` to `edges[j + 1]`."""
        block = np.empty((edges[-1], self.n_rows))
        for j, index in enumerate(indices):
            if j in schema.levels:
                codes, terms = self._encode_column(schema, j, index, strict)
                core.write_indicators(codes, terms, block[edges[j] : edges[j + 1]])
            else:
                block[edges[j]] = self.read_numeric_column(index)
        return block.T

    def resolve_series(self, schema: Schema) -> None:
        """Read a pandas Series as one row."""
        if (series := self._series) is None:
            return
        if len(series) != schema.n_features and not (
            series.index.inferred_type == "string" and set(schema.names or ()) & set(series.index)
        ):
            read_array(series)  # raises the error for a 1-D X
        self.frame, self._series = read_records([series.to_dict()]), None

    def _build_indicators(
        self, schema: Schema, indices: list[int], first_terms: list[int], strict: bool
    ) -> SparseRows:
        codes, term_tables = [], []
        for j in schema.levels:
            column_codes, terms = self._encode_column(schema, j, indices[j], strict)
            codes.append(column_codes)
            first = first_terms[j]
            term_tables.append(np.array([t if t < 0 else t + first for t in terms], np.int32))
        n_rows = len(codes[0])
        starts, entries = np.empty(n_rows + 1, np.int64), np.empty(n_rows * len(codes), np.int32)
        count = core.gather_terms(codes, term_tables, starts, entries)
        return SparseRows(starts, entries[:count], None)

    def _encode_column(
        self, schema: Schema, column: int, index: int, strict: bool
    ) -> tuple[np.ndarray, list[int]]:
        """`encode_levels` for the schema's `column`, which is at `index` in the frame."""
        strict = strict or schema.rejects_unseen(column)
        return self.encode_levels(index, schema.levels[column], strict)

    def encode_levels(self, index: int, levels: dict, strict: bool) -> tuple[np.ndarray, list[int]]:
        """Return each row's code, and each code's value in `levels`: negative if unseen."""
        coded = self._require_codes(index)
        terms = [levels.get(value, _UNSEEN) for value in coded.values]
        if _UNSEEN in terms[:-1] or (terms[-1] == _UNSEEN and coded.has_missing_code()):
            self._resolve_unseen(index, levels, terms, strict)
        return coded.codes, terms

    def _resolve_unseen(self, index: int, levels: dict, terms: list[int], strict: bool) -> None:
        """Set the `terms` of values that are variants of a level, and check the other values."""
        assert self.frame is not None
        name, column = self.frame.names[index], self.frame.columns[index]
        coded = self._coded_columns[index]
        values, counts = coded.values, coded.count_rows(self.is_active)
        unseen = [i for i, term in enumerate(terms) if term == _UNSEEN and counts[i]]
        if not unseen:
            return
        check_level_types(name, levels, values)
        matches = match_levels([v for i, v in enumerate(values) if terms[i] == _UNSEEN], levels)
        for i, value in enumerate(values):
            if value in matches:
                terms[i] = levels[matches[value]]
        if not (
            new_values := list(dict.fromkeys(values[i] for i in unseen if terms[i] == _UNSEEN))
        ):
            return
        message = (
            f"Column {name!r} has levels that were not seen in training: {format_names(new_values)}"
        )
        declared = [term for term, value in zip(terms, values, strict=True) if value is not None]
        is_category = column.kind in (Kind.CATEGORY, Kind.ORDERED) and column.declares_levels
        if (is_category and len(declared) > 1 and set(declared) == {_UNSEEN}) or (
            has_overlapping_interval(new_values, levels)
        ):
            raise ValueError(
                f"{message}. Its categories differ from those in training, {format_names(levels)}:"
                " build it with the same categories or bin edges."
            )
        if strict:
            raise ValueError(
                f"{message}. A new level has no estimate where the column is unpenalised, or with"
                " handle_unknown='error'."
            )

    def _read_numbers(self, indices: list[int]) -> np.ndarray:
        assert self.frame is not None
        is_numeric, columns = self.frame.numeric(), self.frame.columns
        if all(is_numeric[j] for j in indices):
            return self.frame.numbers(indices)
        arrays = [
            columns[j].to_numbers() if is_numeric[j] else self._convert_objects(j) for j in indices
        ]
        return stack_columns(arrays, self.frame.n_rows)

    def _convert_objects(self, index: int) -> np.ndarray:
        assert self.frame is not None
        coded = self._require_codes(index)
        numbers = []
        for value, count in zip(coded.values, coded.count_rows(self.is_active), strict=True):
            if value is None or is_number(value):
                numbers.append(value)
            elif not count:
                numbers.append(0)
            else:
                name = self.frame.names[index]
                raise TypeError(
                    f"Column {name!r} held numbers in training, and here it holds {value!r}"
                )
        return np.array(numbers, np.float64).take(coded.codes)


def _prefers_dense(design: DesignMatrix, n_features: int) -> bool:
    """Whether a fit is faster with the indicators as dense columns than as codes."""
    return (
        0 < design.n_columns <= min(MAX_DENSE_TERMS, MAX_DENSE_TERMS_PER_FEATURE * n_features)
        and design.n_rows * design.n_columns <= MAX_DENSE_CELLS
    )


def _add_sparse_columns(design: DesignMatrix, arrays: list, terms: np.ndarray) -> None:
    """Add the stored values of pandas sparse `arrays`, as the columns `terms` of `design`."""
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    values = np.concatenate([array.sp_values for array in arrays], dtype=np.float64)
    columns = terms.repeat([array.npoints for array in arrays])
    matrix = sp.csr_array((values, (rows, columns)), (design.n_rows, design.n_columns))
    if design.sparse is not None:
        matrix += design.sparse.to_scipy(design.n_columns)
    design.sparse = SparseRows.from_scipy(matrix)
    if (matrix.data == 1).all():
        design.sparse = design.sparse._replace(values=None)


def _replace_array_column(design: DesignMatrix, index: int, values: np.ndarray) -> DesignMatrix:
    replaced = copy(design)
    if design.dense is not None:
        replaced.dense = design.dense.astype(np.float64)
        replaced.dense[:, index] = values
    elif design.sparse is not None:
        matrix = design.sparse.to_scipy(design.n_columns)
        blocks = [matrix[:, :index], sp.csr_array(values[:, None]), matrix[:, index + 1 :]]
        replaced.sparse = SparseRows.from_scipy(sp.hstack(blocks, format="csr"))
    return replaced


def _check_array(array: DesignMatrix, schema: Schema, owner: str) -> None:
    if schema.levels:
        names = format_names(map(schema.get_name, schema.levels))
        raise TypeError(f"X must be a data frame, since {owner} has the categories {names}")
    _check_column_count(array.n_columns, schema, owner)


def _match_columns(names: list, schema: Schema, owner: str) -> list[int]:
    """The index in `names` of each of the schema's columns."""
    expected = schema.names
    if expected is not None and expected != tuple(names):
        # A round trip through CSV or Arrow turns integer names into strings.
        indices = {str(name): j for j, name in enumerate(names)}
        indices |= {name: j for j, name in enumerate(names)}
        found = [indices.get(name, indices.get(str(name), -1)) for name in expected]
        if -1 not in found and len(set(found)) == len(found):
            return found
        is_unnamed = _is_unnamed(names, expected) or _is_unnamed(expected, names)
        if not (is_unnamed and set(found) <= {-1}):
            missing = [name for name, j in zip(expected, found, strict=True) if j < 0]
            missing = missing or [name for name in expected if name not in names]
            raise ValueError(
                f"X lacks columns that {owner} was fitted with: {format_names(missing)}"
            )
    _check_column_count(len(names), schema, owner)
    return list(range(len(names)))


def _is_unnamed(names: list | tuple, other_names: list | tuple) -> bool:
    """Whether `names` are the default 0, 1, 2..., and cannot be compared with `other_names`."""
    is_default = list(names) == list(range(len(names)))
    return is_default and not any(isinstance(name, Integral) for name in other_names)


def _check_column_count(count: int, schema: Schema, owner: str) -> None:
    if count != schema.n_features:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting"
            f" {schema.n_features} features as input"
        )
