"""Writing a prediction's outputs in the format asked for, without holding them all in memory."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from fitline import media
from service.models.predicting import PREDICTIONS, Output, Prediction
from service.runtime.errors import UnusableError, listing
from service.runtime.notices import Notice
from service.runtime.scratch import Scratch
from service.runtime.spool import Spool
from service.runtime.timing import Stopwatch
from service.web.reply import Headers, Reply, dumps, timing_header

OFFERS = (media.JSON, media.NPY, media.ARROW_STREAM, media.ARROW_FILE, media.PARQUET, media.CSV)

_SENT_BYTES = 256 * 1024
_FORMULA = r"^([\s\x{a0}\x{3000}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def _json(
    prediction: Prediction, columns: Output, notices: list[Notice], timing: dict[str, float]
) -> bytes:
    document: dict[str, Any] = {"model": prediction.predictor.reference}
    for (group, name), column in columns.items():
        (document.setdefault(group, {}) if group else document)[name] = column
    if "contributions" in document:
        document["baseline"] = prediction.baseline
    document["warnings"], document["timing"] = notices, timing
    return dumps(document)


def _listed(output: Output) -> Output:
    """Arrow columns as lists, which JSON can take."""
    if len(output) == 1:
        return output
    return {key: _to_list(key[1], c) if key[0] == "kept" else c for key, c in output.items()}


def _to_list(name: str, column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError, KeyError):
        raise _cannot_keep([name]) from None


def _cannot_keep(names: list[str]) -> UnusableError:
    return UnusableError(
        "unusable_value",
        f"This format cannot hold the values of {listing(names)}: they are nested, or change type "
        "between rows. Send them as text, or accept another format.",
    )


def write_reply(
    prediction: Prediction,
    media_type: str,
    notices: list[Notice],
    scratch: Scratch,
    watch: Stopwatch,
) -> Reply:
    outputs = prediction.outputs(scratch.settings, watch)
    if media_type == media.JSON:
        columns, pieces = _json_columns(outputs, scratch)
    elif media_type == media.NPY:
        body, rest, size = _npy(prediction, outputs, scratch)
    else:
        spool = _table(prediction, outputs, media_type, scratch)
        body, rest, size = b"", spool.pieces(), spool.size
    notices, timing = prediction.notices() + notices, watch.report()
    if media_type == media.JSON:
        body, rest, size = _json(prediction, columns, notices, timing), None, 0
        if pieces is not None:
            body, rest, size = b"", pieces.spliced(body), pieces.size(body)
    content_type = media_type + "; charset=utf-8" if media_type == media.CSV else media_type
    return Reply(
        body,
        content_type,
        200,
        prediction_headers(prediction.predictor.reference, notices, timing),
        rest,
        size,
    )


def prediction_headers(model: str, notices: list[Notice], timing: dict[str, float]) -> Headers:
    headers = [(b"fitline-model", model.encode()), timing_header(timing)]
    if notices:
        headers.append((b"fitline-warnings", ", ".join(each["code"] for each in notices).encode()))
    return headers


def json_reply_body(
    prediction: Prediction, notices: list[Notice], scratch: Scratch, watch: Stopwatch
) -> bytes:
    """The JSON reply whole, to go inside another."""
    columns, pieces = _json_columns(prediction.outputs(scratch.settings, watch), scratch)
    body = _json(prediction, columns, prediction.notices() + notices, watch.report())
    return body if pieces is None else b"".join(pieces.spliced(body))


class _JsonPieces:
    """Each column's JSON in stretches of one spool, to be spliced into the reply as it is sent."""

    def __init__(self, spool: Spool, columns: int) -> None:
        self._spool = spool
        self._extents: list[list[tuple[int, int]]] = [[] for _ in range(columns)]

    def add(self, output: Output) -> None:
        for extents, column in zip(self._extents, _listed(output).values(), strict=True):
            data = (b"," if extents else b"") + dumps(column)[1:-1]
            extents.append((self._spool.size, len(data)))
            self._spool.write(data)

    @staticmethod
    def placeholder(index: int) -> orjson.Fragment:
        # JSON escapes every other NUL.
        return orjson.Fragment(b"[\0%d\0]" % index)

    def size(self, skeleton: bytes) -> int:
        return self._spool.size + sum(map(len, skeleton.split(b"\0")[::2]))

    def spliced(self, skeleton: bytes) -> Iterator[bytes]:
        waiting = bytearray()
        for position, part in enumerate(skeleton.split(b"\0")):
            if position % 2 == 0:
                waiting += part
                continue
            for extent in self._extents[int(part)]:
                waiting += self._spool.read(*extent)
                if len(waiting) >= _SENT_BYTES:
                    yield bytes(waiting)
                    waiting.clear()
        yield bytes(waiting)


def _json_columns(outputs: Iterator[Output], scratch: Scratch) -> tuple[Output, _JsonPieces | None]:
    first, pieces = next(outputs), None
    for output in outputs:
        if pieces is None:
            pieces = _JsonPieces(scratch.spool(), len(first))
            pieces.add(first)
        pieces.add(output)
    if pieces is None:
        return _listed(first), None
    return {key: pieces.placeholder(index) for index, key in enumerate(first)}, pieces


def _flat_columns(prediction: Prediction, output: Output) -> list[tuple[str, Any]]:
    columns = [(name, column) for (group, name), column in output.items() if group == "kept"]
    columns.append(("prediction", output[PREDICTIONS]))
    columns += [(key[1], c) for key, c in output.items() if not key[0] and key != PREDICTIONS]
    if (baseline := prediction.baseline) is not None:
        columns.append(("baseline", np.full(len(output[PREDICTIONS]), baseline)))
    parts = [(f"contribution[{k[1]}]", c) for k, c in output.items() if k[0] == "contributions"]
    return columns + parts


def _npy(
    prediction: Prediction, outputs: Iterator[Output], scratch: Scratch
) -> tuple[bytes, Iterable[bytes] | None, int]:
    spool, rows, shape = scratch.spool(), 0, ()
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
    header = _npy_header((rows, *shape))
    if spool.size <= _SENT_BYTES:
        return header + spool.read(0, spool.size), None, 0
    return header, spool.pieces(), spool.size


@lru_cache(maxsize=256)
def _npy_header(shape: tuple[int, ...]) -> bytes:
    stream = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, description)
    return stream.getvalue()


def _table(
    prediction: Prediction, outputs: Iterator[Output], media_type: str, scratch: Scratch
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
    spool, writer, schema = scratch.spool(), None, None
    # Arrow writes to memory, which is drained to the spool after every batch.
    sink = _Drain()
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
            raise _cannot_keep([name for group, name in output if group == "kept"]) from None
        sink.into(spool)
    assert writer is not None
    writer.close()
    sink.into(spool)
    return spool


class _Drain(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def into(self, spool: Spool) -> None:
        spool.write(b"".join(self._pieces))
        self._pieces.clear()


def _arrow_column(column: Any, for_spreadsheet: bool) -> Any:
    import pyarrow as pa

    if isinstance(column, np.ndarray):
        return pa.array(column, mask=np.isnan(column) if column.dtype != bool else None)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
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
