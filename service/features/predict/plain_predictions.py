"""The commonest request: a few clean rows for a cached model, with no options.

Tables, batches and option checks would take longer than the rest of it. Anything else, every
error included, is left to the general path, which reads and multiplies with the same code.
"""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from fitline import media
from fitline.npy import npy_header
from service.design.rows.chunks import all_finite
from service.design.terms.term import Codes
from service.features.predict.outputs.formats import OFFERS, prediction_headers
from service.http.call import Call
from service.http.downloads import as_download
from service.http.negotiation import negotiate
from service.http.reply import Reply
from service.model.predictor import Predictor, inestimable_notices
from service.runtime.errors import ServiceError
from service.runtime.timing import Stopwatch
from service.storage.cache import ModelCache
from service.tables.formats import json_scan
from service.tables.formats.json_rows import FEW_ROWS
from service.tables.formats.npy import small_matrix
from service.tables.payload import parse_content_type
from solvers.linalg.arrays import Floats

_MODEL_QUERY = re.compile(rb"model=((?:[\w.@-]|%40)+)")


@lru_cache(maxsize=64)
def _formats(content_type: bytes, accept: bytes) -> tuple[str, str | None]:
    return parse_content_type(content_type.decode("latin-1"))[0], negotiate(accept, OFFERS)


async def answer_plainly(call: Call) -> Reply | None:
    """None leaves the request, and any error in it, to the general path."""
    header, services, query = call.headers.get, call.services, call.scope["query_string"]
    sent, accepted = _formats(header(b"content-type", b""), header(b"accept", b""))
    small = 0 < int(header(b"content-length", 0)) <= services.plain_bytes
    if not small or header(b"content-encoding") or accepted not in (media.JSON, media.NPY):
        return None
    if sent == media.JSON and not query:
        data, watch = await call.peek_body(), Stopwatch()
        try:
            reply = predict_document(json_scan.loads(data), services.cache, watch)
        except ServiceError:
            return None
    elif sent == media.NPY and (match := _MODEL_QUERY.fullmatch(query)):
        data, watch = await call.peek_body(), Stopwatch()
        model = match[1].replace(b"%40", b"@").decode()
        reply = predict_array(model, small_matrix(data), services.cache, watch)
    else:
        return None
    if reply is None:
        return None
    headers = prediction_headers(reply["model"], reply["warnings"], reply["timing"])
    if accepted == media.JSON:
        return Reply(orjson.dumps(reply), accepted, 200, headers)
    values = np.array(reply["predictions"], "<f8")
    body = npy_header(values.shape) + values.tobytes()
    return Reply(body, accepted, 200, headers + as_download("predictions", accepted))


def predict_document(document: Any, cache: ModelCache, watch: Stopwatch) -> dict[str, Any] | None:
    """The reply, or None if the request is not of that kind."""
    if type(document) is not dict or len(document) != 2 or type(document.get("model")) is not str:
        return None
    predictor, named = cache.fresh(document["model"]), "records" in document
    rows = document.get("records" if named else "X")
    if predictor is None or type(rows) is not list or not 0 < len(rows) <= FEW_ROWS:
        return None
    schema = predictor.schema
    width, keys = len(schema.inputs), schema.columns if named else predictor.places
    for row in rows:
        if not (type(row) is dict if named else type(row) is list and len(row) == width):
            return None
    read = predictor.read_clean(rows, keys)
    return None if read is None else _reply(predictor, *read, watch)


def predict_array(
    reference: str, values: Floats | None, cache: ModelCache, watch: Stopwatch
) -> dict[str, Any] | None:
    """The same for an array, and a model whose features are all plain numbers."""
    predictor = cache.fresh(reference)
    if values is None or predictor is None or predictor.schema.kinds or predictor.places:
        return None
    if values.shape[1] != len(predictor.schema.features):
        return None
    if not all_finite(values := predictor.style.without_missing(values)):
        return None
    return _reply(predictor, values, predictor.design.derived_codes(values), watch)


def _reply(
    predictor: Predictor, values: Floats, codes: Codes, watch: Stopwatch
) -> dict[str, Any] | None:
    """None if a row is at fault. The caller has told NumPy not to warn of that."""
    watch.lap("parse_ms")
    for position, labels in predictor.design.formula.derived_levels.items():
        if len(labels) in codes[position].tolist():
            return None
    fitted = predictor.fitted(values, codes)
    predictions = predictor.in_target_units(fitted).tolist()
    # A value outside a function's domain can give a logarithm of -inf, and so a prediction of 0.
    if not math.isfinite(sum(predictions) + sum(fitted.tolist())):
        return None
    unsure = predictor.inestimable(values, codes)
    watch.lap("compute_ms")
    return {
        "model": predictor.reference,
        "predictions": predictions,
        "warnings": [] if unsure is None else inestimable_notices(int(unsure.sum())),
        "timing": watch.report(),
    }
