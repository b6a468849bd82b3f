"""Every route of the service, written once for both clients.

`data` is a NumPy array, a SciPy sparse matrix, a pandas or Polars frame, an Arrow table, a list of
rows or of records, or a file's path. `options` are the route's, as in the API reference.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, Unpack
from urllib.parse import quote

import orjson

from fitline import keywords, media, replies
from fitline._bodies import Body, json_body, labelled_body, plain_options, rows_body, wants_npy
from fitline._estimators import plain_import
from fitline._exchange import Operation, Progress, Request
from fitline.errors import ConflictError, FitlineError, InvalidRequestError, from_problem
from fitline.progress import job_bar
from fitline.results import Models, Prediction

_PAGE = 1000
_FIRST_POLL, _LONGEST_POLL = 0.05, 1.0

# `name`, `name@3` or `name@alias`; or a reply that describes a version.
Reference: TypeAlias = str | replies.Model | replies.ModelBrief


def _reference(model: Reference) -> str:
    return model.model if isinstance(model, replies.Reply) else model


def _name(model: Reference) -> str:
    return model.name if isinstance(model, replies.Reply) else model


def _id(job: str | replies.Job) -> str:
    return job if isinstance(job, str) else job.id


def _path(*parts: str) -> str:
    """A name stays one segment, whatever it holds."""
    if any(part.strip(".") == "" for part in parts):
        raise InvalidRequestError(None, "invalid_option", "A name cannot be empty or only dots.")
    return "/".join(quote(part, safe="@") for part in parts)


def _labelled(
    path: str,
    data: Any,
    y: Any,
    weights: Any,
    progress: Progress | None,
    options: Mapping[str, Any],
) -> Request:
    return Request("POST", path, labelled_body(data, y, weights, dict(options)), progress=progress)


def fit(
    data: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    idempotency_key: str | None = None,
    **options: Unpack[keywords.FitKeywords],
) -> Operation[replies.Model]:
    """Fit and store a model. The target is `y`, or the column that `target` names."""
    response = yield _labelled("fit", data, y, weights, progress, options).once(idempotency_key)
    return replies.Model.model_validate_json(response.content)


def append(
    name: Reference,
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    idempotency_key: str | None = None,
    **options: Unpack[keywords.AppendKeywords],
) -> Operation[replies.Model]:
    """Add rows to the newest version of a model's name, as a new version."""
    request = _labelled(_path("models", _name(name), "append"), data, y, weights, progress, options)
    return replies.Model.model_validate_json((yield request.once(idempotency_key)).content)


def evaluate(
    model: Reference,
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.EvaluateKeywords],
) -> Operation[replies.Evaluation]:
    """Score a model on labelled rows."""
    response = yield _labelled(
        "evaluate", data, y, weights, progress, {**options, "model": _reference(model)}
    )
    return replies.Evaluation.model_validate_json(response.content)


def evaluate_models(
    models: Iterable[Reference],
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.EvaluateModelsKeywords],
) -> Operation[replies.Ranking]:
    """Score several models on the same labelled rows, and rank them."""
    chosen = {**options, "models": [_reference(model) for model in models]}
    response = yield _labelled("evaluate/models", data, y, weights, progress, chosen)
    return replies.Ranking.model_validate_json(response.content)


def compare(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    **options: Unpack[keywords.CompareKeywords],
) -> Operation[replies.Comparison]:
    """Run the three solvers on the same rows."""
    response = yield _labelled("compare", data, y, weights, progress, options)
    return replies.Comparison.model_validate_json(response.content)


def compare_chart(
    data: Any, y: Any = None, *, weights: Any = None, **options: Unpack[keywords.CompareKeywords]
) -> Operation[str]:
    """The three solvers' times, as SVG."""
    request = _labelled("compare", data, y, weights, None, options)
    request.headers["Accept"] = media.SVG
    return str((yield request).text)


