"""Arguments and exit codes. Each command imports what it needs, so that all start quickly."""

import argparse
import importlib
import os
import sys
import typing
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fitline import options

_EPILOG = """exit codes: 0 done, 1 the data or options were refused, 2 wrong arguments,
3 no such model, 4 access denied, 5 service unreachable or busy"""


def _add_options(parser: argparse.ArgumentParser, kind: type[options.Options]) -> None:
    """One flag for each option of a route. The service checks their values."""
    parser.set_defaults(option_names=[name for name in kind.model_fields if name != "model"])
    group = parser.add_argument_group("options, as in the API")
    for name, field in reversed(kind.model_fields.items()):
        settings: dict[str, Any] = {
            "help": (field.description or "").replace("%", "%%").replace("`", "")
        }
        if field.annotation is bool:
            settings["action"] = argparse.BooleanOptionalAction if field.default else "store_true"
        elif name in kind.list_options():
            settings |= {"action": "extend", "nargs": "+", "metavar": "VALUE"}
        elif typing.get_origin(field.annotation) is typing.Literal:
            settings["choices"] = typing.get_args(field.annotation)
        else:
            settings["metavar"] = "VALUE"
        if name != "model":
            group.add_argument(f"--{name.replace('_', '-')}", default=None, **settings)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fitline", description="Linear regression as a REST service.", epilog=_EPILOG
    )
    parser.add_argument("--version", action="version", version=version("fitline"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, text: str, *positionals: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, epilog=_EPILOG)
        sub.set_defaults(module=module, option_names=[])
        for positional in positionals:
            word, optional = positional.rstrip("?"), positional.endswith("?")
            kind: Any = Path if word == "file" else str
            sub.add_argument(word, metavar=word.upper(), type=kind, nargs="?" if optional else None)
        if module == "calls":
            sub.add_argument("--url", help="the service (FITLINE_URL, or http://127.0.0.1:8000)")
            sub.add_argument("--api-key", help="the key (FITLINE_API_KEY)")
            sub.add_argument("--json", action="store_true", help="print the reply as JSON")
        else:
            sub.add_argument("--database-url", help="the store (FITLINE_DATABASE_URL)")
        return sub

    serve = command("serve", "serve", "Run the service.")
    serve.add_argument("--host", help="the address to listen on (127.0.0.1)")
    serve.add_argument("--port", type=int, help="the port (8000)")
    serve.add_argument("--workers", type=int, help="the number of processes (1)")
    serve.add_argument("--root-path", help="the prefix that a proxy strips")

    fit = command("fit", "calls", "Fit a model to a table.", "file?")
    fit.add_argument("--job", action="store_true", help="run it as a job, and wait")
    _add_options(fit, options.FitOptions)
    predict = command("predict", "calls", "Predict a table's rows.", "model", "file")
    predict.add_argument("-o", "--output", type=Path, help="write a .csv, .parquet or other file")
    _add_options(predict, options.PredictOptions)
    _add_options(
        command("append", "calls", "Add rows to a model.", "model", "file"), options.AppendOptions
    )
    _add_options(
        command("evaluate", "calls", "Score a model.", "model", "file"), options.EvaluateOptions
    )
    compare = command("compare", "calls", "Time the three solvers.", "file")
    compare.add_argument("--chart", type=Path, help="save the times as an SVG chart")
    _add_options(compare, options.CompareOptions)
    command("summary", "calls", "Show standard errors and tests.", "model").add_argument(
        "--level", type=float, help="the coverage of the intervals (0.95)"
    )
    command("models", "calls", "List the models.").add_argument("--prefix")
    command("versions", "calls", "List a model's versions and aliases.", "model")
    command(
        "alias", "calls", "Point ALIAS at a version such as demo@3.", "model", "alias"
    ).add_argument("--delete", action="store_true", help="remove the alias")
    command("delete", "calls", "Delete a version, or every version of a name.", "model")
    command("export", "backup", "Write the whole store to a file.", "file")
    command("import", "backup", "Read an exported store into this one.", "file")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        code: int = importlib.import_module(f"service.cli.{arguments.module}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print(f"fitline: {error.filename or 'error'}: {error.strerror}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return code
