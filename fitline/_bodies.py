"""Choosing the quickest wire format for the rows that a caller holds."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from fitline import media
from fitline.cells import column_of
from fitline.errors import InvalidRequestError
from fitline.npy import npy_header
from fitline.options import FitOptions, HypothesisOptions, PredictOptions

_PIECE_BYTES = 1 << 20
# Up to this many cells, JSON is no slower than a binary format.
_JSON_CELLS = 200
_QUERY_LENGTH = 20_000


@dataclass
class Body:
    """`pieces` can be called again for a retry. `size` is None when it is not known."""

    media_type: str
    pieces: Callable[[], Iterator[bytes]]
    size: int | None
    query: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None


def dumps(document: Any) -> bytes:
    """NaN becomes null, a gap."""
    return orjson.dumps(document, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | np.floating):
        return list(value) if isinstance(value, tuple) else float(value)
    if hasattr(value, "to_list"):
        return value.to_list()
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return str(value)


def json_body(document: Any) -> Body:
    data = dumps(document)
    return Body(media.JSON, lambda: iter([data]), len(data))


def _invalid(detail: str) -> InvalidRequestError:
    return InvalidRequestError(None, "invalid_input", detail)


def labelled_body(data: Any, y: Any, weights: Any, options: dict[str, Any]) -> Body:
    if isinstance(y, str):
        raise _invalid(f"y takes the target's values. To name its column, give target={y!r}.")
    unnamed = isinstance(data, np.ndarray) and not data.dtype.names and "columns" not in options
    if y is None and (unnamed or ("columns" in options and not _names_target(options))):
        # The service would take a large array's last column, and refuse a small one.
        raise _invalid("Give y, or name the array's columns and target.")
    _check_same_order({"the frame": data, "y": y, "weights": weights})
    return rows_body(data, y, weights, options)


def _check_same_order(parts: dict[str, Any]) -> None:
    """Rows are paired by position, where a pandas user expects them to be paired by label."""
    indexed = [(name, part.index) for name, part in parts.items() if hasattr(part, "iloc")]
    for (first, ours), (name, theirs) in pairwise(indexed):
        if not ours.equals(theirs) and len(ours) == len(theirs) and set(ours) == set(theirs):
            raise _invalid(
                f"The index of {name} is in another order than that of {first}. Pair them by "
                f"label with {name}.reindex(...), or by position with {name}.to_numpy()."
            )


def rows_body(data: Any, y: Any, weights: Any, options: dict[str, Any]) -> Body:
    options = plain_options(options)
    if options.get("features") == []:
        raise _invalid("features is empty. List some, or leave it out.")
    lists = {key: value for key, value in (("y", y), ("weights", weights)) if value is not None}
    if isinstance(data, str | os.PathLike):
        if lists:
            raise _invalid("With a file, name its columns with target and weight_column.")
        return _file_body(Path(data), options)
    if hasattr(data, "tocsr"):
        csr = data.tocsr()
        parts = {key: getattr(csr, key) for key in ("shape", "indptr", "indices", "data")}
        return _json_rows({"X_sparse": parts | {"data": csr.data.astype(float)}, **lists}, options)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _frame_body(data, lists, options)
    if _is_named_row(data):
        data = data.to_dict()
    if hasattr(data, "__array__"):
        data = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
        # npy's options travel in the URL, which is short.
        large = data.size > _JSON_CELLS and len(str(options)) < _QUERY_LENGTH
        if data.dtype.kind in "biuf" and data.ndim == 2 and large and not _has_words(y):
            return _array_body(data, lists, options)
        if data.dtype.names:
            options["columns"] = list(data.dtype.names)
            data = list(zip(*(_cells(data[name]) for name in data.dtype.names), strict=True))
        else:
            data = _cells(data)
    lists = {key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in lists.items()}
    if isinstance(data, Mapping):
        data = [data]
    is_records = isinstance(data, Sequence) and len(data) and isinstance(data[0], Mapping)
    rows = {} if data is None else {"records" if is_records else "X": data}
    return _json_rows(rows | lists, options)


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


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _option(key, value) for key, value in options.items() if value is not None}


def _option(name: str, value: Any) -> Any:
    """A list for any collection, such as `frame.columns`, and for one value of a list option."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    kinds = (FitOptions, PredictOptions, HypothesisOptions)
    return [value] if any(name in kind.list_options() for kind in kinds) else value


