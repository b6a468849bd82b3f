"""Counting what the cells of one column hold, which tells what kind of column it is."""

import re
from collections import Counter
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.design.columns.categories import MOSTLY_DIFFERENT, is_free_text
from service.design.columns.schema import Kind
from service.tables.cells.columns import (
    alike,
    as_text,
    distinct,
    first_true,
    is_nested,
    is_number,
    is_text,
    one_type_parts,
    unusable_type,
)
from service.tables.cells.dates import LOOKS_LIKE_DATE, DateFormats, is_date, parse_date
from service.tables.cells.numbers import DURATION, NOT_FINITE, without_gaps, without_suffixes
from service.tables.cells.spelling import BOOLEANS, Marks, Spelling, spelled
from service.tables.cells.style import TEXT_GAPS, Style
from service.tables.table import Column

# How the request uses a column. A label is the target or the weights.
Role = Literal["default", "chosen", "categorical", "dictionary", "numeric", "label"]
# Free text is told from a category on this many values at most.
_TEXT_SAMPLE = 200_000
_MOST_SPELLINGS, _MOST_EXAMPLES, _LONGEST_CELL = 5000, 1000, 200
_ORDINAL = re.compile("st|nd|rd|th", re.IGNORECASE)
_CAPITALS = re.compile("[A-Z]{2,4}")
_DOTTED = (Marks(".", None), Marks(",", "."))
_SHORTEST_CODE = 4
_FEW_NUMBERS = 10


class Cell(NamedTuple):
    """An example, with its place."""

    origin: str
    row: int
    text: str


