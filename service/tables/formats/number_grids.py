"""JSON arrays of nothing but numbers, parsed by simdjson with no Python object for each."""

from typing import Any

import numpy as np
import simdjson

from solvers.linalg.arrays import Floats

# A number that stands in for a null. Text that really holds it is left alone.
_MARK, _MARK_TEXT = 9e22, b" 9e22 "


def _parse(text: bytes) -> tuple[Any, Floats] | None:
    """The JSON array, and its numbers with any nesting flattened."""
    try:
        # A new parser each time, since one that is kept never frees its largest buffers.
        array: Any = simdjson.Parser().parse(text)
        return array, np.frombuffer(array.as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):
        return None


def json_grid(text: bytes) -> Floats | None:
    """From an array that is flat or rectangular, with NaN for null. None for any other text."""
    nulls = text.count(b"null") if b"n" in text else 0
    text = text.replace(b"null", _MARK_TEXT) if nulls else text
    if (parsed := _parse(text)) is None:
        return None
    array, values = parsed
    if nulls:
        if np.count_nonzero(gaps := values == _MARK) != nulls:
            return None
        values = np.where(gaps, np.nan, values)
        if (np.abs(values) >= 2.0**53).any():  # Perhaps ids, which the general way keeps exact.
            return None
    rows = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")) - 1
    if rows == 0:
        return values
    try:
        even = rows == len(array) and len(set(map(len, array))) == 1
    except TypeError:
        return None
    return values.reshape(rows, len(values) // rows) if even else None
