"""Routes that train: fit, append, import, jobs and the solver comparison."""

from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Response

from fitline import media, replies
from fitline.options import NAME_PATTERN, AppendOptions, CompareOptions, FitOptions
from service.features.fit.appending import append as append_rows
from service.features.fit.comparing import compare as compare_solvers
from service.features.fit.examples import EXPORT, ROWS
from service.features.fit.fitting import fit as fit_model
from service.features.fit.importing import MAX_IMPORT_BYTES, import_model
from service.features.fit.saving import Action, Write
from service.features.jobs import runner as jobs
from service.http.call import Call, CurrentCall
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

router = APIRouter(tags=["Fit"])

JobId = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]

_MAX_KEY_LENGTH = 255


async def _write(
    call: Call, action: Action, content_type: str | None = None, limit: int = 0
) -> tuple[bytes, bool]:
    """The action's reply, and whether it stored anything."""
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
    return await call.run(services.fits, once), write.stored


async def _write_version(
    call: Call, action: Action, content_type: str | None = None, limit: int = 0
) -> Reply:
    body, stored = await _write(call, action, content_type, limit)
    model = orjson.loads(body)
    headers = [(b"location", call.url(f"/models/{model['model']}").encode())]
    timing = {
        phase: ms for phase, ms in model["timing"].items() if phase in replies.Timing.model_fields
    }
    return Reply(body, status=201 if stored else 200, headers=[*headers, timing_header(timing)])


@router.post(
    "/fit",
    status_code=201,
    response_model=replies.Model,
    openapi_extra=takes_rows(FitOptions, ROWS | {"name": "demo"}, idempotent=True),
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
    openapi_extra=takes_json(ANY_OBJECT, EXPORT, _IMPORT_NAME, IDEMPOTENCY_KEY),
)
async def import_(call: CurrentCall) -> Response:
    """Store a JSON export as the next version of its name."""
    # Not typed as JSON, whose size limit is too low for the widest models. Stored receipts
    # hash this type, so it must stay as it is.
    is_form = call.header(b"content-type").startswith(media.MULTIPART)
    kind = None if is_form else media.NPY
    return await _write_version(call, import_model, content_type=kind, limit=MAX_IMPORT_BYTES)


@router.post(
    "/compare",
    response_model=replies.Comparison,
    responses=also_returns(media.SVG),
    openapi_extra=takes_rows(CompareOptions, ROWS),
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


@router.post(
    "/jobs",
    status_code=202,
    response_model=replies.Job,
    openapi_extra=takes_rows(FitOptions, ROWS | {"name": "demo"}, idempotent=True),
)
async def submit_job(call: CurrentCall) -> Response:
    """Fit in the background. The job survives a restart from the moment of its 202."""
    body, _ = await _write(call, jobs.submit)
    location = call.url(f"/jobs/{orjson.loads(body)['id']}")
    return Reply(body, status=202, headers=[(b"location", location.encode())])


@router.get("/jobs/{id}", response_model=replies.Job)
async def read_job(call: CurrentCall, id: JobId) -> Response:
    return Reply(dumps(await call.look_up(partial(call.services.jobs.describe, id))))


@router.delete("/jobs/{id}", response_model=replies.Job)
async def cancel_job(call: CurrentCall, id: JobId) -> Response:
    """Cancel a job. One that has already ended is left as it is; `status` tells which."""
    await call.look_up(partial(call.services.jobs.cancel, id))
    return await read_job(call, id)
