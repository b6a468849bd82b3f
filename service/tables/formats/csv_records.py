"""Cutting CSV text into records: finding where they end, and splitting them into fields."""

import csv
from collections.abc import Iterable, Iterator

import numpy as np

from service.runtime.errors import MalformedError, TooLargeError
from service.runtime.settings import MIB
from service.tables.text import undecodable
from solvers.linalg.arrays import Indices

MAX_LINE_BYTES = 8 * MIB
_QUOTE, _SPACE, _LINE_FEED, _RETURN = b'" \n\r'
csv.field_size_limit(MAX_LINE_BYTES)


def row_too_long() -> TooLargeError:
    return TooLargeError(
        "value_too_long",
        f"A row is over {MAX_LINE_BYTES // MIB} MiB long. Look for a quote that is never closed.",
    )


def split_rows(lines: Iterable[bytes], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row, with the number of lines read so far."""
    if separator == " ":  # Runs of them are skipped below.
        lines = (line.replace(b"\t", b" ").strip() + b"\n" for line in lines)
    reader = csv.reader(map(bytes.decode, lines), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield row, reader.line_num
    except UnicodeDecodeError:
        raise undecodable() from None
    except csv.Error as error:
        if "field limit" in str(error):
            raise row_too_long() from None
        raise MalformedError("malformed_csv", f"The text is not CSV: {error}.") from None


def single_spaced(data: memoryview) -> memoryview | None:
    """The lines with one space between their fields, and none outside. None if they have quotes."""
    text = np.frombuffer(bytes(data).replace(b"\t", b" "), np.uint8)
    if (text == _QUOTE).any():
        return None
    spaces = text == _SPACE
    in_field = ~(spaces | (text == _LINE_FEED) | (text == _RETURN))
    # The first of each run stays if a field comes before it, and then if one comes after it.
    kept = ~spaces | np.append(False, in_field[:-1])
    text, spaces, in_field = text[kept], spaces[kept], in_field[kept]
    return memoryview(text[~spaces | np.append(in_field[1:], False)])


def unclosed_quote(position: int) -> MalformedError:
    return MalformedError(
        "malformed_csv",
        f"The quote near byte {position:,} is never closed. "
        "The file is truncated, or a field starts with a quote that was not doubled.",
    )


def last_record_end(data: bytes, separator: str, offset: int, at_end: bool) -> int:
    """The position after the last whole record, or 0. `offset` is where `data` is in its file."""
    quotes = np.empty(0, np.intp)
    if b'"' in data:
        edges = np.zeros(256, bool)
        edges[list(f"{separator}\r\n".replace(" ", " \t").encode())] = True
        quotes = _quotes_that_count(np.frombuffer(data, np.uint8), edges)
        # A stray quote pairs with the next one, and would swallow the rows in between.
        after = np.frombuffer(data, np.uint8).take(quotes[1::2] + 1, mode="clip")
        for pair in np.flatnonzero(~edges[after] & (after != _QUOTE) & (after != _SPACE)):
            start, stop = quotes[2 * pair : 2 * pair + 2]
            if len(data[start:stop].splitlines()) > 1:
                raise unclosed_quote(offset + start)
    if at_end:
        if len(quotes) % 2:
            raise unclosed_quote(offset + quotes[-1])
        return len(data)
    end = len(data) - 1  # The last byte may be the first half of a CRLF.
    while True:
        newline = data.rfind(b"\n", 0, end)
        end = max(newline, data.rfind(b"\r", newline + 1, end))
        before = int(np.searchsorted(quotes, end))
        if before % 2 == 0:
            return end + 1 + (data[end : end + 2] == b"\r\n")
        end = int(quotes[before - 1])


def _quotes_that_count(array: np.ndarray, edges: np.ndarray) -> Indices:
    """Positions of the quotes that open or close a field; the one in `5" pipe` does neither."""
    quotes = np.flatnonzero(array == _QUOTE)
    before, earlier = (array.take(quotes - back, mode="clip") for back in (1, 2))
    starts_field = edges[before] | (quotes == 0) | ((before == _SPACE) & edges[earlier])
    if (starts_field | (before == _QUOTE))[::2].all():
        return quotes
    counted: list[int] = []
    for position, starts in zip(quotes.tolist(), starts_field.tolist(), strict=True):
        if len(counted) % 2 or starts or counted[-1:] == [position - 1]:
            counted.append(position)
    return np.array(counted, np.intp)
