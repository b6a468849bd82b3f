"""Parquet and Arrow IPC. Their readers trust the file, so every batch is validated."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from service.runtime.errors import MalformedError, TooLargeError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.formats.ipc_sizes import decompressed_sizes
from service.tables.limits import check_size, claim_reading
from service.tables.table import BATCH_CELLS, ArrowBatch, Load, Source, Table

# A Parquet page is decoded whole, and only its row group's size is known beforehand.
_MAX_INFLATED_BYTES, _MAX_INFLATION = 256 * MIB, 50
# With fewer rows, the work for each batch outweighs that for its values.
_LONG_BATCH_ROWS = 10_000
_FOOTER_INFLATION, _COLUMN_BYTES = 10, 12_000
# In nanoseconds, which is the default, the years after 2262 wrap round.
_INT96_UNIT = "us"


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
    return max(1, min(BATCH_CELLS // max(columns, 1), 1 << 17))


def _validated(name: str, columns: dict[int, Any], rows: int) -> ArrowBatch:
    with _reading(name):
        for column in columns.values():
            column.validate(full=True)
    return ArrowBatch(columns, rows)


class ParquetTable(Table):
    parallel = True

    def __init__(self, source: Source, workspace: Workspace, groups: range | None = None) -> None:
        self._source = source
        footer = int.from_bytes(source.read(max(0, source.size - 8), 4), "little")
        workspace.reserve_at_least(
            _FOOTER_INFLATION * min(footer, source.size), "Parquet's metadata"
        )
        with _reading("Parquet"):
            file = pq.ParquetFile(source.arrow_file(), coerce_int96_timestamp_unit=_INT96_UNIT)
            self._metadata, self._schema = file.metadata, file.schema_arrow
            self.names, self.width = self._schema.names, len(self._schema)
            self._groups = range(file.num_row_groups) if groups is None else groups
            parts = [file.metadata.row_group(index) for index in self._groups]
            self.group_rows = [part.num_rows for part in parts]
            inflated = max((part.total_byte_size for part in parts), default=0)
        self.index_columns = _pandas_index(self._schema)
        check_size(sum(self.group_rows), self.width, workspace.settings)
        claim_reading(workspace, sum(self.group_rows) * self.width, self.width, _COLUMN_BYTES)
        if inflated > max(_MAX_INFLATED_BYTES, _MAX_INFLATION * source.size):
            raise TooLargeError(
                "too_many_cells",
                f"A Parquet row group inflates to {inflated // MIB:,} MiB, over {_MAX_INFLATION} "
                "times the file. Write it with smaller row groups.",
            )

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        fields = {index: self._schema.field(index) for index in {*numbers, *others}}
        # As dictionaries, a long text repeated in every row is decoded once.
        texts = [field.name for field in fields.values() if _is_text(field.type)]
        done, total = 0, sum(self.group_rows)
        with _reading("Parquet"):
            file = pq.ParquetFile(
                self._source.arrow_file(),
                metadata=self._metadata,
                read_dictionary=texts,
                coerce_int96_timestamp_unit=_INT96_UNIT,
                pre_buffer=False,
                buffer_size=MIB // 4,
            )
            for batch in file.iter_batches(
                _batch_rows(len(fields)), list(self._groups), [f.name for f in fields.values()]
            ):
                columns = {index: batch.column(field.name) for index, field in fields.items()}
                done += batch.num_rows
                self.progress = done / max(total, done, 1)
                self._source.drop_pages()
                yield partial(_validated, "Parquet", columns, batch.num_rows)

    def is_dictionary(self, index: int) -> bool:
        field = self._schema.field(index)
        return pa.types.is_dictionary(field.type) or field.name in self._pandas_categories

    @cached_property
    def _pandas_categories(self) -> set[str]:
        """Arrow reads back only dictionaries of text; pandas notes those of numbers too."""
        with suppress(ValueError, TypeError, KeyError):
            columns = self._schema.pandas_metadata["columns"]
            return {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
        return set()


def _pandas_index(schema: Any) -> set[str]:
    with suppress(ValueError, TypeError, KeyError):
        return {name for name in schema.pandas_metadata["index_columns"] if type(name) is str}
    return set()


def _is_text(kind: Any) -> bool:
    return kind in (
        pa.string(),
        pa.large_string(),
        pa.binary(),
        pa.large_binary(),
        pa.string_view(),
    )


class IpcTable(Table):
    """Reads in place, so one uncompressed record batch may be larger than memory."""

    parallel = True

    def __init__(self, source: Source, workspace: Workspace) -> None:
        self._source, self._settings = source, workspace.settings
        self._is_file = source.read(0, 6) == b"ARROW1"
        with _reading("Arrow"):
            self._schema = self._open().schema
            self.names, self.width = self._schema.names, len(self._schema)
            dictionaries, batch = decompressed_sizes(source, self._is_file)
        self.index_columns = _pandas_index(self._schema)
        self._compressed = bool(dictionaries or batch)
        source.drop_pages()
        claim_reading(workspace, source.size + batch, self.width)
        workspace.reserve(dictionaries + 2 * batch, "Decompressing the largest record batch")

    def _open(self) -> Any:
        return (pa.ipc.open_file if self._is_file else pa.ipc.open_stream)(
            self._source.arrow_file()
        )

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        wanted, rows = {*numbers, *others}, 0
        step = _batch_rows(len(wanted))
        with _reading("Arrow"):
            batches = reader = self._open()
            if self._is_file:
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                batch.validate()
                if not rows:
                    long = batch.num_rows >= _LONG_BATCH_ROWS
                    self.cheap_to_reread = long and not (others or self._compressed)
                rows += batch.num_rows
                check_size(rows, self.width, self._settings)
                for first in range(0, batch.num_rows, step):
                    piece = batch.slice(first, step)
                    self._source.drop_pages()
                    columns = {index: piece.column(index) for index in wanted}
                    yield partial(_validated, "Arrow", columns, piece.num_rows)

    def is_dictionary(self, index: int) -> bool:
        return bool(pa.types.is_dictionary(self._schema.field(index).type))
