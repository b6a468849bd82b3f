"""From a request's bytes to its options and its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fitline import media
from fitline.options import LabelledOptions, ReadOptions
from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.formats import json_scan
from service.tables.formats.json_rows import ROW_KEYS, JsonRows
from service.tables.formats.json_scan import Pieces
from service.tables.limits import check_body_size
from service.tables.opening import check_row_choice, open_table
from service.tables.options import read_options
from service.tables.payload import Payload, check_media_type, parse_content_type
from service.tables.table import Table

Chosen = TypeVar("Chosen", bound=ReadOptions)

# The shortest number, `0,`, becomes eight bytes; joining a list's pieces copies them once.
_JSON_INFLATION = 5
# Generated clients send an empty list for one that was never set.
_UNSET: tuple[Any, ...] = (None, [])


@dataclass(slots=True)
class RowRequest(Generic[Chosen]):
    options: Chosen
    # Takes the names that a header should hold, which is how it is told from a title.
    open: Callable[[Sequence[str]], Table] | None
    # `y` and `weights`, when they came as lists: pieces that are floats or Arrow columns.
    lists: dict[str, list[Any]] = field(default_factory=dict)

    def table(self, expected: Sequence[str]) -> Table:
        self.require_rows()
        assert self.open is not None
        table = self.open(expected)
        return table.with_weights_last() if getattr(self.options, "weights_last", False) else table

    def require_rows(self) -> None:
        if self.open is None:
            raise UnusableError(
                "no_rows", 'There are no rows. Send X, such as "X": [[1], [2]], or records.'
            )


def decode(payload: Payload, kind: type[Chosen], workspace: Workspace) -> RowRequest[Chosen]:
    """For a payload that has been unwrapped."""
    media_type, parameters = parse_content_type(payload.content_type)
    body = payload.body
    if not body.size and any(key == "source" for key, _ in payload.pairs):
        return from_document({}, JsonRows(workspace), kind, payload.pairs)
    if media_type == media.JSON:
        check_body_size(body.size, True, workspace.settings)
        workspace.reserve(_JSON_INFLATION * body.size, "Parsing this JSON")
        rows = JsonRows(workspace)
        return from_document(json_scan.parse(body, rows.layout), rows, kind, payload.pairs)
    check_media_type(media_type)
    request = from_document({}, JsonRows(workspace), kind, payload.pairs)
    options = request.options
    if "charset" in parameters and not options.encoding:
        options = options.model_copy(update={"encoding": parameters["charset"]})
    request.open = lambda names: open_table(body, media_type, options, names, workspace)
    return request


def from_document(
    document: dict[str, Any],
    rows: JsonRows,
    kind: type[Chosen],
    pairs: Sequence[tuple[str, str]] = (),
) -> RowRequest[Chosen]:
    """From a JSON object that has been through `rows.layout`."""
    data = {key: value for key in ROW_KEYS if (value := document.pop(key, None)) not in _UNSET}
    lists: dict[str, Any] = {}
    if issubclass(kind, LabelledOptions):
        lists = {k: v for k in ("y", "weights") if (v := document.pop(k, None)) not in _UNSET}
        if queried := [value for key, value in pairs if key == "weights"]:
            if "weights" in lists:
                raise UnusableError("conflicting_option", "weights is given twice. Give it once.")
            lists["weights"] = rows.queried_list(queried)
            pairs = [pair for pair in pairs if pair[0] != "weights"]
    options = read_options(kind, document, pairs)
    table = rows.table(data, options.columns)
    if table is not None:
        check_row_choice(options, media.JSON)
    for name, pieces in lists.items():
        if not isinstance(pieces, Pieces):
            raise UnusableError("not_flat", f"{name} must be a list with one number for each row.")
    return RowRequest(options, None if table is None else lambda _: table, lists)
