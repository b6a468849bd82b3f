"""Choosing the quickest wire format for the rows that a caller holds in memory."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from fitline import media
from fitline._bodies import PIECE_BYTES, Body, invalid, json_body, names_target, plain
from fitline.cells import column_of
from fitline.npy import npy_header

_BATCH_ROWS = 1 << 17
# Up to this many cells, JSON is no slower than a binary format.
_JSON_CELLS = 200
_QUERY_LENGTH = 20_000
_AS_THEY_ARE = (float, int, bool, type(None))


def held_body(data: Any, lists: dict[str, Any], options: dict[str, Any]) -> Body:
    lists = {key: _decoded(values) for key, values in lists.items()}
    if hasattr(data, "tocsr"):
        csr = data.tocsr()
        parts = {key: getattr(csr, key) for key in ("shape", "indptr", "indices", "data")}
        return _json_rows({"X_sparse": parts | {"data": csr.data.astype(float)}, **lists}, options)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _frame_body(data, lists, options)
    if _is_named_row(data):
        data = data.to_dict()
    if hasattr(data, "__array__"):
        if not np.ma.isMA(data):
            data = np.asarray(_decoded(data))
        elif data.dtype.kind in "biuf":
            data = np.ma.filled(data.astype(float), np.nan)
        # npy's options travel in the URL, which is short.
        large = data.size > _JSON_CELLS and len(str(options)) < _QUERY_LENGTH
        numbers = data.dtype.kind in "biuf" and data.ndim == 2
        if numbers and large and not _has_words(lists.get("y")):
            return _array_body(data, lists, options)
        if data.dtype.names:
            options["columns"] = list(data.dtype.names)
            data = list(zip(*(_cells(data[name]) for name in data.dtype.names), strict=True))
        else:
            data = _cells(data)
    lists = {key: _cells(v) if isinstance(v, np.ndarray) else v for key, v in lists.items()}
    if isinstance(data, Mapping):
        data = [data]
    if not isinstance(data, Sequence | None):
        raise invalid(
            f"Rows cannot be read from this {type(data).__name__}. Collect them into a frame, an "
            "array or a list, or give a file's path."
        )
    is_records = data and isinstance(data[0], Mapping)
    rows = {} if data is None else {"records" if is_records else "X": data}
    return _json_rows(rows | lists, options)


def _decoded(values: Any) -> Any:
    """NumPy has no 128-bit integers, and would give a dictionary's nulls some other row's value."""
    if hasattr(values, "to_list") and str(getattr(values, "dtype", "")).endswith("Int128"):
        return values.to_list()
    is_dictionary = hasattr(getattr(values, "type", None), "index_type")
    return values.cast(values.type.value_type) if is_dictionary else values


def _is_named_row(data: Any) -> bool:
    """As `frame.iloc[0]` is. A column, such as `frame["size"]`, has no words for an index."""
    if not hasattr(data, "iloc") or data.ndim != 1 or not data.index.is_unique:
        return False
    return len(data) > 0 and all(isinstance(label, str) for label in data.index)


def _json_rows(rows: dict[str, Any], options: dict[str, Any]) -> Body:
    body = json_body(rows | options)
    if b"null" in next(body.pieces()):  # Only then is the slow search needed.
        _refuse_infinity(rows)
    return body


def _cells(array: Any) -> Any:
    if array.dtype.kind in "mM":
        array = np.ma.filled(array, array.dtype.type("NaT"))
    if array.dtype.kind == "M":
        return np.where(np.isnat(array), "", array.astype(str)).tolist()
    return (array / np.timedelta64(1, "D") if array.dtype.kind == "m" else array).tolist()


def _refuse_infinity(*values: Any) -> None:
    """JSON would carry it as null, and the row would be dropped as a gap."""
    for value in values:
        if isinstance(value, float):
            found = value in (np.inf, -np.inf)
        elif isinstance(value, list | tuple | Mapping):
            found = False
            _refuse_infinity(*(value.values() if isinstance(value, Mapping) else value))
        else:
            array = np.asarray(value if hasattr(value, "__array__") else ())
            found = array.dtype.kind == "f" and bool(np.isinf(array).any())
            if array.dtype.kind == "O":
                _refuse_infinity(*array.flat)
        if found:
            raise invalid("A value is infinite. Correct it, or use None for a gap.")


def _has_words(y: Any) -> bool:
    """As a yes/no target may."""
    cells = np.asarray(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    return cells.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in cells.flat)


def _one_per_row(name: str, values: Any, rows: int) -> Any:
    try:
        array = np.asanyarray(values)
        if array.dtype.kind == "m" and isinstance(values, Sequence):
            array = np.array(values, object)  # Or numbers would take their neighbours' unit.
        # A cast would give times in whatever unit they are stored, and drop imaginary parts.
        if array.dtype.kind in "mMOc":
            cells = [cell if type(cell) in _AS_THEY_ARE else plain(cell) for cell in _cells(array)]
            array = np.array(cells, object)
        array = np.ma.filled(np.asanyarray(array, np.float64), np.nan)
    except (TypeError, ValueError):
        raise invalid(f"{name} must be numbers.") from None
    if array.shape != (rows,):
        raise invalid(f"{name} must have one number for each of the {rows:,} rows.")
    return array


def _array_body(X: Any, lists: dict[str, Any], options: dict[str, Any]) -> Body:
    """npy, with the target and then the weights as its last columns."""
    extra = {name: _one_per_row(name, values, len(X)) for name, values in lists.items()}
    labels = [_label_column(role, options.get("columns", ()), options) for role in extra]
    if "columns" in options:
        options["columns"] = [*options["columns"], *labels]
    shape = (len(X), X.shape[1] + len(extra))
    dtype = np.dtype("<f8") if extra else X.dtype
    header = npy_header(shape, dtype.str)
    step = max(1, PIECE_BYTES // (dtype.itemsize * shape[1]))

    def pieces() -> Iterator[bytes]:
        yield header
        for first in range(0, len(X), step):
            parts = [values[first : first + step] for values in (X, *extra.values())]
            yield (
                (np.column_stack(parts) if extra else parts[0]).astype(dtype, copy=False).tobytes()
            )

    return Body(media.NPY, pieces, len(header) + shape[0] * shape[1] * dtype.itemsize, options)


def _formula_target(options: dict[str, Any]) -> str | None:
    """The name before the ~. The service judges the rest."""
    found = re.match(r"\s*(?:log\s*\(\s*)?(?:`(.+?)`|([\w.]+))", options.get("formula") or "")
    return found and (found[1] or found[2])


def _label_column(role: str, taken: Sequence[str], options: dict[str, Any]) -> str:
    """Name a column for `y` or `weights`, and point the matching option at it."""
    if role == "weights":
        options["weights_last"] = True
        return "(weights)"
    if "columns" not in options and not taken:
        return role
    name = _formula_target(options) or options.setdefault("target", role)
    if name in taken:
        raise invalid(f"Both y and the column {name!r} give the target. Drop one.")
    return str(name)


def _arrow_column(series: Any) -> Any:
    """Mixed objects keep their types. Intervals and the like go as text."""
    import pyarrow as pa

    if series.dtype == np.float64:
        # Arrow's search for NaN takes four times as long as this one.
        values = series.to_numpy()
        return pa.array(values, from_pandas=bool(np.isnan(values.min(initial=0))))
    if series.dtype == object and (times := series.infer_objects()).dtype.kind in "mM":
        series = times  # pandas joins its times, NumPy's and Python's with no loss.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(series)
        kind = getattr(column.type, "value_type", column.type)
        coerced = series.dtype == object and pa.types.is_primitive(kind) and _is_mixed(series)
        if not (coerced or isinstance(kind, pa.BaseExtensionType)):
            return column
    if series.dtype.name.startswith(("category", "period")):  # As `cut` gives. Values repeat.
        codes, values = series.factorize()
        return _cell_column([*values.tolist(), None]).take(np.where(codes < 0, len(values), codes))
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return _cell_column([None if gap else cell for cell, gap in cells])


def _cell_column(cells: list[Any]) -> Any:
    try:
        return column_of(cells)
    except UnicodeDecodeError:
        raise invalid("A cell holds bytes that are not UTF-8. Give it as text.") from None


def _is_mixed(series: Any) -> bool:
    """Arrow would give such cells one type: a time would become a date, or 4 four microseconds."""
    cells = series.dropna().tolist()
    kinds = {datetime if issubclass(kind, datetime) else kind for kind in set(map(type, cells))}
    if len(kinds) > 1:
        return True
    return any(hasattr(cell, "tzinfo") for cell in cells[:1]) and (
        len({cell.tzinfo is None for cell in cells}) > 1
    )


def _word_column(values: Any) -> Any:
    if hasattr(values, "iloc"):
        return _arrow_column(values)
    return _cell_column(np.asanyarray(values, object).tolist())


def _without_views(field: Any) -> Any:
    """Polars keeps text as views, and each batch or slice of those would carry all of the text."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        inner = _without_views(kind.value_field)
        return field if inner == kind.value_field else field.with_type(pa.large_list(inner))
    if pa.types.is_binary_view(kind):
        return field.with_type(pa.large_binary())
    return field.with_type(pa.large_string()) if pa.types.is_string_view(kind) else field


