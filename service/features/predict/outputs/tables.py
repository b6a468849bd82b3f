"""A prediction's outputs as npy, Arrow, Parquet or CSV, written to a spool batch by batch."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from fitline import media
from fitline.npy import npy_header
from service.model.prediction import PREDICTIONS, Output, Prediction
from service.runtime.errors import UnusableError, listing
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace

_FORMULA = r"^([\s\x{a0}\x{3000}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def cannot_keep(names: list[str]) -> UnusableError:
    return UnusableError(
        "unusable_value",
        f"This format cannot hold the values of {listing(names)}: they are nested, or change type "
        "between rows. Send them as text, or accept another format.",
    )


def _flat_columns(prediction: Prediction, output: Output) -> list[tuple[str, Any]]:
    columns = [(name, column) for (group, name), column in output.items() if group == "kept"]
    columns.append(("prediction", output[PREDICTIONS]))
    columns += [(key[1], c) for key, c in output.items() if not key[0] and key != PREDICTIONS]
    if (baseline := prediction.baseline) is not None:
        columns.append(("baseline", np.full(len(output[PREDICTIONS]), baseline)))
    parts = [(f"contribution[{k[1]}]", c) for k, c in output.items() if k[0] == "contributions"]
    return columns + parts


def write_npy(
    prediction: Prediction, outputs: Iterator[Output], workspace: Workspace
) -> tuple[bytes, Spool]:
    """The header, and the values that follow it."""
    spool, rows, shape = workspace.spool(), 0, ()
    for output in outputs:
        array = output[PREDICTIONS]
        if len(output) > 1:
            if any(group == "kept" for group, _ in output):
                raise UnusableError(
                    "conflicting_option", "npy cannot hold keep. Accept CSV or Arrow."
                )
            array = np.column_stack([column for _, column in _flat_columns(prediction, output)])
        spool.write(array.astype("<f8", copy=False).tobytes())
        rows, shape = rows + len(array), array.shape[1:]
    return npy_header((rows, *shape)), spool


def write_table(
    prediction: Prediction, outputs: Iterator[Output], media_type: str, workspace: Workspace
) -> Spool:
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
    for output in outputs:
        names, columns = zip(*_flat_columns(prediction, output), strict=True)
        try:
            arrays = [_arrow_column(column, media_type == media.CSV) for column in columns]
            titles = _as_text(pa.array(names)).to_pylist() if media_type == media.CSV else names
            batch = pa.record_batch(arrays, names=list(titles))
            if writer is None:
                schema = batch.schema
                writer = open_writer(sink, schema)
            writer.write_batch(batch.cast(schema))
        except pa.ArrowException:
            raise cannot_keep([name for group, name in output if group == "kept"]) from None
        _drain(sink, spool)
    assert writer is not None
    writer.close()
    _drain(sink, spool)
    return spool


def _drain(sink: io.BytesIO, spool: Spool) -> None:
    spool.write(sink.getvalue())
    sink.seek(0)
    sink.truncate()


def _arrow_column(column: Any, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    if isinstance(column, np.ndarray):
        return pa.array(column, mask=np.isnan(column) if column.dtype != bool else None)
    from service.tables.cells.columns import as_one_type

    column = as_one_type(column)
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
