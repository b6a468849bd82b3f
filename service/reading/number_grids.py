"""Text that holds nothing but numbers, parsed by simdjson with no Python object for each.

Either function returns None for any other text, which its caller then reads the general way.
"""

from typing import Any

import numpy as np
import simdjson

from solvers.arrays import Floats

# A number that stands in for a null or a line's end. Text that really holds it is left alone.
_MARK, _MARK_TEXT = 9e22, b"9e22"


def _parse(text: bytes) -> tuple[Any, Floats] | None:
    """The JSON array, and its numbers with any nesting flattened."""
    try:
        # A new parser each time, since one that is kept never frees its largest buffers.
        array: Any = simdjson.Parser().parse(text)
        return array, np.frombuffer(array.as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):
        return None


def _marked(text: bytes, old: bytes, edge: bytes) -> tuple[bytes, int]:
    """The text with the mark between two edges in place of `old`, and how many there were."""
    new = edge + _MARK_TEXT + edge
    marked = text.replace(old, new)
    return marked, (len(marked) - len(text)) // (len(new) - len(old))


def json_grid(text: bytes) -> Floats | None:
    """From a JSON array that is flat or rectangular. Null becomes NaN."""
    text, nulls = _marked(text, b"null", b" ") if b"n" in text else (text, 0)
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


def delimited_grid(lines: bytes, separator: str, width: int) -> Floats | None:
    """From lines of `width` numbers each, rewritten as one flat JSON array."""
    lines = lines if lines.endswith(b"\n") else lines + b"\n"
    # JSON would take these for structure or for white space.
    if b"[" in lines or (separator != "," and b"," in lines) or _has_lone_return(lines):
        return None
    lines = lines if separator == "," else lines.replace(separator.encode(), b",")
    text, rows = _marked(lines, b"\n", b",")
    parsed = _parse(b"".join([b"[", memoryview(text)[:-1], b"]"]))
    if parsed is None or len(parsed[1]) != rows * (width + 1):
        return None
    grid = parsed[1].reshape(rows, width + 1)
    even = np.count_nonzero(grid == _MARK) == rows and (grid[:, -1] == _MARK).all()
    return grid[:, :-1] if even else None


def _has_lone_return(lines: bytes) -> bool:
    codes = np.frombuffer(lines, np.uint8)
    return b"\r" in lines and bool((codes[1:][codes[:-1] == ord("\r")] != ord("\n")).any())
