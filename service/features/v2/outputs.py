"""A prediction's outputs as the tensors of an Open Inference Protocol reply."""

from typing import Any

import numpy as np

from fitline import media
from service.features.predict.outputs.formats import prediction_headers
from service.features.v2.members import LENGTH_HEADER, parameters_of
from service.http.reply import Reply, dumps
from service.model.prediction import Prediction
from service.model.predictor import Predictor
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.notices import Notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace

BINARY = "application/octet-stream"


def write_tensors(
    request: dict[str, Any], prediction: Prediction, workspace: Workspace, watch: Stopwatch
) -> Reply:
    pieces: dict[str, list[Any]] = {}
    for output in prediction.outputs(workspace, watch):
        for (_, name), column in output.items():
            workspace.reserve(6 * column.nbytes, "The reply")
            pieces.setdefault(name, []).append(column)
    outputs = [
        (name, pieces[name][0] if len(pieces[name]) == 1 else np.concatenate(pieces[name]), binary)
        for name, binary in wanted_outputs(request, list(pieces))
    ]
    return tensor_reply(request, prediction.predictor, outputs, prediction.notices(), watch)


def tensor_reply(
    request: dict[str, Any],
    predictor: Predictor,
    outputs: list[tuple[str, Any, bool]],
    notices: list[Notice],
    watch: Stopwatch,
) -> Reply:
    """Each output is a name, its values, and whether they go as binary."""
    tensors, binary = [], []
    for name, values, wants_binary in outputs:
        datatype = "BOOL" if values.itemsize == 1 else "FP64"
        tensor: dict[str, Any] = {"name": name, "shape": [len(values)], "datatype": datatype}
        if wants_binary:
            binary.append(values.tobytes())
            tensor["parameters"] = {"binary_data_size": values.nbytes}
        else:
            tensor["data"] = values
        tensors.append(tensor)
    document: dict[str, Any] = {
        "model_name": predictor.name,
        "model_version": str(predictor.version),
    }
    if type(request_id := request.get("id")) is str:
        document["id"] = request_id
    headers = prediction_headers(predictor.reference, notices, watch.report())
    document["outputs"] = tensors
    head = dumps(document)
    if not binary:
        return Reply(head, media.JSON, 200, headers)
    return Reply(
        b"".join([head, *binary]), BINARY, 200, [*headers, (LENGTH_HEADER, b"%d" % len(head))]
    )


def wanted_outputs(document: dict[str, Any], offered: list[str]) -> list[tuple[str, bool]]:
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
