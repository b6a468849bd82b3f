"""Python values as an Arrow column in which every cell keeps its own type."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from numbers import Integral, Number
from typing import Any

import numpy as np

_PLAIN = {bool, int, float, str, timedelta}
# The name of the item in a column of lists that only marks where lists and objects were.
MARK = "mark"


def column_of(values: Sequence[Any]) -> Any:
    """Several types make a sparse union, so that no number is written out and parsed again.

    A list or an object is only marked as one, in a column of lists of nulls.
    """
    import pyarrow as pa

    types = set(map(type, values)) - {type(None)}
    if types & {list, dict}:
        nested: list[Any] = [[] if isinstance(value, list | dict) else None for value in values]
        return pa.array(nested, pa.list_(pa.field(MARK, pa.null())))
    if not types <= _PLAIN:
        return column_of(list(map(_plain, values)))
    if types == {float}:
        return pa.array(values, pa.float64())  # Inferring the type takes as long as converting.
    if len(types) < 2 or types == {int, float}:
        with suppress(OverflowError, pa.ArrowException):  # Integers that would be rounded.
            return pa.array(values)
    for wider in (pa.uint64(), pa.decimal128(38)) if types == {int} else ():
        with suppress(OverflowError, pa.ArrowException):
            return pa.array(values, wider)
    if len(types) == 1:
        return pa.array([None if value is None else str(value) for value in values])
    kinds = {kind: code for code, kind in enumerate(sorted(types, key=str))}
    parts = [column_of([v if type(v) is kind else None for v in values]) for kind in kinds]
    codes = pa.array([kinds.get(type(value), 0) for value in values], pa.int8())
    return pa.UnionArray.from_sparse(codes, parts)


def _plain(value: Any) -> Any:
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.timedelta64):  # It passes for an integer.
        return value.astype("timedelta64[us]").item()
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    with suppress(TypeError):
        if isinstance(value, Number):
            return int(value) if isinstance(value, Integral) else float(value)  # type: ignore[arg-type]
    return str(value)
