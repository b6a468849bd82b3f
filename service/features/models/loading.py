"""Loading a model, with a claim on the memory for what is then made of it."""

import orjson

from service.http.call import Call
from service.model.model import Model
from service.model.predictor import Predictor

# Python's objects for a term's name and figures, in a summary or an ONNX graph.
_TERM_BYTES = 1500
# Of the description's text, which is about as long as the parameters.
_COPIES = 8


def load_for_inference(call: Call, reference: str, purpose: str) -> Model:
    model = call.services.store.model(reference, call.workspace)
    terms = len(model.description["terms"])
    # The spread of the groups takes each one's estimates, and a few copies of one term's.
    spread = 8 * (terms + 4) * model.description.get("groups", 0)
    call.workspace.reserve(model.inference_bytes + _TERM_BYTES * terms + spread, purpose)
    return model


def load_for_onnx(call: Call, reference: str) -> Predictor:
    data = call.services.store.description(reference)
    description = orjson.loads(data)
    size = _COPIES * len(data) + _TERM_BYTES * len(description["terms"])
    call.workspace.reserve(size, "This export")
    return call.services.cache.get(description["model"])[0]
