"""The form that fits a file."""

import ast
from contextlib import suppress
from dataclasses import replace

from fitline.options import FitOptions
from service.features.fit.fitting import fit
from service.features.fit.saving import Saved, Write
from service.runtime.workspace import Workspace
from service.tables.payload import Payload
from service.tables.request import decode

# The fields that hold options as lines of `name=value`, as refusals advise them.
_LINES = "options"
_MOST_COLUMNS = 2000


def fit_form(payload: Payload, write: Write) -> Saved:
    return fit(_with_lines_read(payload), write)


def column_names(payload: Payload, workspace: Workspace) -> list[str]:
    """What the form offers as the target."""
    table = decode(_with_lines_read(payload.unwrapped(workspace)), FitOptions, workspace).table(())
    return list(filter(None, table.names or ())) if table.width <= _MOST_COLUMNS else []


def _with_lines_read(payload: Payload) -> Payload:
    pairs = [(key, value) for key, value in payload.pairs if key != _LINES]
    lines = "\n".join(value for key, value in payload.pairs if key == _LINES).splitlines()
    return replace(payload, pairs=[*pairs, *map(_option, filter(str.strip, lines))])


def _option(line: str) -> tuple[str, str]:
    name, _, value = map(str.strip, line.partition("="))
    if value[:1] in ("'", '"') and len(value) < 1000:
        with suppress(ValueError, SyntaxError, TypeError):
            value = text if isinstance(text := ast.literal_eval(value), str) else value
    return name, value
