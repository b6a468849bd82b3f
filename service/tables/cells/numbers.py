"""Reading a column as numbers, however they are stored or written."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.runtime.errors import RowError, quote, setting
from service.tables.cells.columns import (
    NUMBER_TYPES,
    alike,
    among,
    as_string,
    by_type,
    distinct,
    floats_of,
    is_number,
    is_text,
    spread,
    try_cast,
    unusable_type,
)
from service.tables.cells.spelling import (
    BOOLEANS,
    DURATION,
    GROUP_MARKS,
    PERCENT,
    Marks,
    Spelling,
    decimal_votes,
    has_grouping_dots,
    likelier_decimal,
    spelled,
)
from service.tables.cells.style import NUMBER_GAPS, Style
from service.tables.table import Column
from solvers.linalg.arrays import Floats, Indices

NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
SECONDS_A_DAY = 86400
_MANY_CELLS = 2000


def without_gaps(column: Column, style: Style) -> Column:
    """Text without outer spaces, and null where it marks a gap."""
    text = pc.utf8_trim_whitespace(as_string(column))
    gaps = among(text, (*NUMBER_GAPS, *style.missing))
    return pc.if_else(gaps, None, text) if gaps.true_count else text


def without_suffixes(text: Column, style: Style) -> Column:
    if not style.suffixes:
        return text
    endings = "|".join("".join(rf"\x{{{ord(c):x}}}" for c in each) for each in style.suffixes)
    return pc.replace_substring_regex(text, rf"(\d)[\s\p{{Zs}}]*({endings})$", r"\1")


def days_of(column: Column) -> Floats:
    """Of timestamps or durations."""
    ticks = floats_of(column.cast(pa.int64()))
    return ticks / _TICKS_A_SECOND[column.type.unit] / SECONDS_A_DAY


class NumberReader:
    """Reads one column of one request. `sign` is the one that its training cells had, if any."""

    def __init__(self, name: str, style: Style, sign: str = "", *, booleans: bool = True) -> None:
        self._name, self._style, self._sign, self._booleans = name, style, sign, booleans
        self._had_percent: set[bool] = set()

    def read(self, column: Column) -> Floats:
        """NaN marks a gap. True and false are 1 and 0."""
        plain = column.type.id in NUMBER_TYPES and self._sign != PERCENT
        values: Floats = self._style.without_missing(
            floats_of(column) if plain else by_type(column, self._read_one_type)
        )
        return values

    def _read_one_type(self, column: Column) -> Floats:
        if column.type == pa.bool_() and (self._style.missing or not self._booleans):
            column = column.cast(pa.string())
        if is_text(column):
            flags = self._read_flags(column)
            return self._read_text(column) if flags is None else flags
        if pa.types.is_duration(column.type):
            if self._sign != DURATION:
                detail = "it is a duration, and in training this column was not. Send a number."
                raise self._error(int(np.argmax(column.is_valid())), detail)
            return days_of(column)
        if not (is_number(column) or column.type == pa.bool_()):
            raise unusable_type(column, self._name, "a number")
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string())  # The direct cast is not correctly rounded.
        values = floats_of(column.cast(pa.float64(), safe=False))
        if self._sign == PERCENT:
            self._check_percent(False, np.arange(len(values)), values)
        return values

    def _read_flags(self, column: Column) -> Floats | None:
        """A long column of only true, false and gaps has few spellings. None for any other."""
        if (
            not self._booleans
            or len(column) < _MANY_CELLS
            or not _are_flags(column[:10]).true_count
        ):
            return None
        values, positions = distinct(column)
        if _are_flags(without_gaps(values, self._style).drop_null()).false_count:
            return None
        return spread(self._read_text(values), positions)

    def _read_text(self, column: Column) -> Floats:
        style = self._style
        text = without_suffixes(without_gaps(column, style), style)
        usual = style.usual_decimal
        if usual and not style.decimal and has_grouping_dots(text.drop_null()[:100].to_pylist()):
            usual = None
        plain = (style.decimal or usual) == "." and self._sign != PERCENT
        if plain and (numbers := try_cast(text, pa.float64())) is not None:
            return floats_of(numbers)
        groups = [(cell, spelled(cell), rows) for cell, rows in alike(text)]
        decimal = style.decimal
        if decimal is None:
            decimal = likelier_decimal(decimal_votes((s, len(rows)) for _, s, rows in groups))
        values = np.full(len(text), np.nan)
        for cell, spelling, rows in groups:
            if spelling is None or spelling.unit:
                values[rows] = self._word(cell, spelling, rows[0])
                continue
            marks = self._marks(cell, spelling, rows[0], decimal or usual)
            values[rows] = _converted(text.take(rows), spelling, marks)
            if self._sign == PERCENT:
                self._check_percent(bool(spelling.sign), rows, values[rows])
        return values

    def _word(self, cell: str, spelling: Spelling | None, row: Any) -> float:
        if self._booleans and cell.lower() in BOOLEANS:
            return BOOLEANS[cell.lower()]
        if NOT_FINITE.fullmatch(cell):
            return float(cell)
        gap = setting("missing_values", cell)
        remedy = f"Send a number, true or false. If it marks a gap, give {gap}."
        if spelling is not None:
            unit = spelling.unit.strip()
            remedy = f"If its unit is the model's, give {setting('ignore_suffixes', unit)}."
        raise self._error(row, f"{quote(cell)} is not a number. {remedy}")

    def _marks(self, cell: str, spelling: Spelling, row: Any, decimal: str | None) -> Marks:
        if spelling.sign not in ("", self._sign):
            had = f"had {quote(self._sign)}" if self._sign else "had none"
            detail = f"{quote(cell)} has the sign {quote(spelling.sign)}, and training {had}."
            raise self._error(row, f"{detail} Send a plain number, in the model's units.")
        marks = _fitting_marks(spelling, decimal, self._style)
        if marks is None:
            raise self._error(row, _misfit(cell, spelling, decimal, self._style))
        return marks

    def _check_percent(self, signed: bool, rows: Indices, values: Floats) -> None:
        """Alone, plain numbers are fractions. Beside 5%, a 5 may have lost its sign."""
        if (telling := np.abs(values) > 0).any():
            self._had_percent.add(signed)
        if telling.any() and len(self._had_percent) > 1:
            detail = "the column mixes percentages and plain numbers. Write all as 5% or as 0.05."
            raise self._error(rows[telling.argmax()], detail)

    def _error(self, row: Any, detail: str) -> RowError:
        return RowError("not_a_number", int(row), detail, self._name)


def _are_flags(text: Column) -> Column:
    return among(pc.ascii_lower(as_string(text)), tuple(BOOLEANS))


def _fitting_marks(spelling: Spelling, decimal: str | None, style: Style) -> Marks | None:
    clear = len(spelling.readings) == 1 and not (style.training or style.thousands)
    for marks in spelling.readings:
        if marks.decimal in (None, decimal) and (
            clear or marks.thousands in (None, style.thousands)
        ):
            return marks
    return None


def marks_fault(cell: str, style: Style) -> str | None:
    """Why a cell's digits cannot be read in this style, if they cannot."""
    spelling, decimal = spelled(cell), style.decimal or style.usual_decimal
    if spelling is None or _fitting_marks(spelling, decimal, style):
        return None
    return _misfit(cell, spelling, decimal, style)


