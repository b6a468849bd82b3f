"""Pages for people, and the forms on them."""

from functools import partial
from typing import Annotated

import numpy as np
import orjson
from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from service.features.fit.routes import write_once
from service.features.models.routes import Group
from service.features.pages.api_docs import with_file_pickers
from service.features.pages.rendering import page, static_text
from service.features.pages.row_form import answer_for, fields_for
from service.features.pages.typical import Typical
from service.features.pages.uploading import column_names, fit_form
from service.http.call import Call, CurrentCall
from service.http.parameters import ModelName, Reference
from service.http.reply import Reply, dumps
from service.http.unknown_input import PAGES_TAG
from service.runtime.errors import UnusableError
from service.runtime.problems import problem_of
from service.storage.browsing import browse_models, browse_versions

router = APIRouter(tags=[PAGES_TAG], default_response_class=HTMLResponse)

PageNumber = Annotated[int, Query(alias="page", ge=1)]
Search = Annotated[str, Query(max_length=200)]
_PAGE_SIZE = 50


def _address(call: Call) -> str:
    """This server, as the caller reached it."""
    scheme = "https" if call.header(b"x-forwarded-proto") == "https" else call.scope["scheme"]
    return f"{scheme}://{call.header(b'host')}{call.url('')}"


@router.get("/")
async def index(call: CurrentCall, q: Search = "", number: PageNumber = 1) -> Response:
    """The list of models, with search, and a form that fits a file."""
    search, store = "".join(filter(str.isprintable, q)).strip(), call.services.store
    listing = await call.look_up(partial(browse_models, store, search, _PAGE_SIZE, number))
    keyed = bool(call.caller)
    return page(call, "index.html", listing=listing, q=search, address=_address(call), keyed=keyed)


@router.post("/", include_in_schema=False)
async def fit_file(call: CurrentCall) -> Response:
    body, _ = await write_once(call, fit_form)
    location = f"models/{orjson.loads(body)['model']}/report"
    # A script would follow a redirect itself, and so have the report drawn twice.
    status = 201 if call.header(b"x-requested-with") else 303
    return Reply(body, status=status, headers=[(b"location", location.encode())])


@router.post("/columns", include_in_schema=False)
async def list_columns(call: CurrentCall) -> Response:
    call.services.fits.check_room()
    work = partial(column_names, await call.payload(), call.workspace)
    return Reply(dumps(await call.run(call.services.fits, work)))


@router.get("/models/{ref}/report")
async def report(call: CurrentCall, ref: Reference, group: Group = None) -> Response:
    """One model: what it predicts, how well, from what, and then the detail."""

    def work() -> Reply:
        from service.features.pages.report import report_values

        return page(call, "report.html", **report_values(call, ref, group or []))

    return await call.run(call.services.reads, work)


@router.get("/models/{ref}/groups", include_in_schema=False)
async def find_groups(call: CurrentCall, ref: Reference, q: Search = "") -> Response:
    def work() -> Reply:
        from service.features.pages.report import search_values

        return page(call, "groups.html", **search_values(call, ref, q))

    return await call.run(call.services.reads, work)


@router.get("/models/{ref}/try", include_in_schema=False)
async def try_row(call: CurrentCall, ref: Reference) -> Response:
    """It needs only what /predict does, so a cached model answers while the store is away."""

    @np.errstate(all="ignore")
    def work() -> Reply:
        predictor, stale = call.services.cache.get(ref)
        fields, typed = fields_for(predictor, Typical.of(predictor)), dict(call.query)
        schema, reference = predictor.schema, predictor.reference
        show = partial(page, call, "try.html", reference=reference, schema=schema, fields=fields)
        if not any(each.key in typed for each in fields):
            return show()
        for each in fields:
            each.value = typed.get(each.key, "")  # A misspelt column must not get a guess.
        try:
            return show(answer=answer_for(call, predictor, stale, fields))
        except UnusableError as error:
            return show(422, problem=problem_of(error, call.id))

    return await call.run(call.services.reads, work)


@router.get("/models/{name}/history", include_in_schema=False)
async def history(call: CurrentCall, name: ModelName, number: PageNumber = 1) -> Response:
    work = partial(browse_versions, call.services.store, name, _PAGE_SIZE, number)
    return page(call, "history.html", name=name, listing=await call.look_up(work))


@router.get("/openapi.json", include_in_schema=False)
async def openapi(call: CurrentCall) -> Response:
    """With an absolute address, which generated clients take as their default."""
    return Reply(dumps(call.scope["app"].openapi() | {"servers": [{"url": _address(call)}]}))


@router.get("/docs/openapi.json", include_in_schema=False)
async def openapi_for_docs(call: CurrentCall) -> Response:
    """With a relative address, so that "Try it out" works behind a proxy with any prefix."""
    document = with_file_pickers(call.scope["app"].openapi())
    return Reply(dumps(document | {"servers": [{"url": ".."}]}))


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return HTMLResponse(static_text("docs.html"))
