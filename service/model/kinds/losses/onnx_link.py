"""The end of a loss's ONNX graph: from the linear predictor to a probability or a count."""

import numpy as np

from service.model.onnx_graph import to_onnx
from service.model.predictor import Predictor


def linked_onnx(predictor: Predictor) -> bytes:
    """An exposure is one more input vector, under its column's name."""
    linear, schema, loss = to_onnx(predictor), predictor.schema, predictor.parameters.spec.loss
    if loss == "huber":
        return linear
    import onnx

    model, helper = onnx.load_from_string(linear), onnx.helper
    graph, last = model.graph, model.graph.node.pop()
    [value], [output] = last.input, last.output
    inputs = [each.name for each in graph.input]
    if loss == "logistic":
        # In plain arithmetic, since runtimes approximate Sigmoid.
        one = f"{value}.one"
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(1.0), one))
        steps: list[tuple[str, ...]] = [("Neg",), ("Exp",), ("Add", one), ("Reciprocal",)]
        model.doc_string = f"The probability that {schema.target} is {schema.outcomes[1]}."
    else:
        steps = [("Exp",)]
        model.doc_string = f"The expected count of {schema.target}."
    for position in schema.positions("exposure_column"):
        name = schema.columns[position]
        if (
            name not in inputs
            or len(graph.input[inputs.index(name)].type.tensor_type.shape.dim) > 1
        ):
            name += "_" * (name in (*inputs, output))
            graph.input.append(
                helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows"])
            )
        steps.append(("Mul", name))
    for count, (operator, *others) in enumerate(steps, 1):
        result = output if count == len(steps) else f"{value}.{count}"
        graph.node.append(helper.make_node(operator, [value, *others], [result]))
        value = result
    return bytes(model.SerializeToString())
