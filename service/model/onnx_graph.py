"""A model as an ONNX graph in float64.

ONNX's own LinearRegressor holds float32 coefficients, so the graph uses plain arithmetic.
"""

from typing import Any

import numpy as np

from service.design.columns.arithmetic import Operation, run
from service.design.columns.schema import Derived, Schema
from service.model.predictor import Predictor
from service.runtime.errors import UnusableError, quote

# Old enough for any maintained runtime.
_IR_VERSION, _OPSET, _ML_OPSET = 8, 17, 3


class _Graph:
    def __init__(self, onnx: Any, taken: list[str]) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.features: list[str] = []
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"

    def _name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.constants)}"

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or self._name()
        self.nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def feature(self, position: int) -> str:
        return self.features[position]

    def _constant(self, value: Any) -> str:
        name = self._name()
        self.constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def to_onnx(predictor: Predictor) -> bytes:
    """Inputs: `X` if every feature is a number, else a vector for each feature or key."""
    try:
        import onnx
    except ImportError:
        raise UnusableError(
            "missing_extra", "format=onnx needs Fitline's onnx extra on the server. Install it."
        ) from None
    design, features, helper = predictor.design, predictor.schema.features, onnx.helper
    double, string = onnx.TensorProto.DOUBLE, onnx.TensorProto.STRING
    levels, theta, names = design.levels.labels, predictor.parameters.theta, predictor.schema.inputs
    graph, effects = _Graph(onnx, names), predictor.parameters.effects
    if not (features or effects):
        raise UnusableError("no_onnx", "ONNX needs a model with terms. Export this one as JSON.")
    if levels or effects:
        inputs = [
            helper.make_tensor_value_info(name, string if j in levels else double, ["rows"])
            for j, name in enumerate(features)
        ]
        graph.features = [
            _codes(graph, name, levels[j]) if j in levels else name
            for j, name in enumerate(features)
        ]
    else:
        inputs = [helper.make_tensor_value_info("X", double, ["rows", len(features)])]
        if not design.plain:
            graph.features = [graph("Gather", "X", j, axis=1) for j in range(len(features))]
    if not design.plain:
        graph.features += [""] * len(design.schema.extras)
        graph.features += [_derived(graph, each, design.schema) for each in design.schema.derived]
    parts = [graph("MatMul", "X", theta[1:])] if design.plain else []
    for term, span in () if design.plain else design.spans:
        parts += term.onnx(design.levels, graph, theta[1:][span])
    absorbed = design.schema.columns_for("absorb")
    for name, column in zip(absorbed, effects.columns if effects else (), strict=True):
        if name not in features:
            inputs.append(helper.make_tensor_value_info(name, string, ["rows"]))
        elif features.index(name) not in levels:
            detail = f"ONNX cannot read {quote(name)} both as a number and as a key."
            raise UnusableError("no_onnx", f"{detail} Export the model as JSON.")
        codes = _codes(graph, name, column.labels)
        parts.append(graph("Gather", np.append(column.effects, np.nan), codes))
    total = graph("Add", graph("Sum", *parts), theta[0])
    output = "predictions" + "_" * (bool(levels or effects) and "predictions" in names)
    graph("Exp" if predictor.schema.log_target else "Identity", total, name=output)
    outputs = [helper.make_tensor_value_info(output, double, ["rows"])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, predictor.reference, inputs, outputs, graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[
            helper.make_opsetid("", _OPSET),
            helper.make_opsetid("ai.onnx.ml", _ML_OPSET),
        ],
        producer_name="fitline",
    )
    return bytes(model.SerializeToString())


def _derived(graph: _Graph, derived: Derived, schema: Schema) -> str:
    if derived.part:
        raise UnusableError(
            "no_onnx", f"ONNX cannot express the term {quote(derived.name)}. Export it as JSON."
        )

    def node(operation: Operation, *inputs: Any) -> str:
        if operation.onnx == "Log1p":  # The quotient restores what 1 + x rounds away.
            rounded = graph("Add", *inputs, 1.0)
            lost = graph("Sub", *inputs, graph("Sub", rounded, 1.0))
            return graph("Add", graph("Log", rounded), graph("Div", lost, rounded))
        if operation.onnx == "Max":  # A runtime's Max may drop a NaN.
            return graph("Add", graph("Max", *inputs), graph("Mul", inputs[0], 0.0))
        return graph(operation.onnx, *inputs)

    result: str = run(derived, graph.feature, node)
    if schema.imputes:  # As in `with_derived`, only a gap may be NaN.
        result = graph("Where", graph("IsNaN", result), np.inf, result)
        for source in derived.sources:
            result = graph("Where", graph("IsNaN", graph.feature(source)), np.nan, result)
    return result


def _codes(graph: _Graph, name: str, labels: list[str]) -> str:
    return graph(
        "LabelEncoder",
        name,
        domain="ai.onnx.ml",
        keys_strings=labels,
        values_int64s=list(range(len(labels))),
        default_int64=len(labels),
    )
