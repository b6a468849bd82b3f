"""Arguments and exit codes. Each command imports what it needs, so that all start quickly."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fitline import options
from service.cli.importing import importing
from service.cli.option_flags import add_options

_OUTPUT = "write a .csv, .parquet or other file; - prints CSV"
_EPILOG = """exit codes: 0 done, 1 the data or options were refused, 2 wrong arguments,
3 no such model, 4 access denied, 5 service unreachable or busy"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fitline", description="Linear regression as a REST service.", epilog=_EPILOG
    )
    parser.add_argument("--version", action="version", version=version("fitline"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        usage: str, text: str, kind: type[options.Options] | None = None, module: str = "calls"
    ) -> Any:
        """Returns the group for the command's own flags."""
        name, *words = usage.split()
        sub = commands.add_parser(
            name, help=text, description=text, epilog=_EPILOG, usage=f"fitline {usage} [options]"
        )
        sub.set_defaults(module=module, option_names=[])
        for word in words:
            _add_positional(sub, word, reads_rows=kind is not None and module == "calls")
        if kind is not None:
            add_options(sub, kind)
        if kind is not None and issubclass(kind, options.ReadOptions):
            sub.add_argument(
                "--input-format",
                metavar="ENDING",
                help="of standard input, such as parquet or csv.gz (csv)",
            )
        if module == "calls":
            sub.add_argument("--json", action="store_true", help="print the reply as JSON")
            service = sub.add_argument_group("the service")
            service.add_argument(
                "--url", help="its address (FITLINE_URL, or http://127.0.0.1:8000)"
            )
            service.add_argument("--api-key", help="the key (FITLINE_API_KEY)")
        else:
            sub.add_argument("--database-url", help="the store (FITLINE_DATABASE_URL)")
        return sub

    serve = command("serve", "Run the service.", module="serve")
    serve.add_argument("--host", help="the address to listen on (127.0.0.1)")
    serve.add_argument("--port", type=int, help="the port (8000)")
    serve.add_argument("--workers", type=int, help="the number of processes (1)")
    serve.add_argument("--root-path", help="the prefix that a proxy strips")

    fit = command("fit [FILE]", "Fit a model to a table.", options.FitOptions)
    fit.add_argument("--job", action="store_true", help="run it as a job, and wait")
    predict = command("predict MODEL FILE", "Predict a table's rows.", options.PredictOptions)
    predict.add_argument("-o", "--output", type=Path, help=_OUTPUT)
    command("show MODEL", "Show a model's coefficients and metrics.")
    command("summary MODEL", "Show standard errors and tests.", options.SummaryOptions)
    command("models", "List the models.").add_argument("--prefix", help="of their names")
    command("append MODEL FILE", "Add rows to a model.", options.AppendOptions)
    evaluate = command("evaluate MODEL FILE", "Score a model.", options.EvaluateOptions)
    evaluate.add_argument(
        "--against", action="extend", nargs="+", metavar="MODEL", help="rank it among these"
    )
    coefficients = command("coefficients MODEL", "List the estimates, those of each group too.")
    coefficients.add_argument("--group", action="extend", nargs="+", help="one group's key")
    coefficients.add_argument("-o", "--output", type=Path, help=_OUTPUT)
    command(
        "test MODEL HYPOTHESIS...", "Test claims such as 'a - b = 0'.", options.HypothesisOptions
    )
    compare = command("compare FILE", "Time the three solvers.", options.CompareOptions)
    compare.add_argument("--chart", type=Path, help="save the times as an SVG chart")
    command("versions MODEL", "List a model's versions and aliases.")
    alias = command("alias MODEL ALIAS", "Point ALIAS at a version such as demo@3.")
    alias.add_argument("--delete", action="store_true", help="remove the alias")
    command("delete MODEL", "Delete a version, or every version of a name.")
    command("export-model MODEL FILE", "Write one model as JSON, or to a .onnx file.")
    command("import-model FILE", "Store one exported model.", options.ImportOptions)
    command("export FILE", "Back up the whole store.", module="backup")
    command("import FILE", "Restore a backup into this store.", module="backup")
    return parser


def _add_positional(parser: argparse.ArgumentParser, word: str, *, reads_rows: bool) -> None:
    """`word` is as in a usage line: FILE, [FILE] or FILE..."""
    name = word.strip("[.]")
    settings: dict[str, Any] = {"nargs": {"]": "?", ".": "+"}.get(word[-1]), "metavar": name}
    if name == "FILE":
        settings |= {"type": Path, "help": "or - for standard input" if reads_rows else None}
    parser.add_argument(name.lower(), **settings)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # httpx would load its own command line, with click, pygments and rich. None turns it off.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        with importing():
            command = importlib.import_module(f"service.cli.{arguments.module}")
        code: int = command.run(arguments)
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
