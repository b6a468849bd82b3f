"""What the JSON of an Open Inference Protocol request may hold, and where it ends."""

from typing import Any

from service.runtime.errors import MalformedError
from service.tables.options import unknown_option

LENGTH_HEADER = b"inference-header-content-length"
_OPTIONS = ("interval", "level", "invalid_rows", "unseen_levels", "check_range")
# KServe's client repeats the model's name in the body.
_MEMBERS = {"id", "inputs", "outputs", "parameters", "model_name"}
_INPUT_MEMBERS = {"name", "shape", "datatype", "data", "parameters"}


def json_length(header: bytes | None, body_bytes: int) -> int:
    if header is None:
        return body_bytes
    if not (header.isdigit() and len(header) < 19 and int(header) <= body_bytes):
        raise MalformedError(
            "malformed_tensor", "Inference-Header-Content-Length must be the JSON's length."
        )
    return int(header)


def parameters_of(holder: Any) -> dict[str, Any]:
    parameters = holder.get("parameters")
    return parameters if type(parameters) is dict else {}


def given_options(document: dict[str, Any]) -> dict[str, Any]:
    """Clients add parameters of their own, so unknown ones are ignored. Unknown members are not."""
    outputs = document.get("outputs")
    holders = [([document], _MEMBERS), (document["inputs"], _INPUT_MEMBERS)]
    holders.append((outputs if type(outputs) is list else [], {"name", "parameters"}))
    for entries, known in holders:
        for entry in entries:
            if type(entry) is dict and not entry.keys() <= known:
                name = min(entry.keys() - known)
                hint = "Put it in the request's parameters." if name in _OPTIONS else None
                raise unknown_option(name, sorted(known), hint)
    parameters = parameters_of(document)
    return {name: parameters[name] for name in _OPTIONS if name in parameters}
