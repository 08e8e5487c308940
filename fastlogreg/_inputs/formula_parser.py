"""Formulas, parsed by Formulaic and compiled once. Formulaic is imported at the first formula."""

import ast
import builtins
import re
from functools import cache, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .names import format_names

_RESERVED_NAMES = {"np", "contr", "Treatment", "bool", "int", "float", "str"}
_TERMINAL_COLOR = re.compile(r"\x1b\[[\d;]*m")

type FactorKey = tuple[str, bool]  # the text, and whether it is a column's name rather than code


class Expression(NamedTuple):
    """A compiled factor of a formula."""

    text: str
    variables: tuple[str, ...]
    code: CodeType | None = None  # None where the factor is its only variable, or C() of it
    category_label: str | None = None  # the argument of C()
    baseline: Any = None
    levels: tuple | None = None
    is_row_wise: bool = True  # known to compute each row from that row and the learned state

    def evaluate(self, values: list[np.ndarray], state: dict) -> Any:
        """An empty `state` receives the knots and means of stateful transforms."""
        assert self.code is not None
        try:
            with np.errstate(all="ignore"):
                return eval(self.code, _get_functions() | {"_values": values, "_states": state})
        except Exception as error:
            raise ValueError(f"The formula's {self.text!r} cannot be evaluated: {error}") from error


class ParsedFormula(NamedTuple):
    response: Expression | None
    factors: tuple[FactorKey, ...]
    terms: tuple[tuple[int, ...], ...]  # indices into `factors`
    variables: tuple[str, ...]  # of the right side
    has_intercept: bool


@cache
def _get_functions() -> dict[str, Any]:
    try:
        from formulaic.transforms import TRANSFORMS
    except ImportError as error:
        raise ImportError("A formula needs Formulaic: pip install 'fastlogreg[formula]'") from error
    return TRANSFORMS | {"sqrt": np.sqrt, "log1p": np.log1p}


@lru_cache(maxsize=128)
def parse_formula(formula: str, dot_columns: tuple[str, ...]) -> ParsedFormula:
    """`dot_columns` are the columns that "." stands for."""
    _get_functions()
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        parsed = Formula(formula, _context={"__formulaic_variables_available__": dot_columns})
    except (FormulaicError, SyntaxError) as error:
        cause = _TERMINAL_COLOR.sub("", str(error))
        raise ValueError(f"formula={formula!r} is not valid: {cause}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not formula.strip():
        raise ValueError("formula is empty")
    if not (isinstance(right, SimpleFormula) and isinstance(left, SimpleFormula | None)):
        raise ValueError(f"formula={formula!r} has parts separated by '|', which is not supported")
    response = None
    if left is not None:
        if len(left) != 1 or len(left[0].factors) != 1:
            raise ValueError(
                f"The left side of formula={formula!r} must be one column or expression."
                " For counts of events, pass trials=."
            )
        response = compile_factor(*_get_factor_key(left[0].factors[0]))
    factors: dict[FactorKey, int] = {}
    terms = tuple(
        tuple(factors.setdefault(_get_factor_key(factor), len(factors)) for factor in term.factors)
        for term in right
        if str(term) != "1"
    )
    variables = dict.fromkeys(name for key in factors for name in compile_factor(*key).variables)
    return ParsedFormula(response, (*factors,), terms, (*variables,), len(terms) < len(right))


def _get_factor_key(factor: Any) -> FactorKey:
    if factor.eval_method.value == "literal":
        raise ValueError(f"The formula has the constant {factor.expr}: put arithmetic inside I()")
    return factor.expr, factor.eval_method.value == "lookup"


@lru_cache(maxsize=4096)
def compile_factor(text: str, is_column: bool) -> Expression:
    if is_column:
        return Expression(text, (text,))
    source = re.sub("`([^`]*)`", lambda match: f"Q({match[1]!r})", text)
    node, label, options = ast.parse(source, mode="eval").body, None, {}
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "C" and node.args:
        options = _read_category_options(node, text)
        node = node.args[0]
        label = _get_variable_name(node) or ast.unparse(node)
    if (name := _get_variable_name(node)) is not None:
        return Expression(text, (name,), None, label, **options)
    compiler = _Compiler(text)
    tree = ast.fix_missing_locations(ast.Expression(compiler.visit(node)))
    if not compiler.variables:
        raise ValueError(f"The formula's {text!r} uses no column")
    code, variables = compile(tree, "<formula>", "eval"), tuple(compiler.variables)
    return Expression(text, variables, code, label, **options, is_row_wise=compiler.is_row_wise)


def _get_variable_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) if name not in _RESERVED_NAMES:
            return name
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _read_category_options(call: ast.Call, text: str) -> dict[str, Any]:
    from formulaic.transforms.contrasts import TreatmentContrasts

    arguments: dict = dict(enumerate(call.args[1:])) | {k.arg: k.value for k in call.keywords}
    codes = {key: compile(ast.Expression(v), "<formula>", "eval") for key, v in arguments.items()}
    values = {key: Expression(text, (), code).evaluate([], {}) for key, code in codes.items()}
    contrasts = values.pop(0, values.pop("contrasts", TreatmentContrasts))
    contrasts = contrasts() if callable(contrasts) else contrasts
    levels = values.pop("levels", None)
    if values or type(contrasts) is not TreatmentContrasts:
        raise ValueError(
            f"The formula's {text!r} is not supported: C() takes only levels= and treatment"
            " contrasts, as in C(x, contr.treatment('baseline'))"
        )
    baseline = None if contrasts.base is TreatmentContrasts().base else contrasts.base
    return {"baseline": baseline, "levels": None if levels is None else tuple(levels)}


class _Compiler(ast.NodeTransformer):
    """Reads variables from `_values`, and gives each stateful transform a dict in `_states`."""

    def __init__(self, text: str) -> None:
        self.text, self.is_row_wise, self.state_count = text, True, 0
        self.variables: dict[str, int] = {}

    def visit(self, node: ast.AST) -> Any:
        if (name := _get_variable_name(node)) is not None:
            index = self.variables.setdefault(name, len(self.variables))
            return ast.parse(f"_values[{index}]", mode="eval").body
        self.is_row_wise &= not isinstance(node, ast.Attribute | ast.Subscript | ast.MatMult)
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            return self.generic_visit(node)
        name, functions = node.func.id, _get_functions()
        if name in ("C", "hashed"):
            raise ValueError(f"The formula's {self.text!r} is not supported: it calls {name}()")
        if name not in functions and not hasattr(builtins, name):
            remedy = "Pass offset= to fit" if name == "offset" else "NumPy's are in np"
            raise ValueError(
                f"The formula calls {format_names([name])}: no such function. {remedy}."
            )
        self.is_row_wise &= name in functions and name != "lag"
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if name == "bs" and all(keyword.arg != "extrapolation" for keyword in node.keywords):
            node.keywords.append(ast.keyword("extrapolation", ast.Constant("extend")))  # as in R
        if getattr(functions.get(name), "__is_stateful_transform__", False):
            self.state_count += 1
            state = ast.parse(f"_states.setdefault('{self.state_count}', {{}})", mode="eval")
            node.keywords.append(ast.keyword("_state", state.body))
        return node
