"""Lines of JSON records that hold only numbers, read several times as fast as Arrow reads them."""

import re

import numpy as np

from service.tables.formats.json_scan import json_grid
from service.tables.table import MatrixBatch

# All that lies between two values: a key, with any end of a record before it.
_KEY = re.compile(rb'(?:, ?|\}\r?\n\{)"([ !#-9;-\[\]-~]*)":')
_VALUES = re.compile(rb"[-+.\deEnul ]*\}\r?\n")
_FLOAT = re.compile(rb"[- \d]+[.eE]")
_FEWEST_VALUES = 32


def record_grid(lines: bytes) -> tuple[list[str], MatrixBatch] | None:
    """The keys and the numbers, if every line writes its keys just as the first does.

    Each key is overwritten with a comma and spaces. What is left parses as a list with one
    number for each key only if every line was an object of numbers.
    """
    first = lines[: lines.find(b"\n") + 1]
    line_end = first[first.rfind(b"}") :]
    keys = list(_KEY.finditer(first := line_end + first))
    names = [key[1].decode() for key in keys]
    plain = keys and _VALUES.fullmatch(_KEY.sub(b"", first)) and keys[0].start() == 0
    if not plain or len({*names}) < len(names) or b"[" in lines:
        return None
    text = bytearray().join([line_end, lines])
    colons = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(":"))
    rows, left = divmod(len(colons), len(keys))
    if left or len(colons) < _FEWEST_VALUES:
        return None
    for key, ends in zip(keys, colons.reshape(rows, -1).T, strict=True):
        size = len(key[0])
        spans = np.ndarray(len(text) - size + 1, f"V{size}", text, strides=1)
        if spans[starts := ends + 1 - size].tobytes() != key[0] * rows:
            return None
        spans[starts] = b",".ljust(size)
    end = text.rfind(b"}")
    if text[end + 1 :].strip(b" \r\n"):
        return None
    text[0], text[end] = b"[]"
    values = json_grid(text)
    # Long integers may be ids, which the general way keeps exact.
    if values is None or len(values) != len(colons) or (np.abs(values) >= 2.0**53).any():
        return None
    matrix = values.reshape(rows, -1)
    first_numbers = colons[np.isnan(matrix).argmin(axis=0) * len(keys) + np.arange(len(keys))] + 1
    integers = {j for j, at in enumerate(first_numbers.tolist()) if not _FLOAT.match(text, at)}
    return names, MatrixBatch(matrix, integers)
