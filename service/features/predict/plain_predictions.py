"""Small predictions with no options, answered ahead of the general path."""

import re
from functools import lru_cache

import numpy as np
import orjson

from fitline import media
from fitline.npy import npy_header
from service.features.predict.outputs.formats import OFFERS, prediction_headers
from service.features.predict.plain_prediction import predict_array, predict_document
from service.http.call import Call
from service.http.negotiation import negotiate
from service.http.reply import Reply
from service.runtime.errors import ServiceError
from service.runtime.timing import Stopwatch
from service.tables.formats import json_scan
from service.tables.formats.npy import small_matrix
from service.tables.payload import parse_content_type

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
    if accepted == media.JSON:
        body = orjson.dumps(reply)
    else:
        values = np.array(reply["predictions"], "<f8")
        body = npy_header(values.shape) + values.tobytes()
    return Reply(
        body, accepted, 200, prediction_headers(reply["model"], reply["warnings"], reply["timing"])
    )
