"""Text that holds nothing but numbers, parsed by simdjson with no Python object for each.

Either function returns None for any other text, which its caller then reads the general way.
"""

import threading
from typing import Any

import numpy as np
import simdjson

from solvers.arrays import Floats

_LINE_END, _LINE_END_TEXT = 9e22, b",9e22,"
_thread = threading.local()


def _parse(text: bytes) -> tuple[Any, Floats] | None:
    """The JSON array, and its numbers with any nesting flattened."""
    if not hasattr(_thread, "parser"):
        _thread.parser = simdjson.Parser()
    try:
        array = _thread.parser.parse(text)
        return array, np.frombuffer(array.as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):
        return None


def json_grid(text: bytes) -> Floats | None:
    """From a JSON array that is flat or rectangular."""
    if (parsed := _parse(text)) is None:
        return None
    array, values = parsed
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
    lines = lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines
    # JSON would take these for structure or for white space.
    if b"[" in lines or b"\r" in lines or (separator != "," and b"," in lines):
        return None
    lines = lines if separator == "," else lines.replace(separator.encode(), b",")
    lines = lines if lines.endswith(b"\n") else lines + b"\n"
    # A number in place of each line's end shows afterwards whether the lines were equally long.
    text = lines.replace(b"\n", _LINE_END_TEXT)
    rows = (len(text) - len(lines)) // (len(_LINE_END_TEXT) - 1)
    parsed = _parse(b"".join([b"[", memoryview(text)[:-1], b"]"]))
    if parsed is None or len(parsed[1]) != rows * (width + 1):
        return None
    grid = parsed[1].reshape(rows, width + 1)
    even = np.count_nonzero(grid == _LINE_END) == rows and (grid[:, -1] == _LINE_END).all()
    return grid[:, :-1] if even else None
