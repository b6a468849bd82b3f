"""Working out how a CSV file is written, from its first lines."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import NamedTuple

from fitline.options import ReadOptions
from service.runtime.errors import ServiceError, UnusableError
from service.tables.cells.spelling import (
    THREE_PLACES,
    Marks,
    decimal_votes,
    has_grouping_dots,
    likelier_decimal,
    spelled,
)
from service.tables.cells.style import given_decimal
from service.tables.formats.csv_records import MAX_LINE_BYTES, split_rows
from service.tables.formats.header import HEAD_ROWS, NUMBER, Header, find_header, used_width
from service.tables.table import Source
from service.tables.text import text_start
from solvers.linalg.threads import checkpoint

_HEAD_BYTES = 64 * 1024
_DECLARED_SEPARATOR = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_FEW_LINES, _VOTING_CELLS = 8, 2000
# As in 1.020, which beside 850 is a thousand.
_MAY_GROUP = re.compile(rb"\.\d\d0(?!\d)")
_DATA_CELL = re.compile(r"[-+\s]*\.?\d[-\d.,:/+eETZ\s]*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str] | None
    width: int
    # Fields in a data row: `width` and any trailing empty ones.
    fields: int
    most_fields: int
    data_start: int
    # Before any notes at the end, and before or after the rows of separators that precede them.
    data_end: int
    blank_end: int
    decimal: str | None
    usual_decimal: str | None
    # Whether Arrow would misread it: quotes follow a space, as in `a, "b"`, or tabs mean spaces.
    irregular: bool
    first_rows: list[list[str]]


class _Reading(NamedTuple):
    """The first lines, as one separator splits them."""

    header: Header
    separator: str
    # Each with the number of lines read so far.
    rows: list[tuple[list[str], int]]


def sniff(source: Source, options: ReadOptions, expected: Sequence[str], usual: str) -> Dialect:
    """`expected` are names that the header should hold; `usual` is the media type's separator."""
    start = text_start(source)
    declared = _DECLARED_SEPARATOR.match(source.read(start, 4096))
    start += declared.end() if declared else 0
    lines = _head_lines(source, start)
    head = b"".join(lines)
    if b"\0" in head:
        raise UnusableError(
            "wrong_encoding",
            "The file holds zero bytes, which UTF-8 text does not. If it is text, name its "
            "encoding with the encoding option, such as encoding=utf-16, or remove those bytes.",
        )
    given = options.separator or (declared[1].decode() if declared else None)
    candidates = given or usual + ",;\t|".replace(usual, "")
    reading = _plain_reading(lines, candidates, expected, options)
    reading = reading or _best_reading(lines, candidates, expected, options)
    if reading is None:
        raise UnusableError("no_rows", "The file is empty. Send a header and at least one row.")
    header, separator, rows = reading
    if not (given or header.merit[0] or len(options.columns or ()) == header.width):
        _refuse_spaces(lines, header.width, options)
    if options.row_names and header.names is not None:
        names = ["", *header.names]
        header = replace(header, names=names, width=len(names))
    first = header.data_row
    data_start = start + sum(map(len, lines[: rows[first - 1][1] if first else 0]))
    if options.last_row is not None:
        end = _end_of_row(source, data_start, separator, options.last_row)
    else:
        end = _start_of_notes(source, data_start, separator, header.width)
    line_ends = list(accumulate(map(len, lines[: rows[-1][1]]), initial=start))
    data = [row for row, line in rows[first:] if used_width(row) and line_ends[line - 1] < end]
    lengths = Counter(len(row) for row in data if used_width(row) <= header.width <= len(row))
    fields = max(lengths, key=lambda length: (lengths[length], -length), default=header.width)
    decimal, usual_decimal = _decimal_marks(data, separator)
    spaced_quotes = separator.encode() + b' "' in head[: head.rfind(b'"') + 1]
    return Dialect(
        separator=separator,
        names=header.names,
        width=header.width,
        fields=fields,
        most_fields=max(fields, len(rows[header.row][0] if header.row is not None else rows[0][0])),
        data_start=data_start,
        data_end=_trimmed(source, end, f"{separator} \t"),
        blank_end=_trimmed(source, end, " "),
        decimal=given_decimal(options) or decimal,
        usual_decimal=usual_decimal,
        irregular=spaced_quotes or (separator == " " and b"\t" in head),
        first_rows=data,
    )


def _best_reading(
    lines: list[bytes], separators: str, expected: Sequence[str], options: ReadOptions
) -> _Reading | None:
    text, readings = b"".join(lines), []
    # All the separators that do not occur read alike, as one column.
    absent = [separator for separator in separators if separator.encode() not in text]
    for separator in (each for each in separators if each not in absent[1:]):
        rows = list(islice(split_rows(lines, separator), HEAD_ROWS))
        if header := find_header([row for row, _ in rows], expected, options):
            readings.append(_Reading(header, separator, rows))
    return max(readings, key=lambda reading: _rank(reading.header), default=None)


