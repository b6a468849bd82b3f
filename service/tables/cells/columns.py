"""Small operations on Arrow columns, shared by the readers of numbers, levels and dates."""

import binascii
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitline.cells import MARK
from service.runtime.errors import RowError
from service.tables.table import Column
from solvers.linalg.arrays import Floats, Indices, Mask

# Arrow cannot take from views.
_UNVIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# By id, since comparing types is slow. NumPy takes these as they are.
NUMBER_TYPES = {pa.from_numpy_dtype(np.dtype(code)).id for code in "bhiqBHIQefd"}
_TRIED_CELLS = 32


def is_text(column: Column) -> bool:
    return column.type in TEXT_TYPES


def _is_bytes(column: Column) -> bool:
    return column.type in _BINARY_TYPES or pa.types.is_fixed_size_binary(column.type)


def is_number(column: Column) -> bool:
    return column.type.id in NUMBER_TYPES or bool(pa.types.is_decimal(column.type))


def is_extension(column: Column) -> bool:
    return isinstance(column.type, pa.BaseExtensionType)


def is_nested(column: Column) -> bool:
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    return bool(pa.types.is_nested(getattr(values.type, "storage_type", values.type)))


def innermost(column: Column) -> list[Column]:
    """The plain columns that it is built from. They may hold other rows' cells too."""
    kind = column.type
    if is_extension(column):
        return innermost(column.storage)
    if pa.types.is_dictionary(kind):
        return innermost(column.dictionary)
    if pa.types.is_struct(kind) or pa.types.is_union(kind):
        return [part for j in range(kind.num_fields) for part in innermost(column.field(j))]
    return innermost(column.values) if kind.num_fields else [column]


def first_true(mask: Any) -> int:
    return int(pc.index(mask, True).as_py())


def unusable_type(column: Column, name: str, wanted: str) -> RowError:
    held = "a list or an object" if is_nested(column) else f"{column.type} data"
    if _is_bytes(column):
        held = "bytes that are not UTF-8"
    return RowError(
        "unusable_value",
        max(0, first_true(column.is_valid())),
        f"it holds {held[:80]}, where {wanted} is needed. Fix it, or exclude the column.",
        name,
    )


def check_exact(column: Column, name: str, bits: int = 53) -> None:
    """Refuse a code or an id that may have lost digits on its way into a float."""
    for part in one_type_parts(column):
        if part.type != pa.float64():
            continue
        if (large := pc.greater_equal(pc.abs(part), 2.0**bits)).true_count:
            detail = "it is too large for a float to hold exactly. Send it as text."
            raise RowError("inexact_value", first_true(large), detail, name)


def check_flat(column: Column, name: str) -> None:
    """Refuse JSON's lists and objects, of which `column_of` keeps only a mark."""
    marked = pa.types.is_list(column.type) and column.type.value_field.name == MARK
    if marked and column.null_count < len(column):
        raise unusable_type(column, name, "a number or text")


def one_type_parts(column: Column) -> list[Column]:
    """For each type that its cells have, the column with null in place of the other cells."""
    if not isinstance(column.type, pa.SparseUnionType):
        return [_as_standard(column)] if column.null_count < len(column) else []
    codes = np.frombuffer(column.buffers()[1], np.int8)[column.offset :][: len(column)]
    parts = (
        _masked(_as_standard(_unviewed(column.field(index))), others)
        for index, code in enumerate(column.type.type_codes)
        if not (others := codes != code).all()
    )
    return [part for part in parts if part.null_count < len(part)]


def _masked(column: Column, mask: Mask) -> Column:
    try:
        return column.take(pa.array(np.arange(len(column)), mask=mask))
    except pa.ArrowNotImplementedError:
        # Empty lists stand in for such cells, so that whatever reads one refuses it.
        starts = np.zeros(len(column) + 1, np.int32)
        return pa.ListArray.from_arrays(starts, pa.nulls(0), mask=pa.array(mask))


def _as_standard(column: Column) -> Column:
    """What one of Arrow's own extension types stands for. Any other's meaning is unknown."""
    if isinstance(column.type, pa.Bool8Type):
        return column.storage.cast(pa.bool_())
    if isinstance(column.type, pa.JsonType):
        return _unviewed(column.storage)
    if not isinstance(column.type, pa.UuidType):
        return column
    octets = column.storage.buffers()[1].slice(16 * column.offset, 16 * len(column))
    digits = np.frombuffer(binascii.hexlify(octets), "S1").reshape(-1, 32)
    texts = np.insert(digits, [8, 12, 16, 20], b"-", axis=1).view("S36").ravel()
    return pa.array(texts, mask=np.asarray(column.is_null())).cast(pa.string())


def as_one_type(column: Column) -> Column:
    """Cells of several types as text, for a format whose columns have one."""
    if not isinstance(column.type, pa.SparseUnionType):
        return column
    return pc.coalesce(pa.nulls(len(column), pa.string()), *map(as_written, one_type_parts(column)))


