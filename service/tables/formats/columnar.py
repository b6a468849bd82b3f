"""Parquet and Arrow IPC. Their readers trust the file, so every batch is validated."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fitline.options import ReadOptions
from service.runtime.errors import MalformedError, TooLargeError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.cells.columns import NUMBER_TYPES, TEXT_TYPES, is_extension, is_nested
from service.tables.formats.ipc_sizes import decompressed_sizes
from service.tables.limits import check_size, claim_reading
from service.tables.table import BATCH_CELLS, ArrowBatch, Load, Source, Table

# A Parquet page is decoded whole, and only its row group's size is known beforehand.
_MAX_INFLATED_BYTES, _MAX_INFLATION = 256 * MIB, 50
# With fewer rows, the work for each batch outweighs that for its values.
_LONG_BATCH_ROWS = 10_000
_JOINED_BYTES = 8 * MIB
_FOOTER_INFLATION, _COLUMN_BYTES = 10, 12_000
# In nanoseconds, which is the default, the years after 2262 wrap round.
_INT96_UNIT = "us"
_TEXT_TYPES = {kind.id for kind in (*TEXT_TYPES, pa.binary(), pa.large_binary())}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, IndexError, EOFError):
        raise MalformedError(
            f"malformed_{name.lower()}",
            f"The body is not valid {name} data: it is truncated, damaged or in another format.",
        ) from None


def _batch_rows(columns: int) -> int:
    """A power of two, which is the room that Arrow makes for a column."""
    return 1 << min(max(0, round(math.log2(BATCH_CELLS / max(columns, 1)))), 17)


def _validated(name: str, batch: ArrowBatch) -> ArrowBatch:
    with _reading(name):
        for column in batch.columns.values():
            column.validate(full=True)
    return batch


def _loads(name: str, pieces: Iterable[ArrowBatch], most_rows: int) -> Iterator[Load]:
    """Short pieces are joined, since the work for each batch would outweigh that for its values."""
    waiting: list[ArrowBatch] = []
    rows = size = 0
    for piece in pieces:
        columns = piece.columns.values()
        short = piece.rows < min(_LONG_BATCH_ROWS, most_rows // 2)
        if joins := short and not any(is_nested(c) or is_extension(c) for c in columns):
            # Joining trusts the offsets.
            waiting.append(_validated(name, piece))
            rows, size = rows + piece.rows, size + sum(c.get_total_buffer_size() for c in columns)
        if not joins or 2 * rows >= most_rows or size >= _JOINED_BYTES:
            yield from _joined(waiting)
            waiting, rows, size = [], 0, 0
        if not joins:
            yield partial(_validated, name, piece)
    yield from _joined(waiting)


def _joined(pieces: list[ArrowBatch]) -> list[ArrowBatch]:
    if len(pieces) > 1:
        with suppress(pa.ArrowException):  # As when dictionaries outgrow their type of index.
            parts = {j: [each.columns[j] for each in pieces] for j in pieces[0].columns}
            columns = {j: pa.concat_arrays(each) for j, each in parts.items()}
            return [ArrowBatch(columns, sum(each.rows for each in pieces))]
    return pieces


class _TypedTable(Table):
    """A table whose Arrow schema gives each column's type."""

    parallel = True
    _format: str

    def _describe(self, schema: Any) -> None:
        self._names, self._types = schema.names, schema.types
        self.names, self.width = self._names, len(self._names)
        categories: set[str] = set()
        with suppress(ValueError, TypeError, KeyError):
            pandas = schema.pandas_metadata
            self.index_columns = {name for name in pandas["index_columns"] if type(name) is str}
            # Parquet gives back only dictionaries of text; pandas notes those of numbers too.
            marked = (each for each in pandas["columns"] if each["pandas_type"] == "categorical")
            categories = {each["field_name"] for each in marked}
        self.category_columns = {
            index
            for index, kind in enumerate(self._types)
            if pa.types.is_dictionary(kind) or self._names[index] in categories
        }
        extensions = ((each.metadata or {}).get(b"ARROW:extension:name") for each in schema)
        self.period_columns = {j for j, name in enumerate(extensions) if name == b"pandas.period"}

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        wanted = {*numbers, *others}
        most = _batch_rows(len(wanted))
        return _loads(self._format, self._pieces(wanted, most, plain=not others), most)

    @abstractmethod
    def _pieces(self, wanted: set[int], most_rows: int, *, plain: bool) -> Iterator[ArrowBatch]:
        """Not yet validated. `plain` says that only numbers are wanted."""

    def plain_columns(self) -> Collection[int]:
        return {index for index, kind in enumerate(self._types) if kind.id in NUMBER_TYPES}