class ColumnCounts:
    """Sees a column batch by batch, until it is `settled`; a `whole` one sees every row."""

    def __init__(self, name: str, style: Style, role: Role, *, whole: bool) -> None:
        self.name, self.role, self._style, self._whole = name, role, style, whole
        self.rows = 0
        # How many cells hold a "number", a number with a "unit", a "boolean", "date" or "word".
        self.counts: Counter[str] = Counter()
        self.first: dict[str, Cell] = {}
        self.units: Counter[str] = Counter()
        self.signs: Counter[str] = Counter()
        self.gap_words: Counter[str] = Counter()
        # For each way that digits are marked, how many cells are so, and the first of them.
        self.markings: dict[tuple[Marks, ...], tuple[int, Cell]] = {}
        self.words: dict[str, None] = {}
        self.formats = DateFormats()
        self.has_text = self.has_fractions = False
        # A whole number other than zero, and a number such as 1.020.
        self._has_whole = self._has_round_dotted = False
        self._numbers: set[object] = set()
        self._only_capitals = self._may_be_codes = True
        self._code_width, self._leading_zero = 0, False
        self._sample: set[str] = set()
        self._sampled = 0

    @property
    def present(self) -> int:
        return self.counts.total()

    @property
    def kind(self) -> Kind | Literal["empty", "free text"]:
        counts, present = self.counts, self.present
        if not present:
            return "empty"
        if self.role in ("categorical", "dictionary"):
            return "code" if 2 * counts["number"] >= present else "category"
        if self.role == "numeric":
            return "number"
        if 2 * counts["boolean"] > present:
            return "boolean"
        if 2 * counts["date"] > present:
            return "date"
        numbers = 2 * counts["number"] >= present or len(self.words) < len(self._numbers)
        if (numbers or self._is_measurement) and not self.is_padded_code:
            return "number"
        different = len(self._sample)
        free = different == self._sampled >= 5 or is_free_text(different, self._sampled)
        if free and self.role == "default":
            return "free text"
        return "code" if self.is_padded_code else "category"

    @property
    def _is_measurement(self) -> bool:
        """`12 kg` is a number to its writer, and must not become a level; `4G` is a code."""
        common = self.units.most_common(3)
        covered = self.counts["number"] + sum(count for _, count in common)
        different = len(self.words) + len(self._numbers)
        # Two values give the same fit as levels or as numbers.
        if not common or covered < 0.8 * self.present or different <= 2 < self.present / 2:
            return False
        if self.signs or not common[0][0][0].isalpha():
            return True
        seats = len(common) > 1 and all(unit in "ABCDEFGHJ" for unit, _ in common)
        return different > _FEW_NUMBERS and not seats

    @property
    def is_padded_code(self) -> bool:
        """Whole numbers of one width, some with a leading zero, as postal codes are."""
        return self._may_be_codes and self._leading_zero

    @property
    def smallest_unpadded(self) -> int | None:
        """If all so far could be codes: the number below which a cell would start with a zero."""
        return 10 ** (self._code_width - 1) if self._may_be_codes and self._code_width else None

    @property
    def has_grouping_dots(self) -> bool:
        """As in 850 beside 1.020, with no other dots: no one format of decimals writes both."""
        others = (marking for marking in self.markings if marking != _DOTTED)
        return (
            self._has_whole
            and self._has_round_dotted
            and not any(m[0].decimal == "." for m in others)
        )

    @property
    def is_capitals(self) -> bool:
        """Whether NA among these values could well be North America or Namibia."""
        return self._only_capitals and self.counts["word"] == self.present > 0

    @property
    def settled(self) -> bool:
        kind = self.kind
        if self._whole or kind == "empty" or self.is_padded_code:
            return False
        if kind == "date":
            return self.role != "chosen" or self.formats.settled
        if self.is_capitals and self.gap_words["NA"]:
            return False
        varied = (
            kind not in ("number", "boolean")
            and len(self._sample) > MOSTLY_DIFFERENT * self._sampled
        )
        return not (varied and self.role == "default" and 0 < self._sampled < _TEXT_SAMPLE)

    def see(self, column: Column, origin: str, rows_before: int) -> None:
        self.rows += len(column)
        for part in one_type_parts(column):
            if is_nested(part):
                raise unusable_type(part, self.name, "a number or a category")
            if not self._see_plain_numbers(part):
                values, positions = distinct(part)
                self._see_values(as_text(values), positions, Cell(origin, rows_before, ""))

    def _see_plain_numbers(self, column: Column) -> bool:
        """False, having seen nothing, if the cells need a closer look."""
        style, text = self._style, column if is_text(column) else None
        if text is not None:
            if style.missing or self.counts["word"]:
                return False
            try:
                # Unless the decimal mark is known, each dot is evidence for it.
                numbers = text.cast(pa.float64())
                if style.decimal != "." and pc.match_substring(text, ".").true_count:
                    return False
            except pa.ArrowInvalid:
                return False
        elif is_number(column):
            numbers = column.cast(pa.float64(), safe=False)
        else:
            return False
        values = style.without_missing(numbers.to_numpy(zero_copy_only=False))
        values = values[values == values]
        if text is None:
            self._may_be_codes &= not len(values)
        elif len(values) < len(text) - text.null_count or (
            self._see_codes(text) and self._leading_zero
        ):
            return False
        self.has_text |= text is not None
        self._has_whole |= text is not None and style.decimal != "." and bool(values.any())
        self.counts["number"] += len(values)
        self._see_examples(values[:_MOST_EXAMPLES])
        return True

    def _see_examples(self, values: np.ndarray) -> None:
        self.has_fractions = self.has_fractions or bool((values != np.rint(values)).any())
        if len(self._numbers) < _MOST_EXAMPLES:
            self._numbers.update(values.tolist())

    def _see_codes(self, text: Column) -> bool:
        text = text.drop_null()
        if self._may_be_codes and len(text) and self.role in ("default", "chosen"):
            first = text[0].as_py()
            width = self._code_width = self._code_width or len(first)
            self._may_be_codes = (
                first.isdigit()
                and width >= _SHORTEST_CODE
                and not pc.ascii_is_decimal(text).false_count
                and not pc.not_equal(pc.binary_length(text), width).true_count
            )
            if self._may_be_codes:
                self._leading_zero |= bool(pc.starts_with(text, "0").true_count)
        return self._may_be_codes

    def _see_values(self, values: Column, positions: Column, start: Cell) -> None:
        """`values` are the distinct ones, and `positions` each row's among them."""
        counts = np.bincount(positions.drop_null().to_numpy(), minlength=len(values))
        if not is_text(values):
            self._may_be_codes = False
            if pa.types.is_duration(values.type):
                self.signs[DURATION] += 1
            held = "date" if is_date(values) else "boolean" if values.type == pa.bool_() else None
            if held or is_number(values) or pa.types.is_duration(values.type):
                self.counts[held or "number"] += int(counts.sum())
                row = start.row + first_true(positions.is_valid())
                self.first.setdefault(held or "number", start._replace(row=row, text=held or ""))
                return
        try:
            text = without_gaps(values, self._style)
        except pa.ArrowException:
            raise unusable_type(positions, self.name, "text") from None
        if is_text(values) and text.null_count:
            gaps = pc.indices_nonzero(text.is_null())
            for word, index in zip(values.take(gaps).to_pylist(), gaps.to_pylist(), strict=True):
                if word and word.strip() in {*TEXT_GAPS[1:]} - {*self._style.missing}:
                    self.gap_words[word.strip()] += int(counts[index])
        self._see_codes(text)
        text = pc.utf8_slice_codeunits(text, 0, _LONGEST_CELL)
        if self.role not in ("categorical", "dictionary"):
            text = without_suffixes(text, self._style)
        self._see_text(text, counts, positions, start)

    def _see_text(self, text: Column, counts: np.ndarray, positions: Column, start: Cell) -> None:
        before = self.counts.copy()
        for cell, members in islice(alike(text), _MOST_SPELLINGS):
            count, spelling = int(counts[members].sum()), spelled(cell)
            held = self._holding(cell, spelling)
            self.counts[held] += count
            self._only_capitals = self._only_capitals and bool(_CAPITALS.fullmatch(cell))
            marking = tuple(spelling.readings) if spelling and held != "date" else None
            example = start
            if held not in self.first or (marking and marking not in self.markings):
                row = first_true(pc.equal(positions, int(members[0])))
                example = Cell(start.origin, start.row + row, cell)
                self.first.setdefault(held, example)
            if spelling and marking:
                self._see_spelling(cell, spelling, count, example)
                if marking == _DOTTED and not self._has_round_dotted:
                    ends = pc.match_substring_regex(text.take(members), r"0\D*$")
                    self._has_round_dotted = bool(ends.true_count)
            if len(self._numbers if held == "number" else self.words) < _MOST_EXAMPLES:
                cells = [cell] if len(members) == 1 else text.take(members[:50]).to_pylist()
                if held == "number":
                    self._numbers.update(cells)
                else:
                    self.words.update(dict.fromkeys(cells))
        added = self.counts - before
        if (
            added["date"]
            and self._style.date_format is None
            and (self._whole or self.role == "chosen")
        ):
            self.formats.narrow(text)
        if self.role == "default" and (2 * added["number"] < added.total() or self.is_padded_code):
            sample = text.take(positions).drop_null()[: _TEXT_SAMPLE - self._sampled]
            self._sample.update(pc.unique(sample).to_pylist())
            self._sampled += len(sample)

    def _holding(self, cell: str, spelling: Spelling | None) -> str:
        if (spelling and not spelling.unit) or NOT_FINITE.fullmatch(cell):
            return "number"
        if cell.lower() in BOOLEANS:
            return "boolean"
        form = self._style.date_format
        if LOOKS_LIKE_DATE.match(cell) or (form and parse_date(cell, form) is not None):
            return "date"
        return "unit" if spelling and not _ORDINAL.fullmatch(spelling.unit) else "word"

    def _see_spelling(self, cell: str, spelling: Spelling, count: int, example: Cell) -> None:
        marking = tuple(spelling.readings)
        earlier, example = self.markings.get(marking, (0, example))
        self.markings[marking] = earlier + count, example
        self.has_text = True
        self._has_whole |= marking[0].decimal is None and bool(re.search("[1-9]", cell))
        if spelling.unit and not _ORDINAL.fullmatch(spelling.unit):
            self.units[spelling.unit] += count
        if spelling.sign:
            self.signs[spelling.sign] += count
        self.has_fractions |= marking[0].decimal is not None and not re.search(r"[.,]0*$", cell)
