"""Each way of asking for predictions, as traffic for wrk."""

import io
import re

import numpy as np
import orjson

from benchmarks.harness.answers import WrongAnswerError
from benchmarks.harness.formats import dumps
from benchmarks.harness.load import Traffic
from benchmarks.harness.servers import JSON
from fitline import media

_NUMBER_LIST = re.compile(rb"\[[-+.,\deE\s]+\]")


def _listed(reply):
    """Every JSON reply's predictions are its longest list of numbers, whatever its envelope."""
    if not (lists := _NUMBER_LIST.findall(reply)):
        raise WrongAnswerError("no predictions")
    return max(lists, key=len)


def json_traffic(path, document, check):
    return Traffic(
        path, JSON, [dumps(document)], lambda r: check(orjson.loads(_listed(r))), _listed
    )


def _binary_traffic(path, headers, body, rows, check):
    def tail(reply):
        return reply[-8 * rows :]

    return Traffic(path, headers, [body], lambda reply: check(np.frombuffer(tail(reply))), tail)


def rows_json(X, check, path="/predict"):
    return json_traffic(path, {"model": "model", "X": X}, check)


def mosec_json(X, check):
    return rows_json(X, check, "/inference")


def bentoml_json(X, check):
    return json_traffic("/predict", {"X": X}, check)


def v1_json(X, check):
    return json_traffic("/v1/models/model:predict", {"instances": X}, check)


def _tensors(X, columns):
    """Each input's description and values. X is a matrix, or a dict of inputs."""
    if not isinstance(X, dict):
        X = {f"x{j}": column for j, column in enumerate(X.T)} if columns else {"X": X}
    for name, array in X.items():
        datatype = "FP64" if array.dtype == float else "BYTES"
        yield {"name": name, "shape": array.shape, "datatype": datatype}, array.ravel()


def v2_json(X, check, columns=False, model="model"):
    inputs = [tensor | {"data": values.tolist()} for tensor, values in _tensors(X, columns)]
    return json_traffic(f"/v2/models/{model}/infer", {"inputs": inputs}, check)


def _packed(values):
    if values.dtype == float:
        return values.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, values))


def v2_binary(X, check, columns=False, model="model"):
    inputs, data = [], []
    for tensor, values in _tensors(X, columns):
        data.append(_packed(values))
        inputs.append(tensor | {"parameters": {"binary_data_size": len(data[-1])}})
    head = dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    headers, rows = {"Inference-Header-Content-Length": str(len(head))}, inputs[0]["shape"][0]
    body = b"".join([head, *data])
    return _binary_traffic(f"/v2/models/{model}/infer", headers, body, rows, check)


def npy(X, check):
    np.save(body := io.BytesIO(), X)
    headers = {"Content-Type": media.NPY, "Accept": media.NPY}
    return _binary_traffic("/predict?model=model", headers, body.getvalue(), len(X), check)