def _plain_reading(
    lines: list[bytes], separators: str, expected: Sequence[str], options: ReadOptions
) -> _Reading | None:
    """If a few lines settle the header and the marks. Splitting them all outlasts a small fit."""
    if len(lines) <= _FEW_LINES:
        return None
    separators = "".join(each for each in separators if each.encode() in lines[0])
    if (reading := _best_reading(lines[:_FEW_LINES], separators, expected, options)) is None:
        return None
    header, separator, (_, *rows) = reading
    data, rest = [row for row, _ in rows], b"".join(lines[1:HEAD_ROWS])
    named = header.row == 0 and header.merit[0] == len({*expected}) > 0
    widths = {*map(len, data), lines[-1].count(separator.encode()) + 1}
    if not (named and widths == {header.width} and any(map(all, data))):
        return None
    # Among commas, a number that holds one is quoted.
    if b"." not in rest and (b'"' if separator == "," else b",") not in rest:
        return reading
    dotted = _decimal_marks(data, separator)[0] == "." and not _MAY_GROUP.search(rest)
    return reading if dotted else None


def _refuse_spaces(lines: list[bytes], width: int, options: ReadOptions) -> None:
    """Spaces are never guessed to separate, since they also group digits and part words."""
    rows = [row for row, _ in islice(split_rows(lines, " "), HEAD_ROWS) if row]
    last = rows[len(rows) // 2 :]
    fields = len(last[0]) if last else 0
    numbers = [sum(map(bool, map(NUMBER.fullmatch, row))) for row in last]
    if fields > width and {*map(len, last)} == {fields} and 2 * max(numbers) >= fields:
        headless = not options.columns and any(map(NUMBER.fullmatch, rows[0]))
        raise UnusableError(
            "wrong_separator",
            'The values seem to be separated by spaces. Give separator=" "'
            + f" and, if there is no header, {fields} names in columns" * headless
            + " and row_names=true" * (not headless and len(rows[0]) == fields - 1)
            + ".",
        )


def _end_of_row(source: Source, start: int, separator: str, count: int) -> int:
    check, end = checkpoint.get(), start

    def lines() -> Iterator[bytes]:
        nonlocal end
        while piece := source.read(end, MAX_LINE_BYTES).splitlines(keepends=True):
            check()
            for line in piece[:-1] or piece:
                end += len(line)
                yield line

    deque(islice((row for row, _ in split_rows(lines(), separator) if used_width(row)), count), 0)
    return end


def _start_of_notes(source: Source, data_start: int, separator: str, width: int) -> int:
    """Notes start with a line of words alone, and no line after it is as wide as the table."""
    start = max(data_start, source.size - _HEAD_BYTES)
    lines = source.read(start, _HEAD_BYTES).splitlines(keepends=True)
    last = next((line for line in reversed(lines) if line.strip()), b"")
    if last.count(separator.encode()) >= width - 1 and b'"' not in last:
        return source.size
    if start > data_start:
        start += len(lines.pop(0))
    notes, before = len(lines), 0
    with suppress(ServiceError):
        for row, read in split_rows(lines, separator):
            if len(row) >= width and used_width(row):
                notes = len(lines)
            elif len(row) == used_width(row) == 1 and not _DATA_CELL.fullmatch(row[0]):
                # A last line of one word with no line end may be a row that was cut short.
                cut = lines[before] == lines[before].rstrip() and " " not in row[0]
                notes = notes if cut else min(notes, before)
            before = read
        return start + sum(map(len, lines[:notes]))
    return source.size


def _trimmed(source: Source, end: int, blanks: str) -> int:
    """Where the last line before `end` ends that holds more than `blanks`."""
    start = max(0, end - _HEAD_BYTES)
    tail = source.read(start, end - start)
    used = len(tail.rstrip(f"{blanks}\r\n".encode()))
    return start + used + len(tail[used:].splitlines()[0] if used < len(tail) else b"")


def _rank(header: Header) -> tuple[int, bool, float, int]:
    found, agreement, width = header.merit
    # Any separator reads a file as one consistent column, so that proves nothing.
    return found, width > 1 and agreement >= 0.5, agreement if found else 0, width


def _head_lines(source: Source, start: int) -> list[bytes]:
    size = _HEAD_BYTES
    while True:
        data = source.read(start, size)
        lines = data.splitlines(keepends=True)
        if len(data) < size:
            return lines[: 10 * HEAD_ROWS]
        if len(lines) > 20 or size >= MAX_LINE_BYTES:
            return lines[: min(max(1, len(lines) - 1), 10 * HEAD_ROWS)]
        size *= 4


def _decimal_marks(rows: list[list[str]], separator: str) -> tuple[str | None, str | None]:
    """The mark that the cells show, and the one to assume otherwise."""
    marked = [cell.strip() for cell in chain.from_iterable(rows) if "." in cell or "," in cell]
    text = " ".join(marked)
    # Without a comma, the first cell that can only hold a decimal dot nearly always comes at once.
    for count in (_VOTING_CELLS,) if "," in text else (3, _VOTING_CELLS):
        spellings = [*filter(None, map(spelled, marked[:count]))]
        if mark := likelier_decimal(votes := decimal_votes((each, 1) for each in spellings)):
            break
    if separator == "," and mark != ".":
        # Among plain dots, a quoted "1,2" is more likely a list than a number.
        dots = any(each.readings[0] == Marks(".", None) for each in spellings)
        if dots and not any(each.readings == [Marks(",", ".")] for each in spellings):
            mark = "." if votes["."] else None
    columns = ([*map(str.strip, column)] for column in zip(*rows, strict=False))
    if mark != "," and THREE_PLACES.search(text) and any(map(has_grouping_dots, columns)):
        return None, None
    # Semicolons come from locales where 1.234 is a thousand, so there nothing is assumed.
    return mark, None if separator == ";" else "."
