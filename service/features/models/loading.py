"""Claiming the memory for a whole model before it is read from the store."""

from typing import Any

import orjson

from service.http.call import Call
from service.model.model import Model

# A float64 in base64.
_NUMBER_BYTES = 11
# The store's buffer, its pieces, those joined, and what is made of them.
_COPIES = 4
# Python's objects for a term's name and figures, in a summary or an ONNX graph.
_TERM_BYTES = 1500


def claim_model(call: Call, reference: str, purpose: str, *, whole: bool = True) -> str:
    """Gives `name@version`, since the name could come to mean a larger model meanwhile."""
    data = call.services.store.description(reference)
    description = orjson.loads(data)
    stored = 2 * len(data) + (_statistics_bytes(description) if whole else 0)
    call.workspace.reserve(_COPIES * stored + _TERM_BYTES * len(description["terms"]), purpose)
    return str(description["model"])


def load_for_inference(call: Call, reference: str, purpose: str) -> Model:
    model = call.services.store.model(claim_model(call, reference, purpose))
    call.workspace.reserve(model.inference_bytes, purpose)
    return model


def _statistics_bytes(description: dict[str, Any]) -> int:
    if description["rank"] is None:
        return 0
    options, width = description["options"], len(description["terms"]) + 1
    height: int = min(description["rows"], width)
    factors = 1 + ("half_life" in options) + bool(options.get("robust_errors"))
    return _NUMBER_BYTES * factors * (height * width - height * (height - 1) // 2)
