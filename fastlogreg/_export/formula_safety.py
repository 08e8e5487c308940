"""The formulas that a file from an unknown source may hold: those that can only compute numbers."""

import ast
import re
from typing import Any

import numpy as np

from .._inputs.formula_parser import _get_functions, _get_variable_name

_FUNCTIONS = {
    *("I", "log", "log10", "log2", "log1p", "exp", "exp2", "exp10", "sqrt", "abs"),
    *("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc"),
}
# The largest number of positional arguments; a further one would be an array to overwrite.
_NUMPY_FUNCTIONS = {"where": 3, "clip": 3, "round": 2, "isin": 2, "digitize": 2}
_KEYWORDS = {
    *("df", "degree", "knots", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    *("constraints", "raw", "center", "scale", "rescale", "ddof", "levels", "base", "reference"),
}
_MAX_EXPONENT = 64  # of a constant power, which Python would compute exactly


def parse_factor(text: str) -> ast.expr:
    source = re.sub("`([^`]*)`", lambda match: f"Q({match[1]!r})", text)
    return ast.parse(source, mode="eval").body


def find_unsafe_code(state: dict[str, Any]) -> str | None:
    """Check every text in a model's state that a method could evaluate, and evaluate none."""
    factors = [fields[:2] for fields in (state.get("_formula") or [[]])[0]]
    factors += (state.get("_row_columns") or {}).values()
    if state.get("formula") is not None:
        if (listed := _list_factors(state["formula"])) is None:
            return state["formula"]
        factors += listed
    unsafe = (text for text, is_column in factors if not (is_column or _is_safe_factor(text)))
    return next(unsafe, None)


def _list_factors(formula: str) -> list[tuple[str, bool]] | None:
    """The formula's Python expressions, or None if it is not valid."""
    _get_functions()  # for its error without Formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize
    from formulaic.parser.algos.sanitize_tokens import sanitize_tokens

    # The terms depend on the columns that "." stands for, but the tokens do not.
    try:
        tokens = list(sanitize_tokens(tokenize(formula)))
    except FormulaicError, SyntaxError:
        return None
    return [(token.token, False) for token in tokens if token.kind is token.Kind.PYTHON]


def _is_safe_factor(text: str) -> bool:
    try:
        node = parse_factor(text)
    except SyntaxError:
        return False
    match node:
        case ast.Call(func=ast.Name(id="C"), args=[values, *options], keywords=keywords):
            # These options are evaluated as they stand, so a bare name would be a built-in.
            options += [keyword.value for keyword in keywords]
            return _is_safe(values) and all(map(_is_category_option, options))
    return _is_safe(node)


def _is_category_option(node: ast.expr) -> bool:
    function = node.func if isinstance(node, ast.Call) else node
    if ast.unparse(function) not in ("contr.treatment", "Treatment"):
        return _is_literal(node)
    return not isinstance(node, ast.Call) or (
        all(map(_is_literal, node.args)) and _are_safe_keywords(node)
    )


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except ValueError, TypeError:
        return False
    return True


def _are_safe_keywords(call: ast.Call) -> bool:
    return all(keyword.arg in _KEYWORDS and _is_literal(keyword.value) for keyword in call.keywords)


def _uses_column(node: ast.expr) -> bool:
    match node:
        case ast.BinOp():
            return _uses_column(node.left) or _uses_column(node.right)
        case ast.UnaryOp():
            return _uses_column(node.operand)
        case ast.Compare():
            return any(map(_uses_column, (node.left, *node.comparators)))
        case ast.Call(func=ast.Attribute(attr="astype", value=value)):
            return _uses_column(value)
        case ast.Call() if _get_variable_name(node) is None:
            return any(map(_uses_column, node.args))
    return _get_variable_name(node) is not None


def _is_safe(node: ast.expr) -> bool:
    if _get_variable_name(node) is not None or _is_literal(node):
        return True
    match node:
        case ast.Attribute(value=ast.Name(id="np"), attr="pi" | "e" | "inf"):
            return True
        case ast.UnaryOp():
            return _is_safe(node.operand)
        case ast.BinOp(op=ast.Pow(), left=ast.Constant(), right=ast.Constant(value=int(exponent))):
            return exponent <= _MAX_EXPONENT
        case ast.BinOp(op=ast.Pow() | ast.LShift()) if not _uses_column(node):
            return False
        case ast.BinOp():
            return all(_is_safe(x) and not _is_sequence(x) for x in (node.left, node.right))
        case ast.Compare():
            return all(map(_is_safe, (node.left, *node.comparators)))
        case ast.Call(func=ast.Attribute(attr="astype") as method, args=[dtype], keywords=[]):
            return _is_safe(method.value) and ast.unparse(dtype) in ("int", "float", "bool", "str")
        case ast.Call(func=ast.Attribute(value=ast.Name(id="np"), attr=name), keywords=[]):
            function = vars(np).get(name)
            limit = (
                function.nin if isinstance(function, np.ufunc) else _NUMPY_FUNCTIONS.get(name, -1)
            )
            return len(node.args) <= limit and all(map(_is_safe, node.args))
        case ast.Call(func=ast.Name(id=name), args=[first, *options]) if name in _FUNCTIONS:
            return _is_safe(first) and all(map(_is_literal, options)) and _are_safe_keywords(node)
    return False


def _is_sequence(node: ast.expr) -> bool:
    return _is_literal(node) and not isinstance(ast.literal_eval(node), int | float)
