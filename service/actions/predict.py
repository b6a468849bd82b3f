"""Finding the model that a request names, and setting its prediction up."""

import asyncio
from functools import partial

from fitline.options import PredictOptions
from service.actions.services import Services
from service.models.predicting import Prediction
from service.models.predictor import Predictor
from service.reading.request import RowRequest
from service.runtime.errors import UnavailableError
from service.runtime.notices import Notice, notice

# How long a request waits for a silent store when it could use the last known version.
_PATIENCE_SECONDS = 1.0


def store_notices(stale: bool) -> list[Notice]:
    message = "The model store is away, so this is the last version that this server knew of."
    return [notice("store_unavailable", message)] if stale else []


async def find_predictor(services: Services, reference: str) -> tuple[Predictor, bool]:
    """`ModelCache.get`, for the event loop."""
    cache = services.cache
    if predictor := cache.fresh(reference):
        return predictor, False
    known = cache.last_known(reference, unchanged=True)
    if known is None:
        return await services.lookups.submit(partial(cache.get, reference))
    if cache.may_ask():
        try:
            lookup = services.lookups.submit(partial(cache.ask, reference))
            return await asyncio.wait_for(asyncio.shield(lookup), _PATIENCE_SECONDS)
        except (TimeoutError, UnavailableError):
            cache.note_store_away()
    return known, True


def start_prediction(
    request: RowRequest[PredictOptions], predictor: Predictor, stale: bool, services: Services
) -> Prediction:
    """Blocks on the store only if the request wants intervals."""
    options = request.options
    inference = services.cache.inference(predictor) if options.interval else None
    table = request.table(predictor.schema.features)
    return Prediction(predictor, table, options, inference, store_notices(stale))
