"""The levels of a category column: learning them, and matching values to them at prediction."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .typed_columns import Kind

MIN_ID_ROWS = 50  # in fewer rows, a category with hundreds of levels often repeats none
MAX_ID_DUPLICATE_SHARE = 0.01
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NUMBER = re.compile(r"\s*[-+($€£]*\s*[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[%)$€£]?\s*")
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].*)?")
# In values that each follow a NUL, it finds the start of any that _NUMBER or _DATE could match.
_NUMERIC_PREFIX = re.compile(r"\0[-+($€£.,\s]*+\d")
_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class LevelCounts(NamedTuple):
    """The distinct values of a column in one chunk of rows."""

    values: list  # None is a missing value; an unsupported column has the name of its type alone
    counts: list[int]
    kind: Kind


def learn_levels(name: Any, chunks: list[LevelCounts]) -> list | None:
    """The levels that some row has, in order; None if the column holds number objects."""
    counts: dict = {}
    for chunk in chunks:
        if chunk.kind is Kind.UNSUPPORTED:
            raise create_dtype_error(name, chunk.values[0])
        for value, count in zip(chunk.values, chunk.counts, strict=True):
            if count:
                counts[value] = counts.get(value, 0) + count
    missing = [None] if counts.pop(None, 0) else []
    first = chunks[0]
    if first.kind is Kind.TEXT and counts:
        if type(next(iter(counts))) is not str and are_numbers(counts):
            return None
        _check_text(name, counts)
    if first.kind is Kind.ORDERED and all(
        chunk.kind is Kind.ORDERED and chunk.values == first.values for chunk in chunks
    ):
        return [value for value in dict.fromkeys(first.values) if value in counts] + missing
    try:
        return sorted(counts) + missing
    except TypeError:
        return sorted(counts, key=lambda value: (_describe_type(value), value)) + missing


def create_dtype_error(name: Any, dtype: Any) -> TypeError:
    return TypeError(
        f"Column {name!r} holds {dtype} values. Convert it to numbers or categories, or drop it."
    )


def is_number(value: Any) -> bool:
    return type(value) is not str and (
        isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)
    )


def are_numbers(values: Iterable) -> bool:
    """Whether every value is a number object or None."""
    return all(value is None or is_number(value) for value in values)


def _check_text(name: Any, counts: dict) -> None:
    """Reject text that is unlikely to be meant as levels."""
    n_rows, remedy = sum(counts.values()), "or give it a category dtype if levels are meant"
    try:
        text = "\0".join(counts)
    except TypeError:  # some values are not strings
        for value_type in set(map(type, counts)):
            if issubclass(value_type, _TEMPORAL_TYPES) or value_type.__name__ == "Period":
                raise create_dtype_error(name, "date or time") from None
        text = "\0".join(map(str, counts))
    if _NUMERIC_PREFIX.search("\0" + text):
        if _matches_majority(_DATE, counts):
            raise ValueError(
                f"Column {name!r} holds dates as text. Convert it to numbers, {remedy}."
            )
        if _matches_majority(_NUMBER, counts):
            raise ValueError(
                f"Column {name!r} is text that mostly holds numbers. Convert it, {remedy}."
            )
    # An ID has no duplicates in any subset of its rows, whereas the share of distinct values in a
    # real category grows as the subset shrinks.
    if n_rows >= MIN_ID_ROWS and n_rows - len(counts) < MAX_ID_DUPLICATE_SHARE * n_rows:
        raise ValueError(
            f"Column {name!r} has {len(counts):,} distinct values in {n_rows:,} rows, like an ID."
            f" Drop it, {remedy}."
        )


def _matches_majority(pattern: re.Pattern, counts: dict) -> bool:
    """Whether `pattern` matches most of the distinct values, or most of the rows."""
    matches = [count for value, count in counts.items() if pattern.fullmatch(str(value))]
    return len(matches) > len(counts) / 2 or sum(matches) > sum(counts.values()) / 2


def match_levels(values: list, levels: Iterable) -> dict:
    """{value: level} for the `values` that exactly one level equals, up to spelling or float32."""
    matches: dict = {}
    for normalize in (_normalize_whitespace, _normalize_spelling):
        texts = [value for value in values if isinstance(value, str) and value not in matches]
        matches |= _match_keys(texts, (v for v in levels if isinstance(v, str)), normalize)
    rounded = _match_keys(
        list(filter(_is_fraction, values)), filter(_is_fraction, levels), _round_to_float32
    )
    # One of the two must be a float32: float64 values that are merely close are different levels.
    return matches | {
        v: level for v, level in rounded.items() if _round_to_float32(v) in (v, level)
    }


def _match_keys(values: list, levels: Iterable, normalize: Callable) -> dict:
    candidates: dict[Any, list] = {}
    for level in levels if values else ():
        candidates.setdefault(normalize(level), []).append(level)
    found = ((value, candidates.get(normalize(value), [])) for value in values)
    return {value: matches[0] for value, matches in found if len(matches) == 1}


def _normalize_whitespace(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _normalize_spelling(text: str) -> str:
    return _normalize_whitespace(text).casefold()


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and abs(value) < _FLOAT32_MAX and not value.is_integer()


def _round_to_float32(value: float) -> float:
    return float(np.float32(value))


def has_overlapping_interval(values: Iterable, levels: Iterable) -> bool:
    """Whether one of `values` is a pandas interval that overlaps a level."""
    if not (intervals := [value for value in values if hasattr(value, "overlaps")]):
        return False
    known = [level for level in levels if hasattr(level, "overlaps")]
    return any(interval.overlaps(level) for interval in intervals for level in known)


def check_level_types(name: Any, levels: Iterable, values: Iterable) -> None:
    """Text never equals a number, so such a column would silently lose its whole effect."""
    actual = {_describe_type(value) for value in values if value is not None}
    if not actual or any(_describe_type(level) in actual for level in levels):
        return
    if expected := {_describe_type(level) for level in levels if level is not None}:
        raise TypeError(
            f"Column {name!r} had levels of {' and '.join(sorted(expected))} in training,"
            f" and here it holds {' and '.join(sorted(actual))}"
        )


def _describe_type(value: Any) -> str:
    if isinstance(value, str):
        return "text"
    return "numbers" if is_number(value) else type(value).__name__
