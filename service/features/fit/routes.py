"""Routes that train: fit, append, import and the solver comparison."""

from functools import partial
from importlib.resources import files
from typing import Any

import orjson
from fastapi import APIRouter, Response

from fitline import media, replies
from fitline.options import NAME_PATTERN, AppendOptions, CompareOptions, FitOptions
from service.features.fit.appending import append as append_rows
from service.features.fit.comparing import compare as compare_solvers
from service.features.fit.fitting import fit as fit_model
from service.features.fit.importing import MAX_IMPORT_BYTES, import_model
from service.features.fit.saving import Action, Write
from service.http.call import OPAQUE, Call, CurrentCall
from service.http.documenting import (
    ANY_OBJECT,
    IDEMPOTENCY_KEY,
    also_returns,
    takes_json,
    takes_rows,
)
from service.http.parameters import ModelName
from service.http.reply import Reply, dumps, timing_header
from service.runtime.errors import MalformedError
from service.storage.receipts import AlreadyDoneError

router = APIRouter(tags=["Fit"])

# The bodies that "Try it out" starts with.
_ROWS = {"X": [[1], [2], [3], [4], [5]], "y": [2.1, 2.9, 4.2, 4.8, 6.1]}
FIT_EXAMPLE = _ROWS | {"name": "demo"}
_EXPORT = orjson.loads(files(__package__).joinpath("example_export.json").read_bytes())

_MAX_KEY_LENGTH = 255
_PHASES = tuple(replies.Timing.model_fields)


async def write_once(
    call: Call, action: Action, content_type: str | None = None, limit: int = 0
) -> tuple[bytes, dict[str, Any] | None]:
    """The reply and, if it tells of something stored, its fields. A retry gets the first one."""
    call.accepted((media.JSON,))
    key = call.headers.get(b"idempotency-key", b"").strip().strip(b'"')
    if len(key) > _MAX_KEY_LENGTH:
        raise MalformedError(
            "invalid_key", f"Idempotency-Key may have {_MAX_KEY_LENGTH} characters."
        )
    services = call.services
    services.fits.check_room()  # Before the upload, which would be wasted.
    received = await call.payload(content_type=content_type, limit=limit)

    write = Write(services, call.workspace)
    own_key = call.caller + key if key else None  # Callers' keys must not collide.
    once = partial(write.run, action, received, call.path, own_key)
    try:
        return await call.run(services.fits, once), write.description
    except AlreadyDoneError as done:
        return done.reply, orjson.loads(done.reply)


async def _write_version(
    call: Call, action: Action, content_type: str | None = None, limit: int = 0
) -> Reply:
    body, stored = await write_once(call, action, content_type, limit)
    model = stored or orjson.loads(body)
    location = b"location", call.url(f"/models/{model['model']}").encode()
    timing = {phase: ms for phase, ms in model["timing"].items() if phase in _PHASES}
    return Reply(body, status=201 if stored else 200, headers=[location, timing_header(timing)])


# The gateway calls `fit`, `append` and `import_` directly.
@router.post(
    "/fit",
    status_code=201,
    response_model=replies.Model,
    openapi_extra=takes_rows(FitOptions, FIT_EXAMPLE, idempotent=True),
)
async def fit(call: CurrentCall) -> Response:
    """Fit a model and store it. Options go in the JSON body or, for files, the query string."""
    return await _write_version(call, fit_model)


@router.post(
    "/models/{name}/append",
    status_code=201,
    response_model=replies.Model,
    responses={200: {"model": replies.Model, "description": "No row was usable."}},
    openapi_extra=takes_rows(AppendOptions, {"X": [[6]], "y": [7.1]}, idempotent=True),
)
async def append(call: CurrentCall, name: ModelName) -> Response:
    """Store a new version: the exact fit on all the rows so far, without the old rows."""
    return await _write_version(call, partial(append_rows, name))


_IMPORT_NAME: dict[str, Any] = {
    "name": "name",
    "in": "query",
    "description": "The name to store it under, if not its own.",
    "schema": {"type": "string", "pattern": NAME_PATTERN},
}


@router.post(
    "/import",
    status_code=201,
    response_model=replies.Model,
    openapi_extra=takes_json(ANY_OBJECT, _EXPORT, _IMPORT_NAME, IDEMPOTENCY_KEY),
)
async def import_(call: CurrentCall) -> Response:
    """Store a JSON export, or plain `features`, `coefficients` and `intercept`, as a version."""
    # Not typed as JSON, whose size limit is too low for the widest models.
    is_form = call.header(b"content-type").startswith(media.MULTIPART)
    kind = None if is_form else OPAQUE
    return await _write_version(call, import_model, content_type=kind, limit=MAX_IMPORT_BYTES)


@router.post(
    "/compare",
    response_model=replies.Comparison,
    responses=also_returns(media.SVG),
    openapi_extra=takes_rows(CompareOptions, _ROWS),
)
async def compare(call: CurrentCall) -> Response:
    """Run the three solvers on the same rows. `Accept: image/svg+xml` draws their times."""
    payload = await call.payload()

    def work() -> Reply:
        comparison = compare_solvers(payload, call.workspace)
        if call.accepted((media.JSON, media.SVG)) == media.JSON:
            return Reply(dumps(comparison))
        from service.features.pages.charts import time_chart

        return Reply(time_chart(comparison).encode(), media.SVG)

    return await call.run(call.services.fits, work)
