"""Reading a column as categories."""

import math
import re
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.reading.columns import (
    check_exact,
    distinct,
    first_true,
    is_nested,
    is_number,
    is_text,
    spread,
    unusable_type,
)
from service.reading.names import clean_name
from service.reading.numbers import NUMBER_GAPS
from service.reading.style import TEXT_GAPS, Style
from service.reading.table import Column
from service.runtime.errors import RowError
from solvers.arrays import Floats

MAX_LEVEL_LENGTH = 1000
_SHORT_DICTIONARY = 256
_NUMBER = re.compile(r"[-+]?(\d{1,60}\.?\d{0,60}|\.\d{1,60})([eE][-+]?\d{1,2})?", re.ASCII)
_EXACT = Context(prec=130)


class _Dictionary(NamedTuple):
    values: Column
    too_long: Column
    # Each value's index among the labels, or NaN for a gap.
    codes: Floats
    labels: list[str]


class LevelReader:
    """Reads one column's batches. In a `coded` one, 1, 1.0 and 01 are the same level."""

    def __init__(self, name: str, style: Style, *, coded: bool) -> None:
        self._name, self._style, self._coded = name, style, coded
        # Batches often share one dictionary, which may be too long to go through each time.
        self._latest: _Dictionary | None = None

    def read(self, column: Column) -> tuple[Floats, list[str]]:
        """Each row's index into the returned labels; NaN marks a gap."""
        if column.null_count == len(column):
            return np.full(len(column), np.nan), []
        if is_nested(column):
            raise unusable_type(column, self._name, "a category")
        try:
            values, positions = _values_and_positions(column)
            if (latest := self._latest) is None or not values.equals(latest.values):
                latest = self._latest = self._convert(values)
        except pa.ArrowException:
            raise unusable_type(column, self._name, "a category") from None
        if latest.too_long.true_count and (rows := latest.too_long.take(positions)).true_count:
            detail = f"a level may have {MAX_LEVEL_LENGTH:,} characters. Exclude the column."
            raise RowError("level_too_long", first_true(rows), detail, self._name)
        check_exact(column, self._name)
        return spread(latest.codes, positions), latest.labels

    def _convert(self, values: Column) -> _Dictionary:
        texts = values.cast(pa.string())
        too_long = pc.greater(pc.utf8_length(texts), MAX_LEVEL_LENGTH)
        return _Dictionary(values, too_long, *self._labels(pc.if_else(too_long, "", texts), values))

    def _labels(self, texts: Column, values: Column) -> tuple[Floats, list[str]]:
        if pc.all(pc.is_in(pc.utf8_lower(texts), pa.array(["true", "false", ""]))).as_py():
            texts = pc.utf8_lower(texts)
        style, coded = self._style, self._coded or is_number(values)
        decimal = style.decimal if is_text(values) else "."
        gaps = {*(NUMBER_GAPS if coded else TEXT_GAPS), *style.missing}
        if not coded and _already_clean(texts, gaps):
            return np.arange(float(len(texts))), texts.to_pylist()
        labels: dict[str, int] = {}
        codes = []
        for text in texts.to_pylist():
            label = clean_name(text or "")
            number = _number(label, decimal) if coded else None
            if label in gaps or (number is not None and float(number) in style.missing_numbers):
                codes.append(math.nan)
                continue
            label = label if number is None else format(number.normalize(_EXACT) or Decimal(0), "f")
            codes.append(labels.setdefault(label, len(labels)))
        return np.array(codes, np.float64), list(labels)


def _values_and_positions(column: Column) -> tuple[Column, Column]:
    """A dictionary is taken as it is unless it is mostly unused: such levels do no harm."""
    longest = max(_SHORT_DICTIONARY, len(column))
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= longest:
        return column.dictionary, column.indices
    return distinct(column)


def _already_clean(texts: Column, gaps: set[str]) -> bool:
    """Cleaning tens of thousands of labels one by one would take longer than the fit."""
    plain = pc.match_substring_regex(texts, r"^[!-~]([ -~]*[!-~])?$").true_count == len(texts)
    return bool(plain and not pc.is_in(texts, pa.array(list(gaps))).true_count)


def _number(label: str, decimal: str | None) -> Decimal | None:
    plain = label if decimal == "." else label.replace(",", ".")
    return Decimal(plain) if _NUMBER.fullmatch(plain) else None
