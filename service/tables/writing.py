"""Writing a table as Arrow, Parquet or CSV, to a spool, batch by batch."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from fitline import media
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace

_FORMULA = r"^([\s\x{a0}\x{3000}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def write_batches(
    batches: Iterable[list[tuple[str, Any]]], media_type: str, workspace: Workspace
) -> Spool:
    """A column is a NumPy array with NaN for null, a list of text, or an Arrow array."""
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
    spool, writer, schema = workspace.spool(), None, None
    # Arrow writes to memory, which is drained to the spool after every batch.
    sink = io.BytesIO()
    for named in batches:
        names, columns = zip(*named, strict=True)
        arrays = [_arrow_column(column, media_type == media.CSV) for column in columns]
        titles = _as_text(pa.array(names)).to_pylist() if media_type == media.CSV else names
        batch = pa.record_batch(arrays, names=list(titles))
        if writer is None:
            schema = batch.schema
            writer = open_writer(sink, schema)
        writer.write_batch(batch if batch.schema == schema else _retyped(batch, schema))
        _drain(sink, spool)
    assert writer is not None
    writer.close()
    _drain(sink, spool)
    return spool


def _retyped(batch: Any, schema: Any) -> Any:
    """The first batch has fixed the types. A cast alone would turn the text 007 into 7."""
    import pyarrow as pa

    retyped = batch.cast(schema)
    pairs = zip(batch.columns, retyped.columns, strict=True)
    if not all(old.type == new.type or new.cast(old.type).equals(old) for old, new in pairs):
        raise pa.ArrowInvalid("A value would change.")
    return retyped


def _drain(sink: io.BytesIO, spool: Spool) -> None:
    spool.write(sink.getvalue())
    sink.seek(0)
    sink.truncate()


def _arrow_column(column: Any, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    if isinstance(column, np.ndarray):
        return pa.array(column, mask=np.isnan(column) if column.dtype.kind == "f" else None)
    from service.tables.cells.columns import as_one_type

    column = pa.array(column, pa.string()) if isinstance(column, list) else as_one_type(column)
    if for_spreadsheet:
        return _as_text(column.cast(pa.string()))
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _as_text(column: Any) -> Any:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _SIGNED_NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
