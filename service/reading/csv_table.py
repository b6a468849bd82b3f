"""CSV and TSV, cut at record ends so that the lanes parse pieces side by side."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fitline.options import ReadOptions
from service.reading.csv_dialect import MAX_LINE_BYTES, sniff, split_rows
from service.reading.header import check_last_row, used_width
from service.reading.numbers import NUMBER_GAPS
from service.reading.table import ArrowBatch, Load, Source, Table
from service.runtime.errors import MalformedError, RowError, TooLargeError
from service.runtime.settings import MIB
from solvers.arrays import Indices

# The first piece is small because it is parsed twice: once to learn the columns' kinds.
_FIRST_PIECE_BYTES, _PIECE_BYTES = 64 * 1024, 2 * MIB
_TAIL_BYTES = 64 * 1024
_QUOTE = ord('"')


class CsvTable(Table):
    spreadsheet = parallel = True

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], usual_separator: str
    ) -> None:
        self._source, self._options = source, options
        self._dialect = dialect = sniff(source, options, expected, usual_separator)
        self.names, self.width, self.decimal = dialect.names, dialect.width, dialect.decimal
        self._keys = [str(index) for index in range(dialect.fields)]

    def check_totals(self) -> None:
        dialect, source = self._dialect, self._source
        start = max(dialect.data_start, source.size - _TAIL_BYTES)
        lines = source.read(start, _TAIL_BYTES).splitlines()[start > dialect.data_start :]
        rows = [row for row, _ in split_rows(lines, dialect.separator) if used_width(row)]
        if rows:
            check_last_row(rows[-1], rows[:-1] + dialect.first_rows[:-1])

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        source, at, size = self._source, self._dialect.data_start, _FIRST_PIECE_BYTES
        while at < source.size:
            data = source.read(at, size)
            last = at + len(data) == source.size
            end = _last_record_end(data, self._dialect.separator, last)
            if end:
                yield partial(self._parse, memoryview(data)[:end], numbers, others)
                at, size = at + end, max(size, _PIECE_BYTES, min(2048 * self.width, MAX_LINE_BYTES))
                self.progress = at / source.size
            elif last:
                raise MalformedError(
                    "malformed_csv",
                    f"A quote in the row at byte {at:,} is never closed. "
                    "The file is truncated, or a quote inside a field is not doubled.",
                )
            elif size >= MAX_LINE_BYTES:
                raise TooLargeError(
                    "value_too_long",
                    f"The row at byte {at:,} is over {MAX_LINE_BYTES // MIB} MiB long. "
                    "Look for a quote that is never closed.",
                )
            else:
                size *= 4

    def _parse(
        self, data: memoryview, numbers: Collection[int], others: Collection[int]
    ) -> ArrowBatch:
        """Three readings, each slower and more forgiving than the one before."""
        if not self._dialect.padded_quotes:
            with suppress(pa.ArrowInvalid):
                if typed := self._parse_typed(data, numbers, others):
                    return typed
            with suppress(pa.ArrowInvalid):
                if text := self._parse_text(data):
                    return text
        return self._parse_uneven(data)

    def _read(self, data: memoryview, types: dict[int, Any], **convert: Any) -> dict[int, Any]:
        keys = [self._keys[index] for index in types]
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=self._dialect.separator, newlines_in_values=True),
            csv.ConvertOptions(
                include_columns=keys,
                column_types=dict(zip(keys, types.values(), strict=True)),
                **convert,
            ),
        )
        return {
            index: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for index, column in zip(types, table.columns, strict=True)
        }

    def _parse_typed(
        self, data: memoryview, numbers: Collection[int], others: Collection[int]
    ) -> ArrowBatch | None:
        """Only the wanted columns, with numbers converted as they are read."""
        types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(others, pa.string())
        typed = [index for index in numbers if index not in others]
        if not typed or self._options.thousands:
            return None
        # Trailing fields must be empty, which is all that the null type accepts.
        types |= dict.fromkeys(range(self.width, self._dialect.fields), pa.null())
        columns = self._read(
            data,
            types,
            null_values=[*NUMBER_GAPS, *(self._options.missing_values or ())],
            # While the mark is in doubt, only whole numbers pass.
            decimal_point=self.decimal or "\x01",
        )
        gaps = all(columns[index].null_count for index in typed)
        if gaps and pc.any(reduce(pc.and_, (columns[i].is_null() for i in typed))).as_py():
            return None  # Perhaps a row of separators only; the other columns will tell.
        return ArrowBatch(columns, len(columns[typed[0]]))

    def _parse_text(self, data: memoryview) -> ArrowBatch | None:
        columns = self._read(data, dict.fromkeys(range(self._dialect.fields), pa.string()))
        blank = None
        for index, column in reversed(columns.items()):
            empty = pc.equal(pc.utf8_trim_whitespace(column), "")
            if index >= self.width and empty.false_count:
                return None
            blank = empty if blank is None else pc.and_(blank, empty)
            if not blank.true_count:
                return ArrowBatch(columns, len(column))
        assert blank is not None
        kept = {index: column.filter(pc.invert(blank)) for index, column in columns.items()}
        return ArrowBatch(kept, blank.false_count, blank.true_count)

    def _parse_uneven(self, data: memoryview) -> ArrowBatch:
        rows: list[list[str]] = []
        blank = 0
        for row, _ in split_rows(bytes(data).splitlines(keepends=True), self._dialect.separator):
            if not used_width(row):
                blank += len(row) > 1
            elif used_width(row) <= self.width <= len(row):
                rows.append(row)
            else:
                cause = (
                    "a separator inside a value that is not quoted"
                    if len(row) > self.width
                    else "a truncated file, a missing separator or a note below the table"
                )
                raise RowError(
                    "ragged_rows",
                    len(rows),
                    f"it has {len(row):,} fields, but the header has {self.width:,}. "
                    f"Look for {cause}.",
                )
        columns = {j: pa.array([row[j] for row in rows], pa.string()) for j in range(self.width)}
        return ArrowBatch(columns, len(rows), blank)


def _last_record_end(data: bytes, separator: str, at_end: bool) -> int:
    """The position after the last whole record, or 0."""
    quotes = _quotes_that_count(data, separator) if b'"' in data else np.empty(0, np.intp)
    if at_end and len(quotes) % 2 == 0:
        return len(data)
    end = len(data)
    while True:
        newline = data.rfind(b"\n", 0, end)
        end = max(newline, data.rfind(b"\r", newline + 1, end))
        before = int(np.searchsorted(quotes, end))
        if before % 2 == 0:
            return end + 1
        end = int(quotes[before - 1])


def _quotes_that_count(data: bytes, separator: str) -> Indices:
    """Positions of the quotes that open or close a field; the one in `5" pipe` does neither."""
    array = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(array == _QUOTE)
    leads = np.zeros(256, bool)
    leads[list(f"{separator}\r\n".encode())] = True
    before = array[quotes - 1]
    starts_field = leads[before] | (quotes == 0) | ((before == ord(" ")) & leads[array[quotes - 2]])
    if (starts_field | (before == _QUOTE))[::2].all():
        return quotes
    counted: list[int] = []
    for position, starts in zip(quotes.tolist(), starts_field.tolist(), strict=True):
        if len(counted) % 2 or starts or counted[-1:] == [position - 1]:
            counted.append(position)
    return np.array(counted, np.intp)