def _misfit(cell: str, spelling: Spelling, decimal: str | None, style: Style) -> str:
    def settings(decimal: str | None, thousands: str | None) -> str:
        given = [setting("thousands", thousands)] if thousands else []
        implied = decimal is None or thousands in (".", ",")
        return " and ".join(given + ([] if implied else [setting("decimal", decimal)]))

    fault = "could be read in two ways"
    if len(spelling.readings) == 1:
        fault = f"does not fit {settings(decimal, style.thousands) or 'the other cells'}"
    remedy = ", or else ".join(settings(*marks) for marks in reversed(spelling.readings))
    return f"{quote(cell)} {fault}. If it is not a slip, give {remedy}."


def _converted(cells: Column, spelling: Spelling, marks: Marks) -> Floats | float:
    """Cells that are all spelled alike."""
    if spelling.span == (0, 0):
        return 0.0
    digits = pc.utf8_slice_codeunits(cells, *spelling.span)
    for mark in GROUP_MARKS.get(marks.thousands or "", ""):
        digits = pc.replace_substring(digits, mark, "")
    if marks.decimal == ",":
        digits = pc.replace_substring(digits, ",", ".")
    if spelling.sign == PERCENT:  # Dividing by 100 would round twice.
        digits = pc.binary_join_element_wise(digits, "e-2", "")
    values = floats_of(digits.cast(pa.float64()))
    return -values if spelling.negative else values
