"""The commands that call a running service."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import orjson

from fitline import errors, media, replies
from fitline.client import Client
from fitline.progress import bar
from fitline.results import Prediction
from fitline.tables import figure
from service.cli.option_flags import with_flags

_EXIT_CODES = {errors.NotFoundError: 3, errors.AccessError: 4, errors.UnavailableError: 5}
_OUTPUTS = (media.CSV, media.PARQUET, media.NPY, media.ARROW_FILE, media.ARROW_STREAM, media.JSON)
_STANDARD_STREAM = Path("-")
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
        print(f"fitline: {with_flags(figure(error))}", file=sys.stderr)
        return _EXIT_CODES.get(type(error), 1)
    return 0


@contextmanager
def _rows(arguments: Namespace) -> Iterator[dict[str, Any]]:
    """The keywords that send FILE. Standard input is kept in a file, so that a retry can too."""
    if arguments.file != _STANDARD_STREAM:
        if arguments.input_format:
            raise _invalid(
                "--input-format is for standard input. A file's ending gives its format."
            )
        with bar("Uploading") as progress:
            yield {"data": arguments.file, "progress": progress}
        return
    if sys.stdin is None:
        raise _invalid("Standard input is closed. Pipe the rows in, or name a file.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"stdin.{arguments.input_format or 'csv'}")
        with path.open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield {"data": path}


def _invalid(detail: str) -> errors.InvalidRequestError:
    return errors.InvalidRequestError(None, "invalid_option", detail)


def _show(arguments: Namespace, reply: Any, as_json: replies.Reply | None = None) -> None:
    if arguments.json:
        print((as_json or reply).model_dump_json(indent=2, exclude_unset=True))
        return
    view = reply.view()
    print(view._replace(warnings=()).text(), end="")
    _warn(view.warnings)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {with_flags(figure(message))}", file=sys.stderr)


def _output_type(output: Path) -> str:
    media_type, compression = media.of_file("a.csv" if output == _STANDARD_STREAM else output.name)
    if media_type not in _OUTPUTS or compression:
        raise _invalid(
            "--output must be -, or end in .csv, .parquet, .arrow, .arrows, .npy or .json."
        )
    return media_type


def _write(output: Path, data: bytes) -> None:
    if output == _STANDARD_STREAM:
        sys.stdout.buffer.write(data)
    else:
        output.write_bytes(data)


def _fit(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    if (arguments.file is None) == ("source" not in options):
        raise errors.InvalidRequestError(
            None, "no_rows", "Give either --source, or a FILE before any option that takes a list."
        )
    with _rows(arguments) as rows:
        reply = (client.submit_job if arguments.job else client.fit)(**rows, **options)
    if isinstance(reply, replies.Job):
        print(f"Job {reply.id} goes on even if this command is stopped.", file=sys.stderr)
        reply = client.wait_for_job(reply, progress=True)
    _show(arguments, reply)


def _append(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with _rows(arguments) as rows:
        model = client.append(arguments.model, **rows, **options)
    _show(arguments, model)


def _predict(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    media_type = _output_type(arguments.output) if arguments.output else media.JSON
    with _rows(arguments) as rows:
        data, codes = client.predict_as(media_type, arguments.model, **rows, **options)
    if arguments.output:
        _write(arguments.output, data)
        _warn(codes)
    elif arguments.json:
        sys.stdout.buffer.write(data + b"\n")
    else:
        _show(arguments, Prediction.from_document(orjson.loads(data)))


def _evaluate(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with _rows(arguments) as rows:
        reply: replies.Reply = (
            client.evaluate_models([arguments.model, *arguments.against], **rows, **options)
            if arguments.against
            else client.evaluate(arguments.model, **rows, **options)
        )
    _show(arguments, reply)


def _compare(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    with _rows(arguments) as rows:
        reply = client.compare(**rows, **options)
    _show(arguments, reply)
    if arguments.chart:
        from service.features.pages.charts import time_chart

        arguments.chart.write_text(time_chart(reply.model_dump()), encoding="utf-8")


def _show_model(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    _show(arguments, client.model(arguments.model))


def _summary(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    _show(arguments, client.summary(arguments.model, **options))


def _coefficients(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    model, group, output = arguments.model, arguments.group, arguments.output
    if output and _output_type(output) != media.JSON:
        _write(output, client.coefficients_as(_output_type(output), model, group=group))
    elif output:
        _write(output, client.coefficients(model, group=group).model_dump_json().encode())
    else:
        _show(arguments, client.coefficients(model, group=group))


def _test(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    _show(arguments, client.test(arguments.model, arguments.hypothesis, **options))


def _models(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    models = client.models(arguments.prefix)
    _show(arguments, models, replies.ModelList(models=models, next=None))


def _versions(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    _show(arguments, client.versions(arguments.model))


def _alias(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    model = client.model(arguments.model)
    if arguments.delete:
        client.delete_alias(model, arguments.alias)
        return
    client.set_alias(model, arguments.alias)
    if arguments.json:
        reply = replies.Alias(name=model.name, alias=arguments.alias, version=model.version)
        _show(arguments, reply)
    else:
        print(f"{model.name}@{arguments.alias} is {model.model}")


def _delete(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    client.delete(arguments.model)


def _export_model(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    is_onnx = arguments.file.suffix.lower() == ".onnx"
    _write(arguments.file, client.export_model(arguments.model, "onnx" if is_onnx else "json"))


def _import_model(client: Client, arguments: Namespace, options: dict[str, Any]) -> None:
    file = arguments.file
    export = sys.stdin.buffer.read() if file == _STANDARD_STREAM else file.read_bytes()
    _show(arguments, client.import_model(export, **options))


_COMMANDS = {
    "fit": _fit,
    "append": _append,
    "predict": _predict,
    "evaluate": _evaluate,
    "compare": _compare,
    "show": _show_model,
    "summary": _summary,
    "coefficients": _coefficients,
    "test": _test,
    "models": _models,
    "versions": _versions,
    "alias": _alias,
    "delete": _delete,
    "export-model": _export_model,
    "import-model": _import_model,
}