def as_written(column: Column) -> Column:
    """As text. Arrow would write a duration as a bare count of its unit."""
    if pa.types.is_duration(column.type):
        spans = column.cast(pa.duration("us")).to_pylist()
        return pa.array([None if each is None else str(each) for each in spans], pa.string())
    text = as_string(_as_standard(column))
    if pa.types.is_temporal(column.type) and pc.starts_with(text, "<").true_count:
        raise pa.ArrowInvalid("Arrow wrote <value out of range> for a date.")
    return text


def by_type(column: Column, convert: Callable[[Column], Floats]) -> Floats:
    """Convert each type of cell apart, so that no cell's reading depends on its neighbours' types.

    `convert` gets neither a dictionary nor bytes that are text, and must give NaN for null.
    """
    if pa.types.is_dictionary(column.type) and not is_nested(column):
        return by_distinct(column, lambda values: by_type(values, convert))
    results, errors = [], []
    for part in one_type_parts(column):
        try:
            results.append(convert(as_text(part)))
        except RowError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: error.index)
    return reduce(np.fmin, results) if results else np.full(len(column), np.nan)


def as_text(column: Column) -> Column:
    """Bytes as text, if they are UTF-8; any other column as it is."""
    if _is_bytes(column):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.string())
    return column


def as_string(column: Column) -> Column:
    return column if column.type == pa.string() else column.cast(pa.string())


def try_cast(
    text: Column, kind: Any, respell: Callable[[Column], Column] = lambda text: text
) -> Column | None:
    """None unless every cell, once respelled, is of that type.

    Arrow words an error for each cell that is not, at thirty times the cost of reading one. So a
    few cells from all over the column are tried first.
    """
    try:
        if len(text) > 4 * _TRIED_CELLS:
            respell(text.take(_evenly(len(text)))).cast(kind)
        return respell(text).cast(kind)
    except pa.ArrowInvalid:
        return None


@lru_cache(maxsize=16)
def _evenly(rows: int) -> Column:
    return pa.array(np.linspace(0, rows - 1, _TRIED_CELLS).astype(np.intp))


def among(text: Column, words: tuple[str, ...]) -> Column:
    return pc.is_in(text, options=_lookup_of(words))


@lru_cache(maxsize=16)
def _lookup_of(words: tuple[str, ...]) -> Any:
    return pc.SetLookupOptions(pa.array(words, pa.string()))


def read_pieces(pieces: list[Any], read: Callable[[Column], Floats]) -> Floats:
    done: list[Floats] = []
    try:
        for piece in pieces:
            done.append(read(pa.array(piece)))
    except RowError as error:
        raise error.at(sum(map(len, done))) from None
    return np.concatenate(done)


def alike(text: Column) -> Iterator[tuple[str, Indices]]:
    """Groups of cells that differ only in their digits, each as its first cell and its rows.

    What holds of one spelling holds of its group, so Python need look at only a few. A leading
    zero sets a cell apart, since 0,500 has no thousands mark.
    """
    validity, starts, data = text.buffers()
    codes = np.frombuffer(data or b"", np.uint8)
    digit = codes - np.uint8(ord("0")) < 10
    follows_digit = np.append(False, digit)
    follows_digit[np.frombuffer(starts, np.int32, text.offset + len(text))] = False
    masked = np.where(digit & (follows_digit[:-1] | (codes != ord("0"))), ord("9"), codes)
    buffers = [validity, starts, pa.py_buffer(masked)]
    shapes = pa.Array.from_buffers(pa.string(), len(text), buffers, offset=text.offset)
    groups = pc.dictionary_encode(shapes).indices.fill_null(-1).to_numpy()
    ends = np.bincount(groups + 1).cumsum()
    # NumPy sorts integers of up to 16 bits in linear time.
    order = groups.astype(np.min_scalar_type(-len(ends))).argsort(kind="stable")
    firsts = text.take(order[ends[:-1]]).to_pylist()
    for cell, start, end in zip(firsts, ends.tolist(), ends[1:].tolist(), strict=False):
        yield cell, order[start:end]


def distinct(column: Column) -> tuple[Column, Column]:
    """The values that occur, and each row's position among them."""
    if not pa.types.is_dictionary(column.type):
        encoded = pc.dictionary_encode(column)
        return _unviewed(encoded.dictionary), encoded.indices
    encoded = pc.dictionary_encode(column.indices)
    return _unviewed(column.dictionary).take(encoded.dictionary), encoded.indices


def _unviewed(values: Column) -> Column:
    return values.cast(_UNVIEWED[values.type]) if values.type in _UNVIEWED else values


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
        per_value = np.append(per_value, np.nan)
    values: Floats = per_value.take(positions.to_numpy())
    return values


def floats_of(column: Column) -> Floats:
    """Of a column of NUMBER_TYPES, with NaN for null."""
    values: Floats = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    return values


def by_distinct(column: Column, convert: Callable[[Column], Floats]) -> Floats:
    """Convert each value once, however many rows hold it."""
    values, positions = distinct(column)
    try:
        return spread(convert(values), positions)
    except RowError as error:
        error.index = first_true(pc.equal(positions, error.index))
        raise
