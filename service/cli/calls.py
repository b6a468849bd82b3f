"""The commands that call a running service."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import Any

import httpx
import orjson
from pydantic import BaseModel

from fitline import errors, media, replies
from fitline.client import Client
from fitline.progress import bar
from fitline.tables import figure, labelled, scale_of, summary_text, table

_EXIT_CODES = {errors.NotFoundError: 3, errors.AccessError: 4, errors.UnavailableError: 5}
_OUTPUT_TYPES = (
    media.CSV,
    media.PARQUET,
    media.NPY,
    media.ARROW_FILE,
    media.ARROW_STREAM,
    media.JSON,
)
# A person is waiting, so give up sooner than a program would.
_RETRIES = 3


def run(arguments: Namespace) -> int:
    values = {name: getattr(arguments, name) for name in arguments.option_names}
    options = {name: value for name, value in values.items() if value is not None}
    try:
        with Client(arguments.url, arguments.api_key, retries=_RETRIES) as client:
            _COMMANDS[arguments.command](client, arguments, options)
    except httpx.InvalidURL as error:
        print(f"fitline: --url is not an address: {error}", file=sys.stderr)
        return 2
    except errors.FitlineError as error:
        print(f"fitline: {figure(error)}", file=sys.stderr)
        return _EXIT_CODES.get(type(error), 1)
    return 0


def _show(arguments: Namespace, reply: BaseModel, text: Callable[[], str]) -> None:
    if arguments.json:
        print(reply.model_dump_json(indent=2, exclude_unset=True))
        return
    print(text(), end="")
    _warn(each.message for each in getattr(reply, "warnings", ()))


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {figure(message)}", file=sys.stderr)


def _model_text(model: replies.Model) -> str:
    terms = zip(["intercept", *model.terms], [model.intercept, *model.coefficients], strict=True)
    metrics = [
        (labelled(part, scale_of(model.options, part)), m.r2, m.rmse)
        for part, m in model.metrics
        if m is not None
    ]
    units = "log units" if model.options.get("log_target") else ""
    return "\n".join(
        [
            f"{model.model}: {figure(model.target)} from {model.rows:,} rows, "
            f"by {model.solver.used}\n",
            table([labelled("term", units), "coefficient"], terms),
            table(["rows", "r2", "rmse"], metrics),
        ]
    )


def _fit(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    if (arguments.file is None) == ("source" not in options):
        raise errors.InvalidRequestError(
            None, "no_rows", "Give either --source, or a FILE before any option that takes a list."
        )
    with bar("Uploading") as progress:
        send = client.submit_job if arguments.job else client.fit
        reply = send(arguments.file, progress=progress, **options)
    if isinstance(reply, replies.Job):
        print(f"Job {reply.id} goes on even if this command is stopped.", file=sys.stderr)
    model = (
        client.wait_for_job(reply.id, progress=True) if isinstance(reply, replies.Job) else reply
    )
    _show(arguments, model, lambda: _model_text(model))


def _append(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with bar("Uploading") as progress:
        model = client.append(arguments.model, arguments.file, progress=progress, **options)
    _show(arguments, model, lambda: _model_text(model))


def _predict(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    media_type, compression = media.of_file(arguments.output.name if arguments.output else "a.json")
    if media_type not in _OUTPUT_TYPES or compression:
        detail = "--output must end in .csv, .parquet, .arrow, .arrows, .npy or .json."
        raise errors.InvalidRequestError(None, "invalid_option", detail)
    with bar("Uploading") as progress:
        data, codes = client.predict_as(
            media_type, arguments.model, arguments.file, progress=progress, **options
        )
    if arguments.output:
        arguments.output.write_bytes(data)
        _warn(codes)
    elif arguments.json:
        sys.stdout.buffer.write(data + b"\n")
    else:
        reply = orjson.loads(data)
        rows = len(reply["predictions"])
        columns = [*(reply.get("kept") or {"row": range(1, rows + 1)}).items()]
        columns.append(("prediction", reply["predictions"]))
        columns += [(key, reply[key]) for key in ("lower", "upper", "extrapolated") if key in reply]
        if "baseline" in reply:
            columns += [("baseline", [reply["baseline"]] * rows), *reply["contributions"].items()]
        names, values = zip(*columns, strict=True)
        print(table(names, zip(*values, strict=True), digits=10), end="")
        _warn(each["message"] for each in reply["warnings"])


def _evaluate(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with bar("Uploading") as progress:
        reply = client.evaluate(arguments.model, arguments.file, progress=progress, **options)
    _show(
        arguments, reply, lambda: table(["metric", "value"], [("rows", reply.rows), *reply.metrics])
    )


def _compare(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with bar("Uploading") as progress:
        reply = client.compare(arguments.file, progress=progress, **options)

    def text() -> str:
        results = reply.results
        rows: list[Any] = [["intercept", *(result.intercept for result in results)]]
        rows += zip(reply.terms, *(result.coefficients for result in results), strict=True)
        for key in ("loss", "difference", "iterations", "compute_ms"):
            rows.append([f"({key})", *(getattr(result, key) for result in results)])
        skipped = "".join(f"\n{each.solver} was skipped: {each.reason}\n" for each in reply.skipped)
        return table(["", *(result.solver for result in results)], rows, digits=8) + skipped

    _show(arguments, reply, text)
    if arguments.chart:
        from service.features.pages.charts import time_chart

        arguments.chart.write_text(time_chart(reply.model_dump()), encoding="utf-8")


def _summary(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    reply = client.summary(arguments.model, level=arguments.level)
    summary: dict[str, Any] = reply.model_dump() | {"warnings": []}
    _show(arguments, reply, lambda: summary_text(summary, client.model(reply.model).options))


def _briefs(briefs: list[replies.ModelBrief]) -> str:
    r2 = [labelled(figure(brief.r2), scale_of(brief.model_dump())) for brief in briefs]
    rows = [
        (b.model, b.target, b.rows, b.term_count, shown, b.created_at)
        for b, shown in zip(briefs, r2, strict=True)
    ]
    return table(["model", "target", "rows", "terms", "r2", "created"], rows)


def _models(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    reply = replies.ModelList(models=client.models(arguments.prefix), next=None)
    none = "No models. Fit one with: fitline fit FILE --target COLUMN\n"
    _show(arguments, reply, lambda: _briefs(reply.models) if reply.models else none)


def _versions(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    reply = client.versions(arguments.model)
    aliases = "\n" + table(["alias", "version"], reply.aliases.items()) if reply.aliases else ""
    _show(arguments, reply, lambda: _briefs(reply.versions) + aliases)


def _alias(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    model = client.model(arguments.model)
    if arguments.delete:
        client.delete_alias(model.name, arguments.alias)
        return
    client.set_alias(model.name, arguments.alias, model.version)
    reply = replies.Alias(name=model.name, alias=arguments.alias, version=model.version)
    _show(arguments, reply, lambda: f"{model.name}@{arguments.alias} is {model.model}\n")


def _delete(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    client.delete(arguments.model)


_COMMANDS = {
    command.__name__.lstrip("_"): command
    for command in (
        _fit,
        _append,
        _predict,
        _evaluate,
        _compare,
        _summary,
        _models,
        _versions,
        _alias,
        _delete,
    )
}
