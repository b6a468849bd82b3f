"""Routes for fits that run in the background."""

from functools import partial
from typing import Annotated

import orjson
from fastapi import APIRouter, Path, Response

from fitline import replies
from fitline.options import FitOptions
from service.features.fit.routes import FIT_EXAMPLE, write_once
from service.features.jobs.runner import submit
from service.http.call import CurrentCall
from service.http.documenting import takes_rows
from service.http.reply import Reply, dumps

router = APIRouter(tags=["Fit"], prefix="/jobs")

JobId = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]


@router.post(
    "",
    status_code=202,
    response_model=replies.Job,
    openapi_extra=takes_rows(FitOptions, FIT_EXAMPLE, idempotent=True),
)
async def submit_job(call: CurrentCall) -> Response:
    """Fit in the background. The job survives a restart from the moment of its 202."""
    body, _ = await write_once(call, submit)
    location = call.url(f"/jobs/{orjson.loads(body)['id']}")
    return Reply(body, status=202, headers=[(b"location", location.encode())])


@router.get("/{id}", response_model=replies.Job)
async def read_job(call: CurrentCall, id: JobId) -> Response:
    return Reply(dumps(await call.look_up(partial(call.services.jobs.describe, id))))


@router.delete("/{id}", response_model=replies.Job)
async def cancel_job(call: CurrentCall, id: JobId) -> Response:
    """Cancel a job. One that has already ended is left as it is; `status` tells which."""
    await call.look_up(partial(call.services.jobs.cancel, id))
    return await read_job(call, id)
