"""Routes for stored models: read, list, summarise, export, delete and alias."""

from functools import partial
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Query, Response

from fitline import media, replies
from fitline.options import AliasTarget, HypothesisOptions, Options, SummaryOptions
from service.features.models.coefficients import (
    MAX_PAGE_ROWS,
    OFFERS,
    PAGE_ROWS,
    coefficients_reply,
)
from service.features.models.loading import load_for_inference, load_for_onnx
from service.features.models.repeats import PREFIX, read_once
from service.http.call import Call, CurrentCall
from service.http.documenting import ANY_OBJECT, also_returns, takes_json, takes_options
from service.http.downloads import ONNX, as_download
from service.http.parameters import AliasName, Limit, ModelName, NamePart, Reference
from service.http.reply import Reply, dumps
from service.model.exchange import export_document
from service.model.kinds import kind_named
from service.runtime.errors import ForbiddenError
from service.runtime.settings import MIB
from service.tables.formats import json_scan
from service.tables.options import read_options

router = APIRouter(tags=["Models"], prefix=PREFIX)

Group = Annotated[list[str] | None, Query(description="One group: a value for each key column.")]
_EXPORTS = also_returns(ONNX)
_EXPORTS[200]["content"][media.JSON] = {"schema": ANY_OBJECT}
_VERSION = {"name": "version", "in": "query", "schema": {"type": "integer", "minimum": 1}}
# Of a matrix with a line for each hypothesis and a column for each term.
_TEST_COPIES = 6

Sent = TypeVar("Sent", bound=Options)


async def _options_in(call: Call, kind: type[Sent]) -> Sent:
    """From the query string and any JSON body."""
    payload = await call.payload(content_type=media.JSON, limit=MIB)
    document = json_scan.parse(payload.body, {}) if payload.body.size else {}
    return read_options(kind, document, payload.pairs)


@router.get("", response_model=replies.ModelList)
async def list_models(
    call: CurrentCall, limit: Limit = 100, cursor: NamePart = "", prefix: NamePart = ""
) -> Response:
    """The newest version of each name, in name order."""
    page = await call.look_up(partial(call.services.store.list_models, limit, cursor, prefix))
    return Reply(dumps(page))


@router.get("/{ref}", response_model=replies.Model)
async def read_model(call: CurrentCall, ref: Reference) -> Response:
    """The fit reply again."""

    def work() -> Reply:
        description = call.services.store.description(ref)
        call.workspace.reserve(len(description), "The reply")
        return Reply(description)

    return await read_once(call, call.services.lookups, work)


@router.get("/{name}/versions", response_model=replies.VersionList)
async def list_versions(
    call: CurrentCall,
    name: ModelName,
    limit: Limit = 100,
    cursor: Annotated[str, Query(pattern="^[0-9]{0,9}$")] = "",
) -> Response:
    """A name's versions, oldest first, and its aliases."""
    work = partial(call.services.store.list_versions, name, limit, int(cursor or 0))
    return Reply(dumps(await call.look_up(work)))


@router.get("/{ref}/summary", response_model=replies.Summary, responses=also_returns(media.TEXT))
async def read_summary(
    call: CurrentCall,
    ref: Reference,
    level: Annotated[float, Query(gt=0, lt=1)] = 0.95,
    covariance: bool = False,
    group: Group = None,
) -> Response:
    """Standard errors, tests and intervals. `Accept: text/plain` gives a table."""

    def work() -> Reply:
        model = load_for_inference(call, ref, "This summary")
        options = SummaryOptions(level=level, covariance=covariance, group=group)
        summary = kind_named(model.spec.kind).summary(model, options)
        formula = model.spec.formula
        summary |= {"fit_intercept": formula.intercept, "log_target": formula.reading.log_target}
        if call.accepted((media.JSON, media.TEXT)) == media.JSON:
            return Reply(dumps(summary))
        text = replies.Summary.model_validate(summary).view().text()
        return Reply(text.encode(), f"{media.TEXT}; charset=utf-8")

    return await read_once(call, call.services.reads, work)


@router.get(
    "/{ref}/coefficients", response_model=replies.Coefficients, responses=also_returns(*OFFERS)
)
async def read_coefficients(
    call: CurrentCall,
    ref: Reference,
    group: Group = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_ROWS)] = PAGE_ROWS,
    cursor: str = "",
) -> Response:
    """Terms, estimates and standard errors: a page of JSON, or whole as CSV, Parquet or Arrow."""
    work = partial(coefficients_reply, call, ref, group, cursor, limit)
    return await read_once(call, call.services.reads, work)


@router.post(
    "/{ref}/test",
    response_model=replies.HypothesisTest,
    openapi_extra=takes_options(HypothesisOptions, {"hypotheses": ["intercept = 0"]}),
)
async def test_hypotheses(call: CurrentCall, ref: Reference) -> Response:
    """Test linear statements about the coefficients, one by one and together."""
    options = await _options_in(call, HypothesisOptions)

    def work() -> Reply:
        model = load_for_inference(call, ref, "This test")
        cells = len(options.hypotheses) * len(model.parameters.theta)
        call.workspace.reserve(8 * _TEST_COPIES * cells, "This test")
        return Reply(dumps(kind_named(model.spec.kind).test(model, options)))

    return await call.run(call.services.reads, work)


@router.get("/{ref}/export", responses=_EXPORTS)
async def export(
    call: CurrentCall, ref: Reference, format: Literal["json", "onnx"] = "json"
) -> Response:
    """The whole model as JSON, for `/import`; or its predictions as a float64 ONNX graph."""
    if format == "json" and not call.may_write:
        raise ForbiddenError(
            "read_only_key",
            "A JSON export can reveal training rows. Use a full API key, or format=onnx.",
        )

    def work() -> Reply:
        if format == "onnx":
            predictor = load_for_onnx(call, ref)
            graph = kind_named(predictor.parameters.spec.kind).onnx(predictor)
            return Reply(graph, ONNX, headers=as_download(ref, ONNX))
        return Reply(export_document(*call.services.store.whole(ref, call.workspace)))

    return await read_once(call, call.services.reads, work)


@router.put(
    "/{name}/aliases/{alias}",
    response_model=replies.Alias,
    openapi_extra=takes_json(AliasTarget.model_json_schema(), {"version": 1}, _VERSION),
)
async def move_alias(call: CurrentCall, name: ModelName, alias: AliasName) -> Response:
    """Point an alias at a version, to promote it or to roll back."""
    target = await _options_in(call, AliasTarget)
    await call.look_up(partial(call.services.store.set_alias, name, alias, target.version))
    return Reply(dumps({"name": name, "alias": alias, "version": target.version}))


@router.delete("/{name}/aliases/{alias}", status_code=204)
async def delete_alias(call: CurrentCall, name: ModelName, alias: AliasName) -> None:
    await call.look_up(partial(call.services.store.delete_alias, name, alias))


@router.delete("/{ref}", status_code=204)
async def delete_model(call: CurrentCall, ref: Reference) -> None:
    """Delete one version, or with a bare name all of them. 409 while an alias holds one."""
    await call.look_up(partial(call.services.store.delete, ref))