def predict(
    model: Reference,
    data: Any,
    *,
    progress: Progress | None = None,
    **options: Unpack[keywords.PredictKeywords],
) -> Operation[Prediction]:
    """Predict with `name`, `name@3` or `name@alias`."""
    body = rows_body(data, None, None, {**options, "model": _reference(model)})
    headers = {"Accept": media.NPY} if wants_npy(body) else {}
    response = yield Request("POST", "predict", body, {}, headers, progress)
    if headers and "fitline-warnings" in response.headers:  # Only JSON has their messages.
        response = yield Request("POST", "predict", body, {}, {}, progress)
    return Prediction.from_response(response)


def predict_as(
    media_type: str,
    model: Reference,
    data: Any,
    *,
    progress: Progress | None = None,
    **options: Unpack[keywords.PredictKeywords],
) -> Operation[tuple[bytes, list[str]]]:
    """The predictions as the bytes of a file, such as `text/csv`, and any warning codes."""
    body = rows_body(data, None, None, {**options, "model": _reference(model)})
    response = yield Request("POST", "predict", body, {}, {"Accept": media_type}, progress)
    return response.content, response.headers.get_list("fitline-warnings", split_commas=True)


def predict_batch(
    requests: Iterable[Mapping[str, Any]],
) -> Operation[list[Prediction | FitlineError]]:
    """Many predict bodies at once. One that fails gives its error in its place."""
    bodies = [
        {key: _reference(value) if key == "model" else value for key, value in each.items()}
        for each in requests
    ]
    response = yield Request("POST", "predict/batch", json_body({"requests": bodies}))
    return [
        from_problem(replies.Problem(**each["error"]))
        if "error" in each
        else Prediction.from_document(each)
        for each in orjson.loads(response.content)["results"]
    ]


def model(reference: Reference) -> Operation[replies.Model]:
    """The fit reply again."""
    return replies.Model.model_validate_json(
        (yield Request("GET", _path("models", _reference(reference)))).content
    )


def summary(
    reference: Reference, **options: Unpack[keywords.SummaryKeywords]
) -> Operation[replies.Summary]:
    """Standard errors, tests and intervals."""
    response = yield Request(
        "GET", _path("models", _reference(reference), "summary"), query=plain_options(options)
    )
    return replies.Summary.model_validate_json(response.content)


def report(reference: Reference) -> Operation[str]:
    """The model's report, as a page that stands alone."""
    return str((yield Request("GET", _path("models", _reference(reference), "report"))).text)


def _all_pages(
    path: str, key: str, query: dict[str, Any], cursor: str | None = None
) -> Operation[dict[str, Any]]:
    entries = []
    while True:
        response = yield Request("GET", path, query=query | {"limit": _PAGE, "cursor": cursor})
        page: dict[str, Any] = orjson.loads(response.content)
        entries += page[key]
        if (cursor := page["next"]) is None:
            return page | {key: entries}


def coefficients(
    reference: Reference, *, group: keywords.Values | None = None
) -> Operation[replies.Coefficients]:
    """Every term's estimate and error. With `group_by`, those of each group or of `group`."""
    path = _path("models", _reference(reference), "coefficients")
    query = plain_options({"group": group})
    # Later pages name the version, so that an append meanwhile cannot mix two.
    first = orjson.loads((yield Request("GET", path, query=query | {"limit": _PAGE})).content)
    if first["next"] is None:
        return replies.Coefficients(**first)
    path = _path("models", first["model"], "coefficients")
    rest = yield from _all_pages(path, "rows", query, first["next"])
    return replies.Coefficients(**rest | {"rows": first["rows"] + rest["rows"]})


def coefficients_as(
    media_type: str, reference: Reference, *, group: keywords.Values | None = None
) -> Operation[bytes]:
    """The same table as the bytes of a CSV, Parquet or Arrow file, which is quicker if long."""
    path = _path("models", _reference(reference), "coefficients")
    query = plain_options({"group": group})
    return bytes((yield Request("GET", path, None, query, {"Accept": media_type})).content)


