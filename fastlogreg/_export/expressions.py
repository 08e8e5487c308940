"""The numeric factors of a formula, as trees of operations that every export has.

A node is `("number", index)`, `("constant", value)`, `("where", condition, if_true, if_false)`, or
an operation of `OPERATIONS` followed by its operands. A comparison gives 0 or 1.
"""

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from .._inputs.formula_factors import Factor
from .._inputs.formula_parser import _get_variable_name, compile_factor
from .formula_safety import parse_factor

type Node = tuple

MAX_DEGREE = 10  # of poly() and bs(); the size of an expression grows quickly with it
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "power",
}
_COMPARISONS: dict[type, str] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "=",
}
_FUNCTIONS = ("log", "exp", "sqrt", "abs", "sin", "cos")
OPERATIONS = (*_OPERATORS.values(), *_COMPARISONS.values(), *_FUNCTIONS)


class UnsupportedError(ValueError):
    """Its message names the part of a model that an export cannot carry."""


@contextmanager
def name_export(method: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise ValueError(f"{method} cannot carry {error}. save_model stores any model.") from None


def _constant(value: Any) -> Node:
    return "constant", float(value)


def translate_factor(factor: Factor, read_number: Callable[[str], Node]) -> list[Node]:
    """Return a node for each of the factor's columns."""
    if factor.expression.code is None:
        return [read_number(factor.expression.variables[0])]
    translator = _Translator(factor, read_number)
    nodes = translator.translate_basis(parse_factor(factor.text))
    if len(nodes) != len(factor.suffixes):
        raise translator.create_error()
    return nodes


class _Translator:
    def __init__(self, factor: Factor, read_number: Callable[[str], Node]) -> None:
        self.factor, self.read_number = factor, read_number
        self.state_count = 0  # the transforms are numbered in the order of formula_parser's

    def create_error(self) -> UnsupportedError:
        return UnsupportedError(f"the formula's {self.factor.text!r}: compute it as a column of X")

    def take_state(self) -> dict:
        self.state_count += 1
        return self.factor.state.get(str(self.state_count), {})

    def translate_basis(self, node: ast.expr) -> list[Node]:
        match node:
            case ast.Call(func=ast.Name(id="bs" | "cr" | "cs" | "poly" as name), args=[first, *_]):
                x, state = self.translate(first), self.take_state()
                if name == "poly":
                    return self.translate_polynomial(x, state)
                return self.translate_spline(x, state, node)
        return [self.translate(node)]

    def translate_polynomial(self, x: Node, state: dict) -> list[Node]:
        if (degree := len(self.factor.suffixes)) > MAX_DEGREE:
            raise self.create_error()
        if not state:  # raw=True
            return [("power", x, _constant(k + 1)) for k in range(degree)]
        centers, norms, monic = state["alpha"], state["norms2"], [_constant(1)]
        for k in range(degree):  # the three-term recurrence of orthogonal polynomials
            node: Node = "*", ("-", x, _constant(centers[k])), monic[k]
            if k:
                node = "-", node, ("*", _constant(norms[k] / norms[k - 1]), monic[k - 1])
            monic.append(node)
        return [("/", monic[k], _constant(math.sqrt(norms[k]))) for k in range(1, degree + 1)]

    def translate_spline(self, x: Node, state: dict, call: ast.Call) -> list[Node]:
        """Each basis function is a polynomial between the knots, which its values determine."""
        knots = np.unique(state["knots"])
        is_bs = ast.unparse(call.func) == "bs"
        degree = int(np.sum(np.array(state["knots"]) == knots[0])) - 1 if is_bs else 3
        modes = [ast.unparse(k.value) for k in call.keywords if k.arg == "extrapolation"]
        if len(knots) < 2 or degree > MAX_DEGREE or modes not in ([], ["'extend'"], ["'clip'"]):
            raise self.create_error()
        source = ast.Call(call.func, [ast.Name("x"), *call.args[1:]], call.keywords)
        expression = compile_factor(ast.unparse(source), False)
        if len(expression.variables) > 1:
            raise self.create_error()
        span = knots[-1] - knots[0]
        pieces = []
        for low, high in pairwise([knots[0] - span, *knots, knots[-1] + span]):
            start = max(low, knots[0])
            points = low + (high - low) * (np.arange(degree + 1) + 0.5) / (degree + 1)
            basis = expression.evaluate([points], {"1": dict(state)})
            values = np.column_stack(list(getattr(basis, "__wrapped__", basis).values()))
            fractions = np.vander((points - start) / (high - low))
            t = "/", ("-", x, _constant(start)), _constant(high - low)
            pieces.append([_apply_horner(t, row) for row in np.linalg.solve(fractions, values).T])
        return [_select_piece(x, knots, column) for column in zip(*pieces, strict=True)]

    def translate(self, node: ast.expr) -> Node:
        if (name := _get_variable_name(node)) is not None:
            return self.read_number(name)
        match node:
            case ast.Constant(value=int() | float() as value):
                return _constant(value)
            case ast.Attribute(value=ast.Name(id="np"), attr="pi" | "e" as name):
                return _constant(getattr(math, name))
            case ast.UnaryOp(op=ast.USub()):
                return "*", _constant(-1), self.translate(node.operand)
            case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
                operands = self.translate(node.left), self.translate(node.right)
                if all(_is_boolean(operand) for operand in operands):
                    raise self.create_error()  # NumPy adds booleans as a logical or
                return _OPERATORS[type(operator)], *operands
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr() as operator):
                total = "+", self.translate(node.left), self.translate(node.right)
                if all(map(_is_boolean, total[1:])):
                    return ">", total, _constant(isinstance(operator, ast.BitAnd))
            case ast.Compare(ops=[operator], comparators=[right]):
                operands = self.translate(node.left), self.translate(right)
                if isinstance(operator, ast.NotEq):
                    return "=", ("=", *operands), _constant(0)
                if type(operator) in _COMPARISONS:
                    return _COMPARISONS[type(operator)], *operands
            case ast.Call(func=ast.Name(id="center" | "scale" | "standardize"), args=[first, *_]):
                x, state = self.translate(first), self.take_state()
                if "center" in state and not any(map(np.ndim, state.values())):
                    centered = "-", x, _constant(state["center"] or 0)
                    return "/", centered, _constant(state["scale"] or 1)
            case ast.Call(keywords=[]):
                name = ast.unparse(node.func).removeprefix("np.")
                return self.translate_call(name, [self.translate(x) for x in node.args])
        raise self.create_error()

    def translate_call(self, name: str, arguments: list[Node]) -> Node:
        match name, arguments:
            case "I", [x]:
                return x
            case _, [x] if name in _FUNCTIONS and not _is_boolean(x):
                return name, x
            case "log10" | "log2", [x]:
                return "/", ("log", x), _constant(math.log(int(name[3:])))
            case "log1p", [x]:
                return "log", ("+", x, _constant(1))
            case "square", [x]:
                return "*", x, x
            case "power", [x, y]:
                return "power", x, y
            case "minimum" | "maximum", [x, y]:
                return "where", ("<" if name == "minimum" else ">", x, y), x, y
            case "clip", [x, low, high]:
                return "where", ("<", x, low), low, ("where", (">", x, high), high, x)
            case "where", [condition, x, y] if _is_boolean(condition):
                return "where", condition, x, y
        raise self.create_error()


def _is_boolean(node: Node) -> bool:
    return node[0] in _COMPARISONS.values()


def _apply_horner(t: Node, coefficients: np.ndarray) -> Node:
    nodes = [_constant(value) for value in np.trim_zeros(coefficients, "f")] or [_constant(0)]
    return reduce(lambda total, node: ("+", ("*", total, t), node), nodes)


def _select_piece(x: Node, knots: np.ndarray, pieces: tuple[Node, ...]) -> Node:
    """A binary search. There is one more piece than there are knots."""
    if len(set(pieces)) == 1:
        return pieces[0]
    middle = len(knots) // 2
    below = _select_piece(x, knots[:middle], pieces[: middle + 1])
    above = _select_piece(x, knots[middle + 1 :], pieces[middle + 1 :])
    return "where", ("<", x, _constant(knots[middle])), below, above
