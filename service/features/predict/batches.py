"""Many predict bodies in one request. One that fails does not fail the others."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from fitline import media
from fitline.options import PredictOptions
from service.features.predict.answering import prepare_prediction
from service.features.predict.outputs.document import PredictionJson
from service.features.predict.outputs.formats import claimed_outputs
from service.features.predict.plain_predictions import predict_document, predict_together
from service.http.call import Call
from service.http.reply import SENT_BYTES, Reply, dumps
from service.runtime.errors import AbandonedError, TooLargeError, UnusableError
from service.runtime.problems import problem_of
from service.runtime.settings import MIB
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.tables.formats import json_scan
from service.tables.formats.json_rows import JsonRows
from service.tables.payload import Payload
from service.tables.request import from_document

MAX_BATCH_REQUESTS, MAX_BATCH_BYTES = 10_000, 16 * MIB
# Some 500 one-row predictions, or 3 ms.
_INLINE_BYTES = 24 * 1024


async def answer_batch(call: Call, payload: Payload) -> Reply:
    """A small batch stays on the event loop if every request in it is plain."""
    services = call.services
    if payload.body.size > _INLINE_BYTES or payload.content_encoding is not None:
        return await call.run(services.reads, lambda: _answer_all(call, _read(call, payload)))
    requests = _read(call, payload)
    plain = (
        reply or predict_document(each, services.cache, Stopwatch())
        for each, reply in zip(requests, predict_together(requests, services.cache), strict=True)
    )
    if len(results := list(takewhile(bool, plain))) == len(requests):
        return Reply(dumps({"results": results}))
    return await call.run(services.reads, partial(_answer_all, call, requests))


def _read(call: Call, payload: Payload) -> list[Any]:
    body, workspace = payload.unwrapped(call.workspace).body, call.workspace
    if body.size > MAX_BATCH_BYTES:
        raise TooLargeError("body_too_large", "A batch may have 16 MiB. Send it in parts.")
    workspace.reserve(25 * body.size, "Parsing this JSON")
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
    spool, waiting = call.workspace.spool(), bytearray(b'{"results":[')
    ready = predict_together(requests, call.services.cache)
    for index, (document, reply) in enumerate(zip(requests, ready, strict=True)):
        call.workspace.check()
        waiting += b"," if index else b""
        for piece in [dumps(reply)] if reply else _answer_one(call, document):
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
    with closing(Workspace(call.services.resources)) as workspace:
        try:
            pieces = _predict(call, document, workspace, watch)
        except AbandonedError:
            raise
        except Exception as error:
            pieces = iter([dumps({"error": problem_of(error, call.id)})])
        yield from pieces


def _predict(call: Call, document: Any, workspace: Workspace, watch: Stopwatch) -> Iterator[bytes]:
    if type(document) is not dict:
        raise UnusableError("not_requests", "Each request must be an object, as /predict takes.")
    rows = JsonRows(workspace)
    request = from_document(json_scan.apply_layout(document, rows.layout), rows, PredictOptions)
    found = call.services.cache.get(request.options.model)
    prediction = prepare_prediction(request, *found, call.services)
    outputs = claimed_outputs(prediction, media.JSON, workspace, watch)
    return PredictionJson(prediction, outputs, workspace).finish(watch.report())[0]
