"""A prediction's outputs as the tensors of an Open Inference Protocol reply."""

from typing import Any

import numpy as np

from service.features.predict.outputs.formats import prediction_headers
from service.http.reply import Reply, dumps
from service.model.prediction import Prediction
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace

LENGTH_HEADER = b"inference-header-content-length"
BINARY = "application/octet-stream"


def parameters_of(holder: Any) -> dict[str, Any]:
    parameters = holder.get("parameters")
    return parameters if type(parameters) is dict else {}


def write_tensors(
    request: dict[str, Any], prediction: Prediction, workspace: Workspace, watch: Stopwatch
) -> Reply:
    predictor = prediction.predictor
    pieces: dict[str, list[Any]] = {}
    for output in prediction.outputs(workspace.settings, watch):
        for (_, name), column in output.items():
            workspace.reserve(6 * column.nbytes, "The reply")
            pieces.setdefault(name, []).append(column)
    tensors, binary = [], []
    for name, wants_binary in _wanted_outputs(request, list(pieces)):
        values = pieces[name][0] if len(pieces[name]) == 1 else np.concatenate(pieces[name])
        datatype = "BOOL" if values.dtype == bool else "FP64"
        tensor: dict[str, Any] = {"name": name, "shape": [len(values)], "datatype": datatype}
        if wants_binary:
            binary.append(values.tobytes())
            tensors.append(tensor | {"parameters": {"binary_data_size": values.nbytes}})
        else:
            tensors.append(tensor | {"data": values})
    document = {"model_name": predictor.name, "model_version": str(predictor.version)}
    if type(request_id := request.get("id")) is str:
        document["id"] = request_id
    headers = prediction_headers(predictor.reference, prediction.notices(), watch.report())
    head = dumps(document | {"outputs": tensors})
    if not binary:
        return Reply(head, headers=headers)
    return Reply(
        b"".join([head, *binary]), BINARY, 200, [*headers, (LENGTH_HEADER, b"%d" % len(head))]
    )


def _wanted_outputs(document: dict[str, Any], offered: list[str]) -> list[tuple[str, bool]]:
    binary = parameters_of(document).get("binary_data_output") is True
    asked = document.get("outputs")
    if not asked:
        return [(name, binary) for name in offered]
    wanted = {}
    for entry in asked if type(asked) is list else [None]:
        name = entry.get("name") if type(entry) is dict else None
        if name not in offered:
            raise UnusableError(
                "unknown_output", f"There is no output {quote(name)}, only {listing(offered)}."
            )
        wanted[name] = parameters_of(entry).get("binary_data", binary) is True
    return list(wanted.items())
