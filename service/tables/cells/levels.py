"""Reading a column as categories."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.runtime.errors import RowError
from service.tables.cells.columns import (
    among,
    as_string,
    check_exact,
    distinct,
    first_true,
    is_nested,
    is_number,
    is_text,
    one_type_parts,
    spread,
    unusable_type,
)
from service.tables.cells.dates import is_date, to_days
from service.tables.cells.level_names import Unspelled, plain_number
from service.tables.cells.spelling import respelled_code
from service.tables.cells.style import NUMBER_GAPS, TEXT_GAPS, Style
from service.tables.names import clean_name
from service.tables.table import Column
from solvers.linalg.arrays import Floats

MAX_LEVEL_LENGTH = 1000
_SHORT_DICTIONARY = 256
# For so few, Python is quicker than a call to Arrow.
_FEW_LABELS = 64
_OUTER_SPACE = r"^[\pZ\p{Cc}]|[\pZ\p{Cc}]$"


class _Dictionary(NamedTuple):
    values: Column
    # None if no value can be.
    too_long: Column | None
    # Each value's index among the labels, or NaN for a gap.
    codes: Floats
    labels: Sequence[str]


class LevelReader:
    """Reads one column of one request. A `coded` one is written as numbers."""

    def __init__(
        self, name: str, style: Style, not_missing: Collection[str], *, coded: bool
    ) -> None:
        self._name, self._style, self._coded = name, style, coded
        usual = {*(NUMBER_GAPS if coded else TEXT_GAPS)} - {*not_missing, *style.not_missing}
        self._gaps = {"", *usual, *style.missing}
        self._missing_numbers = style.missing_numbers
        # Batches often share one dictionary, which may be too long to go through each time.
        self._latest: _Dictionary | None = None

    def read(self, column: Column) -> tuple[Floats, Sequence[str]]:
        """Each row's index into the returned labels; NaN marks a gap."""
        parts = map(self._read_one_type, one_type_parts(column))
        codes, labels = next(parts, None) or (np.full(len(column), np.nan), [])
        for found, more in parts:
            codes, labels = np.fmin(codes, found + len(labels)), [*labels, *more]
        return codes, labels

    def _read_one_type(self, column: Column) -> tuple[Floats, Sequence[str]]:
        if is_nested(column):
            raise unusable_type(column, self._name, "a category")
        try:
            values, positions = _values_and_positions(column)
            if (latest := self._latest) is None or not values.equals(latest.values):
                latest = self._latest = self._convert(values)
        except (pa.ArrowException, OverflowError, ValueError):
            raise unusable_type(column, self._name, "a category") from None
        if latest.too_long is not None and (rows := latest.too_long.take(positions)).true_count:
            detail = f"a level may have {MAX_LEVEL_LENGTH:,} characters. Exclude the column."
            raise RowError("level_too_long", first_true(rows), detail, self._name)
        check_exact(column, self._name)
        return spread(latest.codes, positions), latest.labels

    def _convert(self, values: Column) -> _Dictionary:
        if pa.types.is_duration(values.type) and self._style.spreadsheet:
            spans = values.to_pylist()
            texts = pa.array([None if span is None else str(span) for span in spans], pa.string())
        else:
            texts = as_string(values)
        if is_date(values):
            texts = pc.replace_substring_regex(texts, r"( 00:00:00)?(\.0+)?$", "")
            gaps = np.isnan(to_days(values, self._name, self._style, None))
            texts = pc.if_else(pa.array(gaps), None, texts)
        too_long = None
        if texts.get_total_buffer_size() > MAX_LEVEL_LENGTH:
            too_long = pc.greater(pc.utf8_length(texts), MAX_LEVEL_LENGTH)
            texts = pc.if_else(too_long, "", texts)
        return _Dictionary(values, too_long, *self._labels(texts, values))

    def _labels(self, texts: Column, values: Column) -> tuple[Floats, Sequence[str]]:
        style, typed = self._style, is_number(values)
        if not (self._coded or typed) and _already_clean(texts, self._gaps):
            return np.arange(float(len(texts))), texts.to_pylist()
        marks = style.code_marks if is_text(values) else "as_written"
        labels: dict[str, int] = {}
        codes = []
        for text in texts.to_pylist():
            label = clean_name(text or "")
            gap = label in self._gaps or (typed and label == "nan")
            dotted = respelled_code(label, marks)
            if (self._coded or typed) and (number := plain_number(dotted)) is not None:
                gap = gap or float(number) in self._missing_numbers
                label = Unspelled(number) if typed else dotted
            codes.append(math.nan if gap else labels.setdefault(label, len(labels)))
        return np.array(codes, np.float64), list(labels)


def _values_and_positions(column: Column) -> tuple[Column, Column]:
    """A dictionary is taken as it is unless it is mostly unused: such levels do no harm."""
    longest = max(_SHORT_DICTIONARY, len(column))
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= longest:
        return column.dictionary, column.indices
    return distinct(column)


def _already_clean(texts: Column, gaps: set[str]) -> bool:
    """Cleaning tens of thousands of labels one by one would take longer than the fit."""
    if len(texts) <= _FEW_LABELS:
        return False
    unusual = texts.null_count or pc.match_substring_regex(texts, to_clean(texts)).true_count
    return not (unusual or among(texts, tuple(gaps)).true_count)


def to_clean(texts: Column) -> str:
    """A pattern that matches each of the texts that `clean_name` would change, and few others."""
    # Every part of a composed text is composed, so one look at all the letters will do.
    letters = str(texts.buffers()[2] or b"", errors="replace")
    return _OUTER_SPACE if unicodedata.is_normalized("NFC", letters) else f"{_OUTER_SPACE}|[^ -~]"
