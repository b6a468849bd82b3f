"""CSV and TSV, cut at record ends so that the threads parse pieces side by side."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fitline.options import ReadOptions
from service.runtime.errors import EndOfTableError, RowError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.cells.columns import floats_of, try_cast
from service.tables.cells.numbers import without_gaps
from service.tables.cells.style import NUMBER_GAPS, Style
from service.tables.formats.csv_dialect import sniff
from service.tables.formats.csv_records import (
    MAX_LINE_BYTES,
    last_record_end,
    row_too_long,
    single_spaced,
    split_rows,
)
from service.tables.formats.header import check_ends, mentions_total, used_width
from service.tables.limits import check_size, claim_reading
from service.tables.table import ArrowBatch, Batch, Column, Load, Source, Table
from service.tables.text import as_utf8

# A pass that wants no numbers is there to learn the columns' kinds, so it starts small.
_FIRST_PIECE_BYTES, _PIECE_BYTES, _SPARE_BYTES = 64 * 1024, 2 * MIB, 4096
_TAIL_BYTES, _TAIL_LINES = 64 * 1024, 10
_COLUMN_BYTES = 2500
# Arrow's parser takes some 20 KB for each column.
_WIDE_COLUMNS = 2000
_PYTHON_CELLS = 50_000
_EMPTY = pa.scalar("")
_PLAIN_CELLS = {
    ".": re.compile(r"(-?\d+(\.\d+)?(e[-+]?\d+)?,)+", re.ASCII),
    None: re.compile(r"(-?\d+,)+", re.ASCII),
}


class CsvTable(Table):
    spreadsheet = parallel = True
    usual_separator = ","

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
    ) -> None:
        self._source, self._options = as_utf8(source, options.encoding, workspace), options
        self._dialect = dialect = sniff(self._source, options, expected, self.usual_separator)
        check_size(0, dialect.width, workspace.settings)
        claim_reading(workspace, source.size // 4, dialect.width, _COLUMN_BYTES)
        self.names, self.width, self.decimal = dialect.names, dialect.width, dialect.decimal
        self.usual_decimal, self.semicolons = dialect.usual_decimal, dialect.separator == ";"
        dotted = self.decimal is None and any("." in "".join(row) for row in dialect.first_rows)
        self.parsed_decimal = self.usual_decimal if dotted else self.decimal
        self._keys = [str(index) for index in range(dialect.fields)]

    def check_totals(self) -> None:
        dialect, source = self._dialect, self._source
        start = max(dialect.data_start, dialect.data_end - _TAIL_BYTES)
        tail = source.read(start, dialect.data_end - start)
        lines, whole = tail.splitlines(), start == dialect.data_start
        blanks = f'{dialect.separator} \t"'.encode()
        last = islice((line for line in reversed(lines) if line.strip(blanks)), _TAIL_LINES)
        ends = b" ".join(last).decode(errors="replace") + str(dialect.first_rows[:1])
        if not mentions_total(ends):
            return
        rows = [row for row, _ in split_rows(lines[not whole :], dialect.separator)]
        check_ends([row for row in rows if used_width(row)], [] if whole else dialect.first_rows)

    def plain_columns(self) -> Collection[int]:
        pattern, plain = _PLAIN_CELLS["." if self.decimal == "." else None], set()
        for index, cells in enumerate(zip(*self._dialect.first_rows, strict=False)):
            text = ",".join(cells) + ","
            # Whole numbers of one width may be postal codes.
            codes = "." not in text and len({*map(len, cells)}) == 1 and len(cells[0]) > 3
            if not codes and text.count(",") == len(cells) and pattern.fullmatch(text):
                plain.add(index)
        return plain

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        dialect = self._dialect
        at = dialect.data_start
        stop = dialect.blank_end if self.keeps_blank_rows else dialect.data_end
        most = max(_PIECE_BYTES, min(2048 * dialect.width, MAX_LINE_BYTES))
        # Pairs of equal pieces end together on the threads. Each is cut short at a row's end.
        pieces = 2 * math.ceil((stop - at) / (2 * most)) if stop - at > most // 4 else 1
        usual = (stop - at) // pieces + _SPARE_BYTES
        size = usual if numbers else _FIRST_PIECE_BYTES
        while at < stop:
            data = self._source.read(at, min(size, stop - at))
            if end := last_record_end(data, dialect.separator, at, at + len(data) == stop):
                yield partial(self._parse, memoryview(data)[:end], numbers, others)
                at, size = at + end, max(size, usual)
                self.progress = at / stop
            elif size >= MAX_LINE_BYTES:
                raise row_too_long()
            else:
                size = min(4 * size, MAX_LINE_BYTES)

    def _parse(self, data: memoryview, numbers: Collection[int], others: Collection[int]) -> Batch:
        """Three readings, each slower and more forgiving than the one before."""
        for regular in self._for_arrow(data) if self._dialect.width <= _WIDE_COLUMNS else ():
            with suppress(pa.ArrowInvalid):
                if typed := self._parse_typed(regular, numbers, others):
                    return typed
            with suppress(pa.ArrowInvalid):
                if text := self._parse_text(regular):
                    return text
        batch = self._parse_uneven(data)
        if not others:
            batch.parse_numbers(sorted(numbers), self.parsed_decimal)
        return batch

    def _for_arrow(self, data: memoryview) -> Iterator[memoryview]:
        """Two spaces may hold a gap, as pandas writes it, so they count as one only on a retry."""
        if not self._dialect.irregular:
            yield data
        if self._dialect.separator == " " and (single := single_spaced(data)):
            yield single

    def _read(self, data: memoryview, types: dict[int, Any], **convert: Any) -> dict[int, Any]:
        keys = [self._keys[index] for index in types]
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self._dialect.separator,
                newlines_in_values=True,
                # With one column, an empty line is how a gap is written.
                ignore_empty_lines=len(self._keys) > 1,
            ),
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
        if not types:
            return None
        # Trailing fields must be empty, which is all that the null type accepts.
        types |= dict.fromkeys(range(self._dialect.width, self._dialect.fields), pa.null())
        columns = self._read(
            data,
            types,
            null_values=[*NUMBER_GAPS, *(self._options.missing_values or ())],
            # While the mark is in doubt, only whole numbers pass.
            decimal_point=self.parsed_decimal or "\x01",
        )
        first = columns[next(iter(types))]
        if not typed:
            blank = _is_blank(first).true_count
        else:
            gaps = all(columns[index].null_count for index in typed)
            blank = gaps and reduce(pc.and_, (columns[i].is_null() for i in typed)).true_count
        # A row may be of separators only; the other columns will tell.
        return None if blank else ArrowBatch(columns, len(first))

    def _parse_text(self, data: memoryview) -> ArrowBatch | None:
        columns = self._read(data, dict.fromkeys(range(self._dialect.fields), pa.string()))
        blank = None
        for index, column in reversed(columns.items()):
            empty = _is_blank(column)
            if index >= self._dialect.width and empty.false_count:
                return None
            blank = empty if blank is None else pc.and_(blank, empty)
            if not blank.true_count:
                return ArrowBatch(columns, len(column))
        assert blank is not None
        if self.keeps_blank_rows:
            return ArrowBatch(columns, len(blank))
        kept = {index: column.filter(pc.invert(blank)) for index, column in columns.items()}
        return ArrowBatch(kept, blank.false_count, blank.true_count)

    def _ragged(self, row: list[str], index: int) -> RowError:
        dialect, used = self._dialect, used_width(row)
        expected = dialect.width if len(row) == dialect.fields else dialect.fields
        detail = f"it has {len(row):,} fields, but the table has {expected:,}. Look for "
        if len(row) <= dialect.fields and used <= dialect.width:
            detail += "a truncated file or a missing separator."
            return EndOfTableError("ragged_rows", index, detail)
        detail += "a separator inside a value that is not quoted."
        if all(len(each) == dialect.width + 1 for each in dialect.first_rows):
            detail += " If each row starts with its name, as in R, give row_names=true."
        return RowError("ragged_rows", index, detail)

    def _parse_uneven(self, data: memoryview) -> "_TextBatch":
        dialect, width, blank_rows = self._dialect, self._dialect.width, 0

        def rows() -> Iterator[list[str]]:
            nonlocal blank_rows
            split = split_rows(bytes(data).splitlines(keepends=True), dialect.separator)
            # An empty line is no row, unless there is only one column.
            lines = (row for row, _ in split if width == 1 or len(row) > 1 or used_width(row))
            for index, row in enumerate(lines):
                used = used_width(row)
                # A row of another length may have shifted, unless only trailing fields differ.
                trailing = used == width and len(row) <= dialect.most_fields
                if not used and self.keeps_blank_rows:
                    yield [""] * width
                elif not used:
                    blank_rows += 1
                elif trailing or (len(row) == dialect.fields and used <= width):
                    yield row[:width]
                else:
                    raise self._ragged(row, index - blank_rows)

        batch = _TextBatch(rows(), width)
        batch.blank_rows = blank_rows
        return batch


def _is_blank(text: Column) -> Column:
    return pc.equal(pc.utf8_trim_whitespace(text), _EMPTY)


class TsvTable(CsvTable):
    usual_separator = "\t"


class _TextBatch(Batch):
    """Rows that were split in Python, held in one array so that width costs nothing."""

    def __init__(self, rows: Iterable[list[str]], width: int) -> None:
        # They move to Arrow a few at a time, before Python's strings pile up.
        cells, arrays = chain.from_iterable(rows), [pa.array([], pa.string())]
        while some := list(islice(cells, _PYTHON_CELLS)):
            arrays.append(pa.array(some, pa.string()))
        self._cells = pa.concat_arrays(arrays)
        self._positions = np.arange(len(self._cells), dtype=np.int32).reshape(-1, width)
        self.rows = len(self._positions)

    def column(self, index: int) -> Column:
        return self._cells.take(self._positions[:, index].copy())

    def parse_numbers(self, indices: list[int], decimal: str | None) -> None:
        """Make a matrix of these columns, if all their cells are plain numbers or gaps."""
        text = without_gaps(self._cells.take(self._positions[:, indices].ravel()), Style())
        plain = decimal == "." or not pc.match_substring(text, ".").true_count
        if plain and (numbers := try_cast(text, pa.float64())) is not None:
            self.matrix = np.zeros(self._positions.shape)
            self.matrix[:, indices] = floats_of(numbers).reshape(self.rows, len(indices))
