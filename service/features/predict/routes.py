"""Routes that use a model: predict, predict for many models, and evaluate."""

from functools import partial

from fastapi import APIRouter, Response

from fitline import media, replies
from fitline.options import EvaluateOptions, PredictOptions
from service.features.predict.answering import answer
from service.features.predict.batches import MAX_BATCH_BYTES, answer_batch
from service.features.predict.evaluating import evaluate as evaluate_model
from service.features.predict.outputs.formats import OFFERS, write_reply
from service.http.call import CurrentCall
from service.http.documenting import also_returns, reference, takes_json, takes_rows
from service.http.reply import Reply, dumps, timing_header
from service.tables.request import decode

router = APIRouter(tags=["Predict"])

_EXAMPLE = {"model": "demo", "X": [[10], [20]]}


# The gateway calls this directly, once `answer_plainly` has declined the request.
@router.post(
    "/predict",
    response_model=replies.Predictions,
    responses=also_returns(*OFFERS),
    openapi_extra=takes_rows(PredictOptions, _EXAMPLE),
)
async def predict(call: CurrentCall) -> Response:
    """Predict rows with a stored model. `Accept` chooses JSON, npy, Arrow, Parquet or CSV."""
    write = partial(write_reply, call.accepted(OFFERS))
    return await answer(
        call,
        await call.payload(),
        lambda payload: (decode(payload, PredictOptions, call.workspace), write),
    )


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
    return await answer_batch(call, payload)


@router.post(
    "/evaluate",
    response_model=replies.Evaluation,
    openapi_extra=takes_rows(EvaluateOptions, _EXAMPLE | {"y": [11.5, 20]}),
)
async def evaluate(call: CurrentCall) -> Response:
    """Score a stored model on labelled rows."""
    work = partial(evaluate_model, await call.payload(), call.services, call.workspace)
    result = await call.run(call.services.reads, work)
    return Reply(dumps(result), headers=[timing_header(result["timing"])])
