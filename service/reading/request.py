"""From a request's bytes to its options and its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
import xxhash
from python_multipart.multipart import parse_options_header

from fitline import media
from fitline.options import LabelledOptions, ReadOptions
from service.reading import json_scan
from service.reading.compression import check_body_size, decompress
from service.reading.json_rows import ROW_KEYS, JsonRows, joined_numbers
from service.reading.json_scan import Pieces
from service.reading.multipart import read_form
from service.reading.npy import open_npy
from service.reading.options import read_options
from service.reading.style import Style
from service.reading.table import (
    Source,
    Table,
    WeightsLast,
    check_named_once,
    check_size,
    given_names,
)
from service.reading.text import as_utf8
from service.runtime.errors import RowError, UnsupportedError, UnusableError, quote
from service.runtime.scratch import Scratch, Spool
from service.runtime.settings import MIB
from solvers.arrays import Floats

Chosen = TypeVar("Chosen", bound=ReadOptions)

_ALIASES = {
    "": media.JSON,
    "application/x-parquet": media.PARQUET,
    "application/csv": media.CSV,
    "application/ndjson": media.NDJSON,
    "application/jsonl": media.NDJSON,
}
_KNOWN = {*media.BY_EXTENSION.values(), media.MULTIPART}
# The shortest number, `0,`, becomes eight bytes; joining a list's pieces copies them once.
_JSON_INFLATION = 5


@lru_cache(maxsize=256)
def parse_content_type(header: str) -> tuple[str, dict[str, str]]:
    try:
        kind, parameters = parse_options_header(header)
    except (ValueError, TypeError, LookupError):
        return header, {}
    name = kind.decode("latin-1").lower()
    decoded = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in parameters.items()}
    return _ALIASES.get(name, name), decoded


def check_media_type(kind: str) -> None:
    if kind not in _KNOWN:
        raise UnsupportedError(
            "unsupported_media_type",
            f"Content-Type {quote(kind)} is not a format of rows. Set it to one of "
            f"{', '.join(sorted(_KNOWN))}. With curl, use --json or -F file=@data.csv.",
        )


@dataclass(slots=True)
class Payload:
    """A request as it arrived. `pairs` is its query string."""

    body: Spool
    content_type: str = ""
    content_encoding: str | None = None
    pairs: Sequence[tuple[str, str]] = ()

    def unwrapped(self, scratch: Scratch) -> "Payload":
        """The same request, decompressed and taken out of any form."""
        kind, parameters = parse_content_type(self.content_type)
        if self.content_encoding:
            body = decompress(self.body, self.content_encoding, kind == media.JSON, scratch)
            return replace(self, body=body, content_encoding=None).unwrapped(scratch)
        if kind != media.MULTIPART:
            return self
        form = read_form(self.body, parameters.get("boundary", ""), scratch)
        kind_of_file, compression = media.of_file(form.file_name or "")
        declared, parameters = parse_content_type(form.file_type or "?")
        if not kind_of_file and declared not in media.BY_EXTENSION.values():
            raise UnsupportedError(
                "unsupported_media_type",
                f"The format of {quote(form.file_name)} is not known. "
                f"Give the file one of the endings {', '.join(media.BY_EXTENSION)}.",
            )
        charset = f"; charset={parameters['charset']}" if "charset" in parameters else ""
        inner = (kind_of_file or declared) + charset
        pairs = [*self.pairs, *form.options]
        return Payload(form.file, inner, compression, pairs).unwrapped(scratch)

    def fingerprint(self, path: str) -> str:
        """Equal for a request and its retry, once both are unwrapped."""
        kind = parse_content_type(self.content_type)[0]
        digest = xxhash.xxh3_128(repr((path, kind, list(self.pairs))).encode())
        for piece in self.body.pieces():
            digest.update(piece)
        return digest.hexdigest()


@dataclass(slots=True)
class RowRequest(Generic[Chosen]):
    options: Chosen
    # Takes the names that a header should hold, which is how it is told from a title.
    open: Callable[[Sequence[str]], Table] | None
    # `y` and `weights`, when they came as lists.
    lists: dict[str, Floats] = field(default_factory=dict)

    def table(self, expected: Sequence[str]) -> Table:
        if self.open is None:
            raise UnusableError(
                "no_rows", 'There are no rows. Send X, such as "X": [[1], [2]], or records.'
            )
        table = self.open(expected)
        return WeightsLast(table) if getattr(self.options, "weights_last", False) else table


def decode(payload: Payload, kind: type[Chosen], scratch: Scratch) -> RowRequest[Chosen]:
    payload = payload.unwrapped(scratch)
    media_type, parameters = parse_content_type(payload.content_type)
    body = payload.body
    if not body.size and any(key == "source" for key, _ in payload.pairs):
        return from_document({}, JsonRows(scratch), kind, payload.pairs)
    if media_type == media.JSON:
        check_body_size(body.size, True, scratch.settings)
        scratch.reserve(_JSON_INFLATION * body.size, "Parsing this JSON")
        rows = JsonRows(scratch)
        if json_scan.SMALL_BYTES < body.size <= MIB:
            body.buffer()  # In one piece, the scanner's many short reads are slices.
        return from_document(json_scan.parse(body, rows.layout), rows, kind, payload.pairs)
    check_media_type(media_type)
    request = from_document({}, JsonRows(scratch), kind, payload.pairs)
    options, charset = request.options, parameters.get("charset")
    request.open = lambda names: open_table(body, media_type, options, names, scratch, charset)
    return request


def from_document(
    document: dict[str, Any],
    rows: JsonRows,
    kind: type[Chosen],
    pairs: Sequence[tuple[str, str]] = (),
) -> RowRequest[Chosen]:
    """From a JSON object that has been through `rows.layout`."""
    data = {key: value for key in ROW_KEYS if (value := document.pop(key, None)) is not None}
    lists: dict[str, Any] = {}
    if issubclass(kind, LabelledOptions):
        lists = {k: v for k in ("y", "weights") if (v := document.pop(k, None)) is not None}
        if queried := [value for key, value in pairs if key == "weights"]:
            if "weights" in lists:
                raise UnusableError("conflicting_option", "weights is given twice. Give it once.")
            lists["weights"] = rows.queried_list(queried)
            pairs = [pair for pair in pairs if pair[0] != "weights"]
    options = read_options(kind, document, pairs)
    table = rows.table(data, options.columns)
    if lists:
        style = Style.of(options, ".")
        lists = {name: _list_numbers(name, value, style) for name, value in lists.items()}
    return RowRequest(options, None if table is None else lambda _: table, lists)


def _list_numbers(name: str, pieces: object, style: Style) -> Floats:
    if not isinstance(pieces, Pieces):
        raise UnusableError("not_flat", f"{name} must be a list with one number for each row.")
    if (numbers := joined_numbers(pieces)) is not None:
        return numbers
    from service.reading.numbers import to_numbers

    done: list[Floats] = []
    try:
        for piece in pieces:
            done.append(piece if isinstance(piece, np.ndarray) else to_numbers(piece, name, style))
    except RowError as error:
        raise error.at(sum(map(len, done))) from None
    return np.concatenate(done)


def open_table(
    source: Source,
    media_type: str,
    options: ReadOptions,
    expected: Sequence[str],
    scratch: Scratch,
    charset: str | None = None,
) -> Table:
    """Formats that need pyarrow are imported on first use, to keep start-up quick and small."""
    table: Table
    if media_type == media.NPY:
        return open_npy(source, options.columns, scratch.settings)
    if media_type == media.NDJSON:
        from service.reading.ndjson import NdjsonTable

        table = NdjsonTable(as_utf8(source, options.encoding or charset, scratch), scratch)
    elif media_type in (media.CSV, media.TSV):
        from service.reading.csv_table import CsvTable

        text = as_utf8(source, options.encoding or charset, scratch)
        table = CsvTable(text, options, expected, "," if media_type == media.CSV else "\t")
    elif media_type == media.XLSX:
        from service.reading.xlsx import XlsxTable

        table = XlsxTable(source, options, expected, scratch)
    else:
        from service.reading.columnar import IpcTable, ParquetTable

        table = (ParquetTable if media_type == media.PARQUET else IpcTable)(source, scratch)
    check_size(0, table.width, scratch.settings)
    if table.names is None:
        table.names = given_names(options.columns, table.width)
    check_named_once(table.names, options.columns)
    return table
