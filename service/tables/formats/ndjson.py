"""One JSON object a line."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import json

from fitline.options import ReadOptions
from service.runtime.errors import MalformedError, RowError, TooLargeError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.formats.json_numbers import record_grid
from service.tables.formats.json_scan import MAX_VALUE_BYTES, checked_for_repeats, count_byte
from service.tables.formats.python_rows import MAX_BATCH_CELLS, PythonBatch, record_keys
from service.tables.limits import check_size, claim_reading
from service.tables.table import ArrowBatch, Batch, Load, Source, Table
from service.tables.text import as_utf8, text_start, undecodable
from solvers.linalg.threads import ordered_map

_PIECE_BYTES = MIB
_TYPING_BYTES = 8192
_COLUMN_BYTES = 5000


class _Piece(NamedTuple):
    names: list[str]
    batch: Batch
    size: int


class NdjsonTable(Table):
    parallel = rounds_long_integers = True

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
    ) -> None:
        source = as_utf8(source, options.encoding, workspace)
        self._source, self._indices = source, dict[str, int]()
        # A key may first appear on the last line, so the names take a pass of their own.
        # What it parses is kept for the next while there is room.
        self._parsed: list[_Piece] = []
        rows, room = 0, True
        claim_reading(workspace, source.size // 2, 0)
        try:
            for piece in ordered_map(_parse, self._pieces()):
                for key in piece.names:
                    self._indices.setdefault(key, len(self._indices))
                rows += piece.batch.rows
                check_size(rows, len(self._indices), workspace.settings)
                claim_reading(workspace, source.size // 2, len(self._indices), _COLUMN_BYTES)
                if room := room and workspace.try_hold(piece.size):
                    self._parsed.append(piece)
        except RowError as error:
            raise MalformedError(error.code, error.at(rows).detail) from None
        self._parsed = self._parsed if room else []
        self.names, self.width = list(self._indices), len(self._indices)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        for piece in self._parsed or self._pieces():
            yield partial(self._load, piece)

    def _load(self, piece: _Piece | bytes) -> Batch:
        names, batch, _ = _parse(piece) if isinstance(piece, bytes) else piece
        if names == list(self._indices):
            return batch
        columns = {self._indices[name]: batch.column(index) for index, name in enumerate(names)}
        return ArrowBatch(columns, batch.rows)

    def _pieces(self) -> Iterator[bytes]:
        source = self._source
        at = text_start(source)
        while at < source.size:
            for size in (_PIECE_BYTES, MAX_VALUE_BYTES):
                data = source.read(at, size)
                end = (
                    len(data)
                    if len(data) < size
                    else data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
                )
                if end:
                    break
            else:
                raise TooLargeError("value_too_long", f"The line at byte {at:,} is over 8 MiB.")
            at += end
            self.progress = at / source.size
            yield data[:end]


def _parse(data: bytes) -> _Piece:
    if (grid := record_grid(data)) is not None:
        names, numbers = grid
        return _Piece(names, numbers, 8 * numbers.matrix.size)
    parsed = _parse_columns(data)
    batch = ArrowBatch(dict(enumerate(parsed.columns)), parsed.num_rows)
    size = parsed.get_total_buffer_size() + 500 * parsed.num_columns
    return _Piece(parsed.column_names, batch, size)


def _parse_columns(data: bytes) -> Any:
    """A record batch: by Arrow if the records are flat and like the first few, else one by one."""
    first = _parse_each(data[: data.find(b"\n", _TYPING_BYTES) + 1] or data)
    objects = count_byte(data, b"{")
    if (
        first.num_rows < objects <= MAX_BATCH_CELLS // max(1, first.num_columns)
        and not any(pa.types.is_decimal(kind) for kind in first.schema.types)
        and b"[" not in data
    ):
        with suppress(pa.ArrowException):
            table = json.read_json(
                pa.py_buffer(data),
                json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                json.ParseOptions(first.schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
            if table.num_rows == objects and not any(map(_may_be_rounded, table.columns)):
                return table.combine_chunks().to_batches()[0]
    return first if len(data) <= _TYPING_BYTES else _parse_each(data)


def _may_be_rounded(column: Any) -> bool:
    """Arrow reads a long integer among floats as a float, and takes NaN, which is not JSON."""
    if column.type != pa.float64():
        return False
    values = (column.drop_null() if column.null_count else column).to_numpy()
    return not (np.abs(values) < 2.0**53).all()


def _parse_each(data: bytes) -> Any:
    records: list[Any] = []
    for line in filter(bytes.strip, data.splitlines()):
        try:
            records.append(checked_for_repeats(line, orjson.loads(line)))
        except orjson.JSONDecodeError as error:
            if "UTF-8" in error.msg:
                raise undecodable() from None
            detail = f"the line is not a whole JSON object: {error.msg}."
            raise RowError("malformed_json", len(records), detail) from None
    names = record_keys(records)
    columns = PythonBatch(records, names).compact(range(len(names))).columns
    rows = pa.record_batch([pa.nulls(len(records))], names=[""]).select([])
    return pa.record_batch(list(columns.values()), names=names) if names else rows