def test(
    reference: Reference,
    hypotheses: str | Iterable[str],
    **options: Unpack[keywords.HypothesisKeywords],
) -> Operation[replies.HypothesisTest]:
    """Test claims about the coefficients, such as `a - b = 0`, one by one and together."""
    body = json_body(plain_options({**options, "hypotheses": hypotheses}))
    response = yield Request("POST", _path("models", _reference(reference), "test"), body)
    return replies.HypothesisTest.model_validate_json(response.content)


def models(prefix: str | None = None) -> Operation[Models]:
    """The newest version of every name."""
    pages = yield from _all_pages("models", "models", {"prefix": prefix})
    return Models(replies.ModelList(**pages).models)


def versions(name: Reference) -> Operation[replies.VersionList]:
    """All of a name's versions, and its aliases."""
    return replies.VersionList(
        **(yield from _all_pages(_path("models", _name(name), "versions"), "versions", {}))
    )


def delete(reference: Reference) -> Operation[None]:
    """Delete one version, or with a bare name all of them."""
    yield Request("DELETE", _path("models", _reference(reference)))


def set_alias(name: Reference, alias: str, version: int | None = None) -> Operation[None]:
    """Point an alias at `version`, or else at the version that `name` refers to."""
    if version is None:
        found = (yield from model(name)) if isinstance(name, str) else name
        name, version = found.name, found.version
    path = _path("models", _name(name), "aliases", alias)
    yield Request("PUT", path, json_body({"version": version}))


def delete_alias(name: Reference, alias: str) -> Operation[None]:
    yield Request("DELETE", _path("models", _name(name), "aliases", alias))


def export_model(
    reference: Reference, format: Literal["json", "onnx"] = "json"
) -> Operation[bytes]:
    response = yield Request(
        "GET", _path("models", _reference(reference), "export"), query={"format": format}
    )
    return bytes(response.content)


def import_model(
    export: Any,
    *,
    name: str | None = None,
    target: str | None = None,
    idempotency_key: str | None = None,
) -> Operation[replies.Model]:
    """Store a model as the next version of its own name, or of `name`.

    It is the bytes of a JSON export, a dict of `features`, `coefficients` and `intercept`, or a
    fitted scikit-learn regressor. For those two, `target` names the column that it predicts.
    """
    if isinstance(export, bytes):
        if target is not None:
            raise InvalidRequestError(None, "invalid_option", "An export has its own target.")
        body = Body(media.JSON, lambda: iter([export]), len(export))
    else:
        plain = export if isinstance(export, Mapping) else plain_import(export)
        body = json_body({**plain, "target": target} if target else plain)
    response = yield Request("POST", "import", body, {"name": name}).once(idempotency_key)
    return replies.Model.model_validate_json(response.content)


def submit_job(
    data: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    idempotency_key: str | None = None,
    **options: Unpack[keywords.FitKeywords],
) -> Operation[replies.Job]:
    """Start a fit in the background. Takes what `fit` takes."""
    response = yield _labelled("jobs", data, y, weights, progress, options).once(idempotency_key)
    return replies.Job.model_validate_json(response.content)


def job(job_id: str | replies.Job) -> Operation[replies.Job]:
    return replies.Job.model_validate_json(
        (yield Request("GET", _path("jobs", _id(job_id)))).content
    )


def cancel_job(job_id: str | replies.Job) -> Operation[replies.Job]:
    return replies.Job.model_validate_json(
        (yield Request("DELETE", _path("jobs", _id(job_id)))).content
    )


def wait_for_job(
    job_id: str | replies.Job, *, progress: bool | Callable[[float], None] = False
) -> Operation[replies.Model]:
    """The job's model, or its error raised. `progress` is True for a bar, or a function."""
    wait = _FIRST_POLL
    with job_bar(progress) as show:
        while (state := (yield from job(job_id))).status in ("queued", "running"):
            show(state.progress)
            yield wait
            wait = min(1.5 * wait, _LONGEST_POLL)
        show(state.progress)
    if state.error is not None:
        raise from_problem(state.error)
    if state.result is None:
        raise ConflictError(None, "job_cancelled", "The job was cancelled.")
    return state.result