def _cells(array: Any) -> Any:
    return (
        np.where(np.isnat(array), "", array.astype(str)) if array.dtype.kind == "M" else array
    ).tolist()


def _refuse_infinity(*values: Any) -> None:
    """JSON would carry it as null, and the row would be dropped as a gap."""
    for value in values:
        if isinstance(value, float):
            found = value in (np.inf, -np.inf)
        elif isinstance(value, list | tuple | Mapping):
            found = False
            _refuse_infinity(*(value.values() if isinstance(value, Mapping) else value))
        else:
            array = np.asarray(value) if hasattr(value, "__array__") else None
            found = array is not None and array.dtype.kind == "f" and bool(np.isinf(array).any())
        if found:
            raise _invalid("A value is infinite. Correct it, or use None for a gap.")


def _file_body(path: Path, options: dict[str, Any]) -> Body:
    media_type, encoding = media.of_file(path.name)
    if media_type is None:
        raise _invalid(
            f"The format of {path.name} is not known. Use {', '.join(media.BY_EXTENSION)}."
        )

    def pieces() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(partial(file.read, _PIECE_BYTES), b"")

    return Body(media_type, pieces, path.stat().st_size, options, encoding)


def _has_words(y: Any) -> bool:
    """As a yes/no target may."""
    cells = np.asarray(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    return cells.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in cells.flat)


def _one_per_row(name: str, values: Any, rows: int) -> Any:
    try:
        array = np.ma.filled(np.asanyarray(values, np.float64), np.nan)
    except (TypeError, ValueError):
        raise _invalid(f"{name} must be numbers.") from None
    if array.shape != (rows,):
        raise _invalid(f"{name} must have one number for each of the {rows:,} rows.")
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
    step = max(1, _PIECE_BYTES // (dtype.itemsize * shape[1]))

    def pieces() -> Iterator[bytes]:
        yield header
        for first in range(0, len(X), step):
            parts = [values[first : first + step] for values in (X, *extra.values())]
            yield (
                (np.column_stack(parts) if extra else parts[0]).astype(dtype, copy=False).tobytes()
            )

    return Body(media.NPY, pieces, len(header) + shape[0] * shape[1] * dtype.itemsize, options)


def _names_target(options: dict[str, Any]) -> bool:
    return bool(options.get("target") or options.get("formula"))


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
        raise _invalid(f"Both y and the column {name!r} give the target. Drop one.")
    return str(name)


def _arrow_column(series: Any) -> Any:
    """Mixed objects keep their types. Intervals and the like go as text."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError):
        column = pa.array(series)
        kind = getattr(column.type, "value_type", column.type)
        if not isinstance(kind, pa.BaseExtensionType):
            return column
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return column_of([None if gap else cell for cell, gap in cells])


def _frame_body(frame: Any, lists: dict[str, Any], options: dict[str, Any]) -> Body:
    import pyarrow as pa

    try:
        if hasattr(frame, "iloc"):
            columns = [_arrow_column(series) for _, series in frame.items()]
            table = pa.table(columns, names=list(map(str, frame.columns)))
        else:
            table = pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        raise _invalid(
            f"The frame cannot be sent: {'; '.join(map(str, error.args))[:300]}"
        ) from None
    table = table.replace_schema_metadata()
    if (
        isinstance(name := getattr(lists.get("y"), "name", None), str)
        and name
        and not _names_target(options)
    ):
        options["target"] = name
    for role, values in lists.items():
        if role == "y" and _has_words(values) and len(values) == len(table):
            column = _arrow_column(values) if hasattr(values, "iloc") else column_of(list(values))
        else:
            column = pa.array(_one_per_row(role, values, len(table)))
        table = table.append_column(_label_column(role, table.column_names, options), column)

    def pieces() -> Iterator[bytes]:
        sink = io.BytesIO()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            for batch in table.to_batches(
                max(1024, 4 * _PIECE_BYTES // (8 * table.num_columns + 1))
            ):
                writer.write_batch(batch)
                if sink.tell() >= _PIECE_BYTES:
                    yield sink.getvalue()
                    sink.seek(0)
                    sink.truncate()
        yield sink.getvalue()

    return Body(media.ARROW_STREAM, pieces, None, options)


def wants_npy(body: Body) -> bool:
    """Whether the rows are binary, and the reply will hold predictions alone."""
    return body.media_type in (media.NPY, media.ARROW_STREAM) and body.query.keys() == {"model"}