def _frame_body(frame: Any, lists: dict[str, Any], options: dict[str, Any]) -> Body:
    import pyarrow as pa

    try:
        if hasattr(frame, "iloc"):
            columns = [_arrow_column(series) for _, series in frame.items()]
            table = pa.table(columns, names=list(map(str, frame.columns)))
        else:
            table = pa.table(frame)
            if (schema := pa.schema(map(_without_views, table.schema))) != table.schema:
                table = table.cast(schema)
    except (pa.ArrowException, ValueError) as error:
        raise invalid(
            f"The frame cannot be sent: {'; '.join(map(str, error.args))[:300]}"
        ) from None
    table = table.replace_schema_metadata()
    if (
        isinstance(name := getattr(lists.get("y"), "name", None), str)
        and name
        and not names_target(options)
    ):
        options["target"] = name
    for role, values in lists.items():
        if role == "y" and _has_words(values) and len(values) == len(table):
            column = _word_column(values)
        else:
            column = pa.array(_one_per_row(role, values, len(table)))
        table = table.append_column(_label_column(role, table.column_names, options), column)

    with pa.ipc.new_stream(parts := _Parts(), table.schema) as writer:
        writer.write_table(table, _BATCH_ROWS)
    return Body(media.ARROW_STREAM, parts.pieces, sum(map(len, parts.written)), options)


class _Parts(io.RawIOBase):
    """A file that only points to what is written, so that a frame is copied once, as it is sent."""

    def __init__(self) -> None:
        self.written: list[memoryview] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.written.append(memoryview(data))
        return len(data)

    def pieces(self) -> Iterator[bytes]:
        waiting, size = [], 0
        for part in self.written:
            for first in range(0, len(part), PIECE_BYTES):
                waiting.append(part[first : first + PIECE_BYTES])
                if (size := size + len(waiting[-1])) >= PIECE_BYTES // 2:
                    yield b"".join(waiting)
                    waiting, size = [], 0
        yield b"".join(waiting)
