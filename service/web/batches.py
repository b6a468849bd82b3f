"""Many predict bodies in one request. One that fails does not fail the others."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from fitline import media
from fitline.options import PredictOptions
from service.actions.plain_prediction import predict_document
from service.actions.predict import prepare_prediction
from service.reading import json_scan
from service.reading.json_rows import JsonRows
from service.reading.payload import Payload
from service.reading.request import from_document
from service.runtime.errors import AbandonedError, TooLargeError, UnusableError
from service.runtime.problems import problem_of
from service.runtime.scratch import Scratch
from service.runtime.settings import MIB
from service.runtime.timing import Stopwatch
from service.web.call import Call
from service.web.outputs.claiming import claimed_outputs
from service.web.outputs.document import PredictionJson
from service.web.reply import SENT_BYTES, Reply, dumps

MAX_BATCH_REQUESTS, MAX_BATCH_BYTES = 10_000, 16 * MIB
# Some 500 one-row predictions, or 3 ms.
_INLINE_BYTES = 24 * 1024


async def answer_batch(call: Call, payload: Payload) -> Reply:
    """A small batch stays on the event loop if every request in it is plain."""
    services = call.services
    if payload.body.size > _INLINE_BYTES or payload.content_encoding is not None:
        return await call.run(services.reads, lambda: _answer_all(call, _read(call, payload)))
    requests = _read(call, payload)
    plain = (predict_document(each, services.cache, Stopwatch()) for each in requests)
    if len(results := list(takewhile(bool, plain))) == len(requests):
        return Reply(dumps({"results": results}))
    return await call.run(services.reads, partial(_answer_all, call, requests))


def _read(call: Call, payload: Payload) -> list[Any]:
    body, scratch = payload.unwrapped(call.scratch).body, call.scratch
    if body.size > MAX_BATCH_BYTES:
        raise TooLargeError("body_too_large", "A batch may have 16 MiB. Send it in parts.")
    scratch.reserve(25 * body.size, "Parsing this JSON")
    document = json_scan.parse(body, {"requests": list})
    if document.keys() != {"requests"} or not isinstance(document["requests"], json_scan.Pieces):
        raise UnusableError("not_requests", 'The body must be {"requests": [predict bodies]}.')
    if sum(map(len, document["requests"])) > MAX_BATCH_REQUESTS:
        raise TooLargeError(
            "too_many_requests", f"A batch may have {MAX_BATCH_REQUESTS:,} requests. Split it."
        )
    return list(chain.from_iterable(document["requests"]))


@np.errstate(all="ignore")
def _answer_all(call: Call, requests: list[Any]) -> Reply:
    """Through a spool, since a few bytes of request can ask for megabytes of reply."""
    spool, waiting = call.scratch.spool(), bytearray(b'{"results":[')
    for index, document in enumerate(requests):
        call.scratch.check()
        waiting += b"," if index else b""
        for piece in _answer_one(call, document):
            waiting += piece
            if len(waiting) >= SENT_BYTES:
                spool.write(waiting)
                waiting.clear()
    spool.write(waiting + b"]}")
    return Reply.of_pieces(spool.pieces(SENT_BYTES), spool.size, media.JSON, [])


def _answer_one(call: Call, document: Any) -> Iterator[bytes]:
    watch = Stopwatch()
    if plain := predict_document(document, call.services.cache, watch):
        yield dumps(plain)
        return
    with closing(Scratch(call.services.resources)) as scratch:
        try:
            pieces = _predict(call, document, scratch, watch)
        except AbandonedError:
            raise
        except Exception as error:
            pieces = iter([dumps({"error": problem_of(error, call.id)})])
        yield from pieces


def _predict(call: Call, document: Any, scratch: Scratch, watch: Stopwatch) -> Iterator[bytes]:
    if type(document) is not dict:
        raise UnusableError("not_requests", "Each request must be an object, as /predict takes.")
    rows = JsonRows(scratch)
    request = from_document(json_scan.apply_layout(document, rows.layout), rows, PredictOptions)
    found = call.services.cache.get(request.options.model)
    prediction = prepare_prediction(request, *found, call.services)
    outputs = claimed_outputs(prediction, media.JSON, scratch, watch)
    return PredictionJson(prediction, outputs, scratch).finish(watch.report())[0]
