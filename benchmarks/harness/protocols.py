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

_INFER = "/v2/models/model/infer"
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


def _tensor(X):
    return {"name": "X", "shape": X.shape, "datatype": "FP64"}


def v2_json(X, check):
    return json_traffic(_INFER, {"inputs": [_tensor(X) | {"data": X.ravel()}]}, check)


def v2_binary(X, check):
    tensor = _tensor(X) | {"parameters": {"binary_data_size": X.nbytes}}
    head = dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return _binary_traffic(_INFER, headers, head + X.tobytes(), len(X), check)


def npy(X, check):
    np.save(body := io.BytesIO(), X)
    headers = {"Content-Type": media.NPY, "Accept": media.NPY}
    return _binary_traffic("/predict?model=model", headers, body.getvalue(), len(X), check)