class ParquetTable(_TypedTable):
    _format = "Parquet"

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
    ) -> None:
        self._source = source
        footer = int.from_bytes(source.read(max(0, source.size - 8), 4), "little")
        workspace.reserve_at_least(
            _FOOTER_INFLATION * min(footer, source.size), "Parquet's metadata"
        )
        with _reading("Parquet"):
            self._file = self._open()
            self._describe(self._file.schema_arrow)
            metadata = self._file.metadata
            # The row groups to read. A worker narrows them to its share.
            self.groups = range(metadata.num_row_groups)
            parts = [metadata.row_group(index) for index in self.groups]
            self.group_rows = [part.num_rows for part in parts]
            inflated = max((part.total_byte_size for part in parts), default=0)
        check_size(sum(self.group_rows), self.width, workspace.settings)
        claim_reading(workspace, sum(self.group_rows) * self.width, self.width, _COLUMN_BYTES)
        if inflated > max(_MAX_INFLATED_BYTES, _MAX_INFLATION * source.size):
            raise TooLargeError(
                "too_many_cells",
                f"A Parquet row group inflates to {inflated // MIB:,} MiB, over {_MAX_INFLATION} "
                "times the file. Write it with smaller row groups.",
            )

    def _open(self, **options: Any) -> Any:
        file = self._source.arrow_file()
        return pq.ParquetFile(
            file,
            coerce_int96_timestamp_unit=_INT96_UNIT,
            pre_buffer=False,
            # With no buffer, a whole column is read at once. From memory, that copies nothing.
            buffer_size=0 if isinstance(file, pa.BufferReader) else MIB // 4,
            **options,
        )

    @cached_property
    def _reader(self) -> Any:
        """As dictionaries, a long text repeated in every row is decoded once."""
        kinds = zip(self._names, self._types, strict=True)
        texts = [name for name, kind in kinds if kind.id in _TEXT_TYPES]
        file = self._file
        return self._open(metadata=file.metadata, read_dictionary=texts) if texts else file

    def _pieces(self, wanted: set[int], most_rows: int, *, plain: bool) -> Iterator[ArrowBatch]:
        names = {index: self._names[index] for index in wanted}
        done, total = 0, sum(self.group_rows[group] for group in self.groups)
        self.passes_unkept = 2 if plain else 0
        with _reading("Parquet"):
            for batch in self._reader.iter_batches(
                most_rows,
                list(self.groups),
                list(names.values()),
                use_threads=total >= _LONG_BATCH_ROWS,
            ):
                columns = {index: batch.column(name) for index, name in names.items()}
                done += batch.num_rows
                self.progress = done / max(total, done, 1)
                self._source.drop_pages()
                yield ArrowBatch(columns, batch.num_rows)


class IpcTable(_TypedTable):
    """Reads in place, so one uncompressed record batch may be larger than memory."""

    _format = "Arrow"

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
    ) -> None:
        self._source, self._settings = source, workspace.settings
        self._is_file = source.read(0, 6) == b"ARROW1"
        with _reading("Arrow"):
            self._describe(self._open().schema)
            dictionaries, batch = decompressed_sizes(source, self._is_file)
        self._compressed = bool(dictionaries or batch)
        source.drop_pages()
        claim_reading(workspace, source.size + batch, self.width)
        workspace.reserve(dictionaries + 2 * batch, "Decompressing the largest record batch")

    def _open(self) -> Any:
        return (pa.ipc.open_file if self._is_file else pa.ipc.open_stream)(
            self._source.arrow_file()
        )

    def _pieces(self, wanted: set[int], most_rows: int, *, plain: bool) -> Iterator[ArrowBatch]:
        rows = 0
        with _reading("Arrow"):
            batches = reader = self._open()
            if self._is_file:
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                batch.validate()
                if not rows:
                    long = batch.num_rows >= _LONG_BATCH_ROWS
                    self.passes_unkept = math.inf if long and plain and not self._compressed else 0
                rows += batch.num_rows
                check_size(rows, self.width, self._settings)
                for first in range(0, batch.num_rows, most_rows):
                    piece = batch.slice(first, most_rows)
                    self._source.drop_pages()
                    columns = {index: piece.column(index) for index in wanted}
                    yield ArrowBatch(columns, piece.num_rows)
