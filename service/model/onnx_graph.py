"""A model as an ONNX graph in float64.

ONNX's own LinearRegressor holds float32 coefficients, so the graph uses plain arithmetic.
"""

from typing import Any

import numpy as np

from service.model.predictor import Predictor
from service.runtime.errors import UnusableError

# Old enough for any maintained runtime.
_IR_VERSION, _OPSET, _ML_OPSET = 8, 17, 3


class _Graph:
    def __init__(self, onnx: Any, taken: list[str]) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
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

    def _constant(self, value: Any) -> str:
        name = self._name()
        self.constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def to_onnx(predictor: Predictor) -> bytes:
    """Inputs: `X` if every feature is a number, else one vector for each feature."""
    try:
        import onnx
    except ImportError:
        raise UnusableError(
            "missing_extra", "format=onnx needs Fitline's onnx extra on the server. Install it."
        ) from None
    terms, features, helper = predictor.terms, predictor.schema.features, onnx.helper
    double, string = onnx.TensorProto.DOUBLE, onnx.TensorProto.STRING
    graph = _Graph(onnx, features)
    if terms.levels:
        inputs = [
            helper.make_tensor_value_info(name, string if j in terms.levels else double, ["rows"])
            for j, name in enumerate(features)
        ]
        columns = list(features)
    else:
        inputs = [helper.make_tensor_value_info("X", double, ["rows", len(features)])]
        columns = [
            graph("Gather", "X", j, axis=1) for j in range(0 if terms.plain else len(features))
        ]
    theta = predictor.parameters.theta
    parts = [graph("MatMul", "X", theta[1:])] if terms.plain else _parts(graph, predictor, columns)
    total = graph("Add", graph("Sum", *parts), theta[0])
    output = "predictions" + "_" * (bool(terms.levels) and "predictions" in features)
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


def _parts(graph: _Graph, predictor: Predictor, columns: list[str]) -> list[str]:
    terms, coefficients = predictor.terms, predictor.parameters.theta[1:]
    parts = [graph("Mul", columns[j], coefficients[term]) for j, term in terms.linear]
    for (j, first), centre in zip(terms.powered, terms.centres, strict=True):
        shifted = graph("Sub", columns[j], centre)
        power = shifted if terms.constant else columns[j]
        for k in range(terms.encoding.degree):
            power = graph("Mul", power, shifted) if k else power
            parts.append(graph("Mul", power, coefficients[first + k]))
    for a, b, term in terms.products:
        parts.append(graph("Mul", graph("Mul", columns[a], columns[b]), coefficients[term]))
    codes = {
        j: graph(
            "LabelEncoder",
            columns[j],
            domain="ai.onnx.ml",
            keys_strings=labels,
            values_int64s=list(range(len(labels))),
            default_int64=len(labels),
        )
        for j, labels in terms.levels.items()
    }
    for group, contrast in zip(terms.groups, terms.contrasts, strict=True):
        cell = codes[group.categories[0]]
        for j in group.categories[1:]:
            cell = graph("Add", graph("Mul", cell, len(terms.levels[j]) + 1), codes[j])
        effects = contrast @ coefficients[group.span]
        # A graph cannot warn, so a level that training did not see gives NaN, not a guess.
        shape = [len(terms.levels[j]) + 1 for j in group.categories]
        for axis in range(len(shape)):
            np.moveaxis(effects.reshape(shape), axis, 0)[-1] = np.nan
        effect = graph("Gather", effects, cell)
        by = group.multiplier
        parts.append(effect if by is None else graph("Mul", effect, columns[by]))
    return parts
