"""Routes that use a model: predict, predict for many models, and evaluate."""

from functools import lru_cache, partial
from typing import Any

import orjson
from fastapi import APIRouter, Response

from fitline import media, replies
from fitline.options import EvaluateOptions, PredictOptions
from service.actions.evaluate import evaluate as evaluate_model
from service.actions.plain_prediction import predict_plainly
from service.actions.predict import find_predictor, start_prediction, store_notices
from service.models.predictor import Predictor
from service.reading import json_scan
from service.reading.json_rows import JsonRows
from service.reading.payload import Payload, parse_content_type
from service.reading.request import RowRequest, decode, from_document
from service.runtime.errors import AbandonedError, TooLargeError, UnusableError
from service.runtime.problems import problem_of
from service.runtime.settings import MIB
from service.runtime.timing import Stopwatch
from service.web.call import Call, CurrentCall, negotiate
from service.web.documenting import also_returns, reference, takes_json, takes_rows
from service.web.prediction_formats import OFFERS, json_reply_body, prediction_headers, write_reply
from service.web.reply import Reply, dumps, timing_header

router = APIRouter(tags=["Predict"])

MAX_BATCH_REQUESTS, MAX_BATCH_BYTES = 10_000, 16 * MIB
# Up to these sizes a prediction takes a millisecond or so, less than handing it to a thread.
_INLINE_BYTES = {media.JSON: MIB // 2, media.NPY: MIB}
_INLINE_TERMS = 2000
_EXAMPLE = {"model": "demo", "X": [[10], [20]]}


def is_quick(payload: Payload) -> bool:
    limit = _INLINE_BYTES.get(parse_content_type(payload.content_type)[0], -1)
    return payload.body.size <= limit and payload.content_encoding is None


@router.post(
    "/predict",
    response_model=replies.Predictions,
    responses=also_returns(*OFFERS),
    openapi_extra=takes_rows(PredictOptions, _EXAMPLE),
)
async def predict(call: CurrentCall) -> Response:
    """Predict rows with a stored model. `Accept` chooses JSON, npy, Arrow, Parquet or CSV."""
    payload, services = await call.payload(), call.services
    watch = Stopwatch()
    if not is_quick(payload):

        def whole() -> Reply:
            request = decode(payload, PredictOptions, call.scratch)
            return _answer(call, request, *services.cache.get(request.options.model), watch)

        return await call.run(services.reads, whole)
    request = decode(payload, PredictOptions, call.scratch)
    options = request.options
    predictor, stale = await find_predictor(services, options.model)
    if options.interval or options.explain or predictor.terms.count > _INLINE_TERMS:
        return await call.run(
            services.reads, partial(_answer, call, request, predictor, stale, watch)
        )
    return _answer(call, request, predictor, stale, watch)


@lru_cache(maxsize=64)
def _json_both_ways(content_type: bytes, accept: bytes) -> bool:
    sent = parse_content_type(content_type.decode("latin-1"))[0]
    return sent == negotiate(accept, OFFERS) == media.JSON


async def answer_plainly(call: Call) -> Reply | None:
    """The reply to a small JSON request with no options; None leaves the request to `predict`."""
    header, services = call.headers.get, call.services
    if (
        not _json_both_ways(header(b"content-type", b""), header(b"accept", b""))
        or header(b"content-encoding")
        or call.scope["query_string"]
        or not 0 < int(header(b"content-length", 0)) <= services.plain_bytes
    ):
        return None
    data, watch = await call.peek_body(), Stopwatch()
    try:
        reply = predict_plainly(orjson.loads(data or b""), services.cache, watch)
    except orjson.JSONDecodeError:
        return None
    if reply is None:
        return None
    return Reply(
        orjson.dumps(reply), headers=prediction_headers(reply["model"], [], reply["timing"])
    )


def _answer(
    call: Call,
    request: RowRequest[PredictOptions],
    predictor: Predictor,
    stale: bool,
    watch: Stopwatch,
) -> Reply:
    prediction = start_prediction(request, predictor, call.services)
    return write_reply(prediction, call.accepted(OFFERS), store_notices(stale), call.scratch, watch)


@router.post(
    "/predict/batch",
    response_model=replies.BatchPredictions,
    openapi_extra=takes_json(
        {
            "type": "object",
            "required": ["requests"],
            "properties": {"requests": {"type": "array", "items": reference("PredictRequest")}},
        },
        {"requests": [_EXAMPLE]},
    ),
)
async def predict_batch(call: CurrentCall) -> Response:
    """Answer many predict bodies, for any models. One that fails does not fail the others."""
    payload = await call.payload(content_type=media.JSON, limit=MAX_BATCH_BYTES)
    return await call.run(call.services.reads, partial(_answer_batch, call, payload))


def _answer_batch(call: Call, payload: Payload) -> Reply:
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
    results = [_answer_one(call, each) for piece in document["requests"] for each in piece]
    return Reply(dumps({"results": results}))


def _answer_one(call: Call, document: Any) -> Any:
    call.scratch.check()
    watch = Stopwatch()
    if plain := predict_plainly(document, call.services.cache, watch):
        return plain
    rows = JsonRows(call.scratch)
    try:
        if type(document) is not dict:
            raise UnusableError(
                "not_requests", "Each request must be an object, as /predict takes."
            )
        request = from_document(json_scan.apply_layout(document, rows.layout), rows, PredictOptions)
        predictor, stale = call.services.cache.get(request.options.model)
        prediction = start_prediction(request, predictor, call.services)
        return orjson.Fragment(
            json_reply_body(prediction, store_notices(stale), call.scratch, watch)
        )
    except AbandonedError:
        raise
    except Exception as error:
        return {"error": problem_of(error, call.id)}


@router.post(
    "/evaluate",
    response_model=replies.Evaluation,
    openapi_extra=takes_rows(EvaluateOptions, _EXAMPLE | {"y": [11.5, 20]}),
)
async def evaluate(call: CurrentCall) -> Response:
    """Score a stored model on labelled rows."""
    work = partial(evaluate_model, await call.payload(), call.services, call.scratch)
    result = await call.run(call.services.reads, work)
    return Reply(dumps(result), headers=[timing_header(result["timing"])])
