"""The bodies of requests: JSON, a file, or rows in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any

import orjson

from fitline import media
from fitline.errors import InvalidRequestError
from fitline.options import FitOptions, HypothesisOptions, PredictOptions

PIECE_BYTES = 1 << 20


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
    try:
        return orjson.dumps(document, default=_for_json)
    except orjson.JSONEncodeError as error:
        detail = f"JSON cannot hold a value: {error.__cause__ or error}. Give it as text."
        raise invalid(detail) from None


def _for_json(value: Any) -> Any:
    """orjson is quick with NumPy's values, but would write NaT as a date."""
    if isinstance(value, float):
        return float(value)
    import numpy as np

    if type(value) is np.int64:
        return int(value)
    numbers = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf"
    time = isinstance(value, np.datetime64) and not np.isnat(value)
    if time or (numbers and value.dtype.isnative):
        return orjson.Fragment(orjson.dumps(value, plain, orjson.OPT_SERIALIZE_NUMPY))
    return plain(value)


def plain(value: Any) -> Any:
    """As JSON holds it. A duration is in days, as the service reads one from a frame."""
    import numpy as np

    if isinstance(value, tuple | range):
        return list(value)
    if isinstance(value, bytes):
        return value.decode()
    # `tolist` would give times in nanoseconds as bare counts.
    if isinstance(value, np.void) and value.dtype.names:
        return [value[name] for name in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype.kind in "mMV":
        return list(value) if value.ndim else plain(value[()])
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if hasattr(value, "as_py"):
        return plain(cell) if isinstance(cell := value.as_py(), timedelta) else cell
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    for method in ("to_list", "to_pylist", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return float(value) if isinstance(value, Real) else str(value)


def json_body(document: Any) -> Body:
    data = dumps(document)
    return Body(media.JSON, lambda: iter([data]), len(data))


def invalid(detail: str) -> InvalidRequestError:
    return InvalidRequestError(None, "invalid_input", detail)


def labelled_body(data: Any, y: Any, weights: Any, options: dict[str, Any]) -> Body:
    if isinstance(y, str):
        raise invalid(f"y takes the target's values. To name its column, give target={y!r}.")
    is_array = hasattr(data, "__array_finalize__")
    unnamed = is_array and not data.dtype.names and "columns" not in options
    if y is None and (unnamed or ("columns" in options and not names_target(options))):
        # The service would take a large array's last column, and refuse a small one.
        raise invalid("Give y, or name the array's columns and target.")
    _check_same_order({"the frame": data, "y": y, "weights": weights})
    return rows_body(data, y, weights, options)


def _check_same_order(parts: dict[str, Any]) -> None:
    """Rows are paired by position, where a pandas user expects them to be paired by label."""
    indexed = [(name, part.index) for name, part in parts.items() if hasattr(part, "iloc")]
    for (first, ours), (name, theirs) in pairwise(indexed):
        if not ours.equals(theirs) and len(ours) == len(theirs) and set(ours) == set(theirs):
            raise invalid(
                f"The index of {name} is in another order than that of {first}. Pair them by "
                f"label with {name}.reindex(...), or by position with {name}.to_numpy()."
            )


def rows_body(data: Any, y: Any, weights: Any, options: dict[str, Any]) -> Body:
    options = plain_options(options)
    if options.get("features") == []:
        raise invalid("features is empty. List some, or leave it out.")
    lists = {key: value for key, value in (("y", y), ("weights", weights)) if value is not None}
    if isinstance(data, str | os.PathLike):
        if lists:
            raise invalid("With a file, name its columns with target and weight_column.")
        return _file_body(Path(data), options)
    # Sending a file needs no NumPy, which would be a fifth of a command's time.
    from fitline._held_rows import held_body

    return held_body(data, lists, options)


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _option(key, value) for key, value in options.items() if value is not None}


def _option(name: str, value: Any) -> Any:
    """A list for any collection, such as `frame.columns`, and for one value of a list option."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    kinds = (FitOptions, PredictOptions, HypothesisOptions)
    return [value] if any(name in kind.list_options() for kind in kinds) else value


def _file_body(path: Path, options: dict[str, Any]) -> Body:
    media_type, encoding = media.of_file(path.name)
    if media_type is None:
        raise invalid(
            f"The format of {path.name} is not known. Use {', '.join(media.BY_EXTENSION)}."
        )

    def pieces() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(partial(file.read, PIECE_BYTES), b"")

    return Body(media_type, pieces, path.stat().st_size, options, encoding)


def names_target(options: dict[str, Any]) -> bool:
    return bool(options.get("target") or options.get("formula"))


def wants_npy(body: Body) -> bool:
    """Whether the rows are binary, and the reply will hold predictions alone."""
    return body.media_type in (media.NPY, media.ARROW_STREAM) and body.query.keys() == {"model"}
