"""Pages for people. Links are relative, so they work behind a proxy with any prefix."""

from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

from fitline.tables import figure, labelled, scale_of
from service.features.models.loading import load_for_inference
from service.http.call import Call, CurrentCall
from service.http.parameters import NamePart, Reference
from service.http.reply import Reply, dumps
from service.http.unknown_input import PAGES_TAG
from service.model.summary import summarize_model

if TYPE_CHECKING:
    import jinja2

router = APIRouter(tags=[PAGES_TAG], default_response_class=HTMLResponse)

_PAGE_MODELS = 50
_SHOWN_TERMS = 500
_POLICY = b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    loader = jinja2.PackageLoader("service.features.pages")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {"figure": figure, "labelled": labelled}
    environment.globals["scale_of"] = scale_of
    return environment


def _page(template: str, **values: Any) -> Reply:
    html = _templates().get_template(template).render(values)
    headers = [(b"content-security-policy", _POLICY)]
    return Reply(html.encode(), "text/html; charset=utf-8", headers=headers)


def _address(call: Call) -> str:
    """This server, as the caller reached it."""
    scheme = "https" if call.header(b"x-forwarded-proto") == "https" else call.scope["scheme"]
    return f"{scheme}://{call.header(b'host')}{call.url('')}"


@router.get("/")
async def index(
    call: CurrentCall, q: Annotated[str, Query(max_length=200)] = "", cursor: NamePart = ""
) -> Response:
    """The list of models, with search."""
    search = "".join(filter(str.isprintable, q)).strip()
    work = partial(call.services.store.list_models, _PAGE_MODELS, cursor, search=search)
    page = await call.look_up(work)
    return _page("index.html", **page, q=search, cursor=cursor, base=_address(call))


@router.get("/models/{ref}/report")
async def report(call: CurrentCall, ref: Reference) -> Response:
    """One model, with its coefficients, metrics and plots."""
    return await call.run(call.services.reads, partial(_report, call, ref))


@np.errstate(all="ignore")
def _report(call: Call, reference: str) -> Reply:
    from service.features.pages.report_plots import PLOTTED_FEATURES, plots, plotting_bytes

    model = load_for_inference(call, reference, "This report")
    call.workspace.reserve(plotting_bytes(model), "This report")
    description, kept = model.description, model.statistics.sample
    sample = kept.chunk() if kept is not None and call.may_write else None
    summary = None if model.statistics.summary is None else summarize_model(model, 0.95)
    values = [description["intercept"], *description["coefficients"]]
    estimates = (
        summary["estimates"]
        if summary
        else [
            {"term": term, "estimate": value}
            for term, value in zip(["intercept", *description["terms"]], values, strict=True)
        ]
    )
    has_intervals = any(row.get("lower") is not None for row in estimates)
    inference = model.inference() if has_intervals else None
    return _page(
        "report.html",
        model=description,
        summary=summary,
        estimates=estimates[:_SHOWN_TERMS],
        hidden=max(0, len(estimates) - _SHOWN_TERMS),
        warnings=description["warnings"] + (summary["warnings"] if summary else []),
        plots=list(plots(model, estimates[-len(description["terms"]) :], inference, sample)),
        plotted_features=PLOTTED_FEATURES,
        has_intervals=has_intervals,
        sampled=0 if sample is None else len(sample),
        withheld=kept is not None and sample is None,
    )


@router.get("/openapi.json", include_in_schema=False)
async def openapi(call: CurrentCall) -> Response:
    """With an absolute address, which generated clients take as their default."""
    return Reply(dumps(call.scope["app"].openapi() | {"servers": [{"url": _address(call)}]}))


@router.get("/docs/openapi.json", include_in_schema=False)
async def openapi_for_docs(call: CurrentCall) -> Response:
    """With a relative address, so that "Try it out" works behind a proxy with any prefix."""
    return Reply(dumps(call.scope["app"].openapi() | {"servers": [{"url": ".."}]}))


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    return get_swagger_ui_html(
        openapi_url="docs/openapi.json",
        title="Fitline API",
        swagger_js_url="docs/assets/swagger-ui-bundle.js",
        swagger_css_url="docs/assets/swagger-ui.css",
        swagger_favicon_url="docs/assets/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )
