"""Routes that use a model: predict, predict for many models, and evaluate."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from fitline import media, replies
from fitline.options import EvaluateModelsOptions, EvaluateOptions, PredictOptions
from service.features.predict.answering import answer
from service.features.predict.batches import MAX_BATCH_BYTES, answer_batch
from service.features.predict.evaluating import evaluate as evaluate_model
from service.features.predict.outputs.formats import OFFERS, write_reply
from service.features.predict.ranking import rank_models
from service.http.call import Call, CurrentCall
from service.http.documenting import also_returns, reference, takes_json, takes_rows
from service.http.reply import Reply, dumps, timing_header
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload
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
    return await _scored(call, evaluate_model)


@router.post(
    "/evaluate/models",
    response_model=replies.Ranking,
    openapi_extra=takes_rows(
        EvaluateModelsOptions, {"models": ["demo"], "X": _EXAMPLE["X"], "y": [11.5, 20]}
    ),
)
async def evaluate_models(call: CurrentCall) -> Response:
    """Score several models on the rows that all of them can predict, and list the best first."""
    return await _scored(call, rank_models)


async def _scored(
    call: Call, score: Callable[[Payload, Services, Workspace], dict[str, Any]]
) -> Reply:
    work = partial(score, await call.payload(), call.services, call.workspace)
    result = await call.run(call.services.reads, work)
    return Reply(dumps(result), headers=[timing_header(result["timing"])])
