"""Running a prediction: on the event loop if it is small, and otherwise in a pool."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from fitline import media
from fitline.options import PredictOptions
from service.http.call import OPAQUE, Call
from service.http.reply import Reply
from service.model.prediction import Prediction
from service.model.predictor import Predictor
from service.runtime.notices import Notice, notice
from service.runtime.settings import MIB
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload, parse_content_type
from service.tables.request import RowRequest

Writer: TypeAlias = Callable[[Prediction, Workspace, Stopwatch], Reply]
# A protocol reads a payload, and gives the request and the writer of its reply.
Reader: TypeAlias = Callable[[Payload], tuple[RowRequest[PredictOptions], Writer]]

# Up to these sizes a prediction takes a millisecond or so, less than handing it to a thread.
INLINE_BYTES = {media.JSON: MIB // 2, media.NPY: MIB, OPAQUE: MIB}
_INLINE_TERMS = 2000


async def answer(call: Call, payload: Payload, read: Reader) -> Reply:
    """Read the request, find its model, then write the reply, which is what computes it."""
    services, watch = call.services, Stopwatch()

    def finish(
        request: RowRequest[PredictOptions], write: Writer, predictor: Predictor, stale: bool
    ) -> Reply:
        return write(prepare_prediction(request, predictor, stale, services), call.workspace, watch)

    def read_and_finish() -> Reply:
        request, write = read(payload.unwrapped(call.workspace))
        return finish(request, write, *services.cache.get(request.options.model))

    limit = INLINE_BYTES.get(parse_content_type(payload.content_type)[0], -1)
    if payload.body.size > limit or payload.content_encoding is not None:
        return await call.run(services.reads, read_and_finish)
    request, write = read(payload)
    options = request.options
    predictor, stale = await services.cache.get_soon(options.model, services.lookups)
    work = partial(finish, request, write, predictor, stale)
    slow = options.interval or options.explain or predictor.design.width > _INLINE_TERMS
    return await call.run(services.reads, work) if slow else work()


def store_notices(stale: bool) -> list[Notice]:
    message = "The model store is away, so this is the last version that this server knew of."
    return [notice("store_unavailable", message)] if stale else []


def prepare_prediction(
    request: RowRequest[PredictOptions], predictor: Predictor, stale: bool, services: Services
) -> Prediction:
    """Blocks on the store only if the request wants intervals."""
    options, intervals = request.options, None
    if options.interval:
        predictor, intervals = services.cache.with_intervals(options.model, predictor)
    table = request.table(predictor.schema.inputs)
    return Prediction(predictor, table, options, intervals, store_notices(stale))
