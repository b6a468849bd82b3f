"""Writing a table as Arrow, Parquet or CSV, to a spool, batch by batch."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fitline import media
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace

# A column is a NumPy array with NaN for null, a list of text, or an Arrow array.
Named: TypeAlias = list[tuple[str, Any]]
_FORMULA = r"^([\s\x{a0}\x{3000}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def write_batches(batches: Iterable[Named], media_type: str, workspace: Workspace) -> Spool:
    """Except for CSV, each column must have the same type in every batch."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    open_writer = {
        media.CSV: csv.CSVWriter,
        media.PARQUET: lambda sink, schema: parquet.ParquetWriter(
            sink, schema, use_dictionary=False
        ),
        media.ARROW_STREAM: pa.ipc.new_stream,
        media.ARROW_FILE: pa.ipc.new_file,
    }[media_type]
    spool, writer = workspace.spool(), None
    # Arrow writes to memory, which is drained to the spool after every batch.
    sink = io.BytesIO()
    for named in batches:
        batch = _record_batch(named, for_spreadsheet=media_type == media.CSV)
        if writer is None:
            try:
                writer = open_writer(sink, batch.schema)
            except OSError as error:  # Parquet's way to refuse a type.
                raise pa.ArrowInvalid(error) from None
        writer.write_batch(batch)
        _drain(sink, spool)
    assert writer is not None
    writer.close()
    _drain(sink, spool)
    return spool


def with_common_types(batches: Iterable[Named], workspace: Workspace) -> Iterator[Named]:
    """JSON and xlsx cells can change type between batches, so all are seen before any is given."""
    import pyarrow as pa

    from service.tables.cells.columns import as_written

    spool, places = workspace.spool(), []
    seen: defaultdict[int, set[Any]] = defaultdict(set)
    for named in batches:
        batch = _record_batch(named, for_spreadsheet=False)
        with pa.ipc.new_stream(sink := io.BytesIO(), batch.schema) as writer:
            writer.write_batch(batch)
        places.append((spool.size, spool.write(sink.getvalue())))
        for index, column in enumerate(batch.columns):
            if column.null_count < len(column):
                seen[index].add(column.type)
    kinds = [_common_type(seen[index] or {kind}) for index, kind in enumerate(batch.schema.types)]

    def retyped(column: Any, kind: Any) -> Any:
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        return as_written(column) if kind == pa.string() else column.cast(kind)

    for place in places:
        batch = pa.ipc.open_stream(spool.read(*place)).read_next_batch()
        yield list(zip(batch.schema.names, map(retyped, batch.columns, kinds), strict=True))


def _common_type(kinds: set[Any]) -> Any:
    import pyarrow as pa

    if len(kinds) == 1:
        return next(iter(kinds))
    return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()


def _record_batch(named: Named, *, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    names, columns = zip(*named, strict=True)
    titles = _as_text(pa.array(names)).to_pylist() if for_spreadsheet else list(names)
    return pa.record_batch([_arrow_column(each, for_spreadsheet) for each in columns], titles)


def _drain(sink: io.BytesIO, spool: Spool) -> None:
    spool.write(sink.getvalue())
    sink.seek(0)
    sink.truncate()


def _arrow_column(column: Any, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    if isinstance(column, np.ndarray):
        return pa.array(column, mask=np.isnan(column) if column.dtype.kind == "f" else None)
    from service.tables.cells.columns import as_one_type, as_written

    column = pa.array(column, pa.string()) if isinstance(column, list) else as_one_type(column)
    if for_spreadsheet:
        return _as_text(as_written(column))
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _as_text(column: Any) -> Any:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _SIGNED_NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
