"""Small operations on Arrow columns, shared by the readers of numbers, levels and dates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.reading.table import Column
from service.runtime.errors import RowError
from solvers.arrays import Floats

# Arrow cannot take from views.
_UNVIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def is_number(column: Column) -> bool:
    kind = column.type
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def is_nested(column: Column) -> bool:
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    return bool(pa.types.is_nested(values.type))


def first_true(mask: Any) -> int:
    return int(pc.index(mask, True).as_py())


def unusable_type(column: Column, name: str, wanted: str) -> RowError:
    held = "a list or an object" if is_nested(column) else f"{column.type} data"
    return RowError(
        "unusable_value",
        max(0, first_true(column.is_valid())),
        f"it holds {held[:80]}, where {wanted} is needed. Fix it, or exclude the column.",
        name,
    )


def check_exact(column: Column, name: str) -> None:
    """Refuse a code or an id that may have lost digits on its way into a float."""
    if column.type != pa.float64():
        return
    if (large := pc.greater_equal(pc.abs(column), 2.0**53)).true_count:
        detail = "it is too large for a float to hold exactly. Send it as text, or in records."
        raise RowError("inexact_value", first_true(large), detail, name)


def distinct(column: Column) -> tuple[Column, Column]:
    """The values that occur, and each row's position among them."""
    if not pa.types.is_dictionary(column.type):
        encoded = pc.dictionary_encode(column)
        return encoded.dictionary, encoded.indices
    encoded, values = pc.dictionary_encode(column.indices), column.dictionary
    return values.cast(_UNVIEWED.get(values.type, values.type)).take(
        encoded.dictionary
    ), encoded.indices


def decoded(column: Column) -> Column:
    """A dictionary column as its plain values, if they are flat, and any other as it is."""
    if not pa.types.is_dictionary(column.type) or is_nested(column):
        return column
    values, positions = distinct(column)
    return values.take(positions)


def spread(per_value: Floats, positions: Column) -> Floats:
    """Give each row its value's number, and NaN where it is null."""
    if positions.null_count:
        positions = positions.cast(pa.int32()).fill_null(len(per_value))
    values: Floats = np.append(per_value, np.nan).take(positions.to_numpy())
    return values


def floats_of(column: Column) -> Floats:
    values: Floats = (column.fill_null(np.nan) if column.null_count else column).to_numpy()
    return values


def by_distinct(column: Column, convert: Callable[[Column], Floats]) -> Floats:
    """Convert each value once, however many rows hold it."""
    values, positions = distinct(column)
    try:
        return spread(convert(values), positions)
    except RowError as error:
        error.index = first_true(pc.equal(positions, error.index))
        raise
