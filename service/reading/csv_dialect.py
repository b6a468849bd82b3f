"""Working out how a CSV file is written, from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from fitline.options import ReadOptions
from service.reading.header import HEAD_ROWS, Header, find_header, used_width
from service.reading.numbers import infer_decimal
from service.reading.style import Style
from service.reading.table import Source
from service.reading.text import text_start, undecodable
from service.runtime.errors import MalformedError, UnusableError
from service.runtime.settings import MIB

MAX_LINE_BYTES = 8 * MIB
_HEAD_BYTES = 64 * 1024
_DECLARED_SEPARATOR = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_DOTTED, _GROUPED = re.compile(r"[-+]?\d*\.\d+"), re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str] | None
    width: int
    # Fields in a data row: `width` and any trailing empty ones.
    fields: int
    most_fields: int
    data_start: int
    # Before any blank or separator-only rows at the end.
    data_end: int
    decimal: str | None
    # Whether quotes follow a space, as in `a, "b"`, which Arrow would keep as text.
    padded_quotes: bool
    first_rows: list[list[str]]


def split_rows(lines: Sequence[bytes], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, with the number of lines read so far."""
    reader = csv.reader(map(bytes.decode, lines), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield row, reader.line_num
    except UnicodeDecodeError:
        raise undecodable() from None
    except csv.Error as error:
        raise MalformedError("malformed_csv", f"The text is not CSV: {error}.") from None


def sniff(source: Source, options: ReadOptions, expected: Sequence[str], usual: str) -> Dialect:
    """`expected` are names that the header should hold; `usual` is the media type's separator."""
    start = text_start(source)
    declared = _DECLARED_SEPARATOR.match(source.read(start, 4096))
    start += declared.end() if declared else 0
    lines = _head_lines(source, start)
    head = b"".join(lines)
    if b"\0" in head:  # UTF-16 text, or not text at all.
        raise undecodable()
    given = options.separator or (declared[1].decode() if declared else None)
    candidates = [given] if given else dict.fromkeys([usual, *",;\t|"])
    readings: list[tuple[Header, str, list[tuple[list[str], int]]]] = []
    plain_tried = False
    for separator in candidates:
        absent = separator.encode() not in head
        if not (absent and plain_tried):
            rows = list(islice(split_rows(lines, separator), HEAD_ROWS))
            if header := find_header([row for row, _ in rows], expected, options.columns):
                readings.append((header, separator, rows))
        plain_tried |= absent
    if not readings:
        raise UnusableError("no_rows", "The file is empty. Send a header and at least one row.")
    header, separator, rows = max(readings, key=lambda reading: _rank(reading[0]))
    first = header.row + (header.names is not None)
    data = [row for row, _ in rows[first:] if used_width(row)]
    lengths = Counter(len(row) for row in data if used_width(row) <= header.width <= len(row))
    fields = max(lengths, key=lambda length: (lengths[length], -length), default=header.width)
    return Dialect(
        separator=separator,
        names=header.names,
        width=header.width,
        fields=fields,
        most_fields=max(fields, len(rows[header.row][0])),
        data_end=_data_end(source, separator),
        data_start=start + sum(map(len, lines[: rows[first - 1][1] if first else 0])),
        decimal=Style.of(options, _decimal_mark(data, separator)).decimal,
        padded_quotes=separator.encode() + b' "' in head,
        first_rows=data,
    )


def _data_end(source: Source, separator: str) -> int:
    start = max(0, source.size - _HEAD_BYTES)
    tail = source.read(start, _HEAD_BYTES)
    used = len(tail.rstrip(f"{separator} \t\r\n".encode()))
    return start + used + len(tail[used:].splitlines()[0] if used < len(tail) else b"")


def _rank(header: Header) -> tuple[int, bool, float, int]:
    found, agreement, width = header.merit
    # Any separator reads a file as one consistent column, so that proves nothing.
    return found, width > 1 and agreement >= 0.5, agreement if found else 0, width


def _head_lines(source: Source, start: int) -> list[bytes]:
    size = _HEAD_BYTES
    while True:
        data = source.read(start, size)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise undecodable()
        lines = data.splitlines(keepends=True)
        if len(data) < size:
            return lines[: 10 * HEAD_ROWS]
        if len(lines) > 20 or size >= MAX_LINE_BYTES:
            return lines[: min(max(1, len(lines) - 1), 10 * HEAD_ROWS)]
        size *= 4


def _decimal_mark(rows: list[list[str]], separator: str) -> str | None:
    cells = [cell.strip() for cell in chain.from_iterable(rows)]
    dotted = separator == "," and any(map(_DOTTED.fullmatch, cells))
    mark = "." if dotted else infer_decimal(pa.array(cells, pa.string()))
    if mark != "," and any(map(_has_grouping_dots, zip(*rows, strict=False))):
        return None
    # Semicolons come from locales where 1.234 is a thousand, so there nothing is assumed.
    return mark or (None if separator == ";" else ".")


def _has_grouping_dots(column: Sequence[str]) -> bool:
    """As in 850 beside 1.020: no one format of decimals writes both."""
    cells = [cell.strip() for cell in column]
    dotted = [cell for cell in cells if "." in cell]
    return (
        all(map(_GROUPED.fullmatch, dotted))
        and any(cell.endswith("0") for cell in dotted)
        and any(cell.isdigit() and cell != "0" for cell in cells)
    )
