"""A model as an ONNX graph in float64. Every intermediate value has the shape (rows, k)."""

from functools import reduce
from typing import Any

import numpy as np

try:
    from onnx import ModelProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs onnx: pip install 'fastlogreg[onnx]'") from error

from .description import (
    Category,
    Curve,
    Effect,
    ModelDescription,
    classify_levels,
    compute_ordinal_factors,
    describe_model,
)
from .expressions import Node, UnsupportedError, name_export

OPSETS = {"": 21, "ai.onnx.ml": 4}
IR_VERSION = 10
MISSING_TEXTS = ("None", "nan", "<NA>")  # as str() writes a missing value; ONNX has none for text
_OPERATIONS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "power": "Pow"}
_COMPARISONS = {
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "=": "Equal",
}


def to_onnx(model: Any) -> ModelProto:
    with name_export("to_onnx"):
        return _GraphBuilder(describe_model(model)).build_model(type(model).__name__)


def _get_tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class _GraphBuilder:
    def __init__(self, description: ModelDescription) -> None:
        self.description = description
        self.nodes: list = []
        self.constants: list = []
        self.inputs: dict[str, Any] = {}  # the dtype of each
        self.results: dict[Any, str] = {}
        names = [*description.names, *(category.name for category in description.list_categories())]
        self.names, self.prefix = {str(name) for name in names}, "_"
        if "" in self.names:
            raise UnsupportedError("a column whose name is empty")
        while any(name.startswith(self.prefix) for name in self.names):
            self.prefix += "_"

    def add(self, operation: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input is the name of a value, or else a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = output or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def add_constant(self, value: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def read_input(self, name: Any, dtype: Any) -> str:
        """The first use of a column sets its type."""
        if self.inputs.setdefault(str(name), dtype) is dtype:
            return str(name)
        return self.add("Cast", str(name), to=_get_tensor_type(dtype))

    def multiply(self, matrix: str, weights: np.ndarray) -> str:
        return self.add("MatMul" if len(weights) > 1 else "Mul", matrix, weights)

    def translate_node(self, node: Node) -> str:
        if node not in self.results:
            name, *arguments = node
            if name == "constant":
                result = self.add_constant(arguments[0])
            elif name == "number":
                result = self.add("Gather", self.numbers, [arguments[0]], axis=1)
            elif name == "where":
                operands = map(self.translate_node, arguments[1:])
                result = self.add("Where", self.compare(arguments[0]), *operands)
            elif name in _COMPARISONS:
                result = self.add("Cast", self.compare(node), to=_get_tensor_type(float))
            else:
                operands = map(self.translate_node, arguments)
                result = self.add(_OPERATIONS.get(name, name.title()), *operands)
            self.results[node] = result
        return self.results[node]

    def compare(self, node: Node) -> str:
        return self.add(_COMPARISONS[node[0]], *map(self.translate_node, node[1:]))

    def translate_curve(self, curve: Curve) -> str:
        distances = self.add(
            "Sub", self.translate_node(("number", curve.number_index)), curve.knots[:-1]
        )
        fractions = self.add("Clip", self.add("Div", distances, np.diff(curve.knots)), 0.0, 1.0)
        return self.multiply(fractions, np.diff(curve.values, axis=0))

    def encode_levels(self, category: Category) -> str:
        """Each row's index on the category's axis."""
        keys, count = list(category.levels), len(category.levels)
        dtype: type = object if classify_levels(category) is str else float
        if dtype is object:
            keys += [text for text in MISSING_TEXTS if text not in category.levels]
        elif max(map(abs, keys)) > 2**53:  # a double would merge such integers
            if not all(isinstance(key, int) and abs(key) < 2**63 for key in keys):
                raise UnsupportedError(f"the levels of {category.name!r}, which exceed int64")
            dtype = np.int64
        column = self.read_input(category.name, dtype)
        codes = self.add(
            "LabelEncoder", column, domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(np.array(keys, dtype)),
            values_tensor=numpy_helper.from_array(np.minimum(np.arange(len(keys)), count)),
            default_tensor=numpy_helper.from_array(np.array([count + 1])),
        )  # fmt: skip
        return (
            self.add("Where", self.add("IsNaN", column), count, codes) if dtype is float else codes
        )

    def translate_effect(self, effect: Effect) -> str:
        table = effect.table.reshape(-1, effect.table.shape[-1])
        factors = [self.translate_node(node) for node in effect.numbers]
        if not effect.categories:
            return reduce(lambda a, b: self.add("Mul", a, b), factors, self.add_constant(table))
        index, *others = map(self.encode_levels, effect.categories)
        for codes, size in zip(others, effect.table.shape[1:], strict=False):
            index = self.add("Add", self.add("Mul", index, size), codes)
        entries = self.add("GatherND", table, index)
        return reduce(lambda a, b: self.add("Mul", a, b), factors, entries)

    def build_scores(self) -> str:
        description, parts = self.description, []
        if description.names:
            numbers = "X"
            if not description.is_array:
                columns = [self.read_input(name, float) for name in description.names]
                numbers = self.add("Concat", *columns, axis=1)
            if not np.isnan(description.fill_values).all():
                is_missing = self.add("IsNaN", numbers)
                indicators = self.add("Cast", is_missing, to=_get_tensor_type(float))
                parts.append(self.multiply(indicators, description.missing_effects))
                numbers = self.add("Where", is_missing, description.fill_values, numbers)
            self.numbers = numbers
            parts.append(self.multiply(numbers, description.slopes))  # any NaN reaches the scores
        parts += [self.translate_curve(curve) for curve in description.curves]
        parts += [self.translate_effect(effect) for effect in description.effects]
        if not parts:
            raise UnsupportedError("a model with no columns")
        return reduce(
            lambda a, b: self.add("Add", a, b), parts, self.add_constant(description.intercept)
        )

    def apply_sigmoid(self, scores: str) -> str:
        # ONNX Runtime's own Sigmoid loses the relative precision of small probabilities.
        return self.add("Div", 1.0, self.add("Add", self.add("Exp", self.add("Neg", scores)), 1.0))

    def build_probabilities(self, scores: str) -> str:
        description = self.description
        if description.cutpoints is not None:
            lower, upper, factors = compute_ordinal_factors(description.cutpoints)
            above = self.apply_sigmoid(self.add("Sub", scores, lower))
            below = self.apply_sigmoid(self.add("Sub", upper, scores))
            return self.add("Mul", self.add("Mul", above, below), factors)
        if description.link == "softmax":
            terms = self.add("Exp", self.add("Sub", scores, self.add("ReduceMax", scores, [1])))
            return self.add("Div", terms, self.add("ReduceSum", terms, [1]))
        if description.link == "logistic":
            scores = self.add("Mul", scores, [-1.0, 1.0])
        return self.apply_sigmoid(scores)

    def build_labels(self, probabilities: str, classes: np.ndarray) -> str:
        link, threshold = self.description.link, self.description.threshold
        if link in ("softmax", "ordinal"):
            indices = self.add("ArgMax", probabilities, axis=1, keepdims=0)
        else:
            events = (
                self.add("Gather", probabilities, 1, axis=1)
                if link == "logistic"
                else probabilities
            )
            is_event = self.add("GreaterOrEqual", events, threshold)
            indices = self.add("Cast", is_event, to=_get_tensor_type(np.int64))
        return indices if link == "multilabel" else self.add("Gather", classes, indices)

    def build_model(self, name: str) -> ModelProto:
        description, classes = self.description, self.description.classes
        if classes.dtype.kind not in "biuf":
            classes = np.array([str(label) for label in classes], object)
        probabilities = self.build_probabilities(self.build_scores())
        label_shape: list = ["rows", len(classes)][: 1 + (description.link == "multilabel")]
        outputs = []
        probability_shape: list[Any] = ["rows", len(classes)]
        for output, value, dtype, shape in (
            ("label", self.build_labels(probabilities, classes), classes.dtype, label_shape),
            ("probabilities", probabilities, float, probability_shape),
        ):
            while output in self.names:
                output += "_"
            self.add("Identity", value, output=output)
            outputs.append(helper.make_tensor_value_info(output, _get_tensor_type(dtype), shape))
        widths = {"X": len(description.names)} if description.is_array else {}
        inputs = [
            helper.make_tensor_value_info(
                key, _get_tensor_type(dtype), ["rows", widths.get(key, 1)]
            )
            for key, dtype in (dict.fromkeys(widths, float) | self.inputs).items()
        ]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fastlogreg"
        )
