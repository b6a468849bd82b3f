"""Counting what the cells of one column hold, which tells what kind of column it is."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.design.columns.categories import CAPITALS, MOSTLY_DIFFERENT, is_free_text
from service.design.columns.matching import Names
from service.design.columns.schema import Kind
from service.runtime.errors import RowError
from service.tables.cells.columns import (
    alike,
    as_string,
    as_text,
    distinct,
    first_true,
    floats_of,
    is_extension,
    is_nested,
    is_number,
    is_text,
    one_type_parts,
    try_cast,
    unusable_type,
)
from service.tables.cells.dates import (
    LOOKS_LIKE_DATE,
    DateFormats,
    holds_digit_dates,
    is_date,
    parse_date,
)
from service.tables.cells.numbers import NOT_FINITE, without_gaps, without_suffixes
from service.tables.cells.spelling import BOOLEANS, DURATION, CodeMarks, Marks, Spelling, spelled
from service.tables.cells.style import TEXT_GAPS, Style
from service.tables.table import Column, Table

# How the request uses a column. A label is the target or the weights.
Role = Literal["default", "chosen", "categorical", "dictionary", "numeric", "label"]
# Free text is told from a category on this many values at most.
_TEXT_SAMPLE = 200_000
_MOST_SPELLINGS, _MOST_EXAMPLES, _LONGEST_CELL = 5000, 1000, 200
_ORDINAL = re.compile("st|nd|rd|th", re.IGNORECASE)
_DOTTED = (Marks(".", None), Marks(",", "."))
_SHORTEST_CODE = 4
_FEW_NUMBERS = 10


class Cell(NamedTuple):
    """An example, with its place. A cell that is typed, as a date may be, has no text."""

    origin: str
    row: int
    text: str


class PaddedCodes:
    """Watches for whole numbers of one width, some with a leading zero, as postal codes are."""

    def __init__(self, *, possible: bool) -> None:
        self.possible, self._width, self._leading_zero = possible, 0, False

    @property
    def padded(self) -> bool:
        return self.possible and self._leading_zero

    @property
    def smallest_unpadded(self) -> int | None:
        """If all so far could be codes: the number below which a cell would start with a zero."""
        return 10 ** (self._width - 1) if self.possible and self._width else None

    def see(self, text: Column) -> None:
        if not self.possible or not len(text := text.drop_null()):
            return
        first = text[0].as_py()
        self._width = self._width or len(first)
        self.possible = (
            first.isdigit()
            and self._width >= _SHORTEST_CODE
            and not pc.ascii_is_decimal(text).false_count
            and not pc.not_equal(pc.binary_length(text), self._width).true_count
        )
        self._leading_zero |= self.possible and bool(pc.starts_with(text, "0").true_count)


class NumberForms:
    """How a column's numbers are written."""

    def __init__(self) -> None:
        self.examples: set[object] = set()
        self.units: Counter[str] = Counter()
        self.signs: Counter[str] = Counter()
        # For each way that digits are marked, how many cells are so, and the first of them.
        self.markings: dict[tuple[Marks, ...], tuple[int, Cell]] = {}
        self.has_text = self.has_fractions = False
        # Text that is a whole number other than zero, and text such as 1.020.
        self.has_whole = self._has_round_dotted = False

    @property
    def has_grouping_dots(self) -> bool:
        """As in 850 beside 1.020, with no other dots: no one format of decimals writes both."""
        others = (marking[0].decimal for marking in self.markings if marking != _DOTTED)
        return self.has_whole and self._has_round_dotted and "." not in others

    def code_marks(self, decimal: str | None, *, semicolons: bool) -> CodeMarks | None:
        """For a category or a key, in a table with that mark. None leaves it to each request."""
        sure = {marking[0].decimal for marking in self.markings if len(marking) == 1}
        with_commas = [marking for marking, (_, cell) in self.markings.items() if "," in cell.text]
        # No one format of decimals writes both 1 and 1.000.
        twins = any(f"{each}.000" in self.examples for each in self.examples)
        if decimal == "," or (not decimal and (twins or (semicolons and self.has_grouping_dots))):
            # Beside 3.1, or beside 1,125 alone, a later 1.125 is more likely a fraction too.
            three_places = any(len(marking) == 2 for marking in with_commas)
            fractions = "." in sure or (three_places and _DOTTED not in self.markings)
            return "decimal_comma" if fractions else "grouping_dots"
        if not with_commas:
            return None
        return "decimal_comma" if not decimal and (semicolons or "," in sure) else "as_written"

    def see_values(self, values: np.ndarray) -> None:
        self.has_fractions = self.has_fractions or bool((values != np.rint(values)).any())
        if len(self.examples) < _MOST_EXAMPLES:
            self.examples.update(values.tolist())

    def see_spelling(self, spelling: Spelling, cells: Column, count: int, example: Cell) -> None:
        """`cells` are the distinct ones that are spelled so, in `count` rows."""
        marking, cell = tuple(spelling.readings), example.text
        earlier, example = self.markings.get(marking, (0, example))
        self.markings[marking] = earlier + count, example
        self.has_text = True
        self.has_whole |= marking[0].decimal is None and bool(re.search("[1-9]", cell))
        self.has_fractions |= marking[0].decimal is not None and not re.search(r"[.,]0*$", cell)
        if marking == _DOTTED and not self._has_round_dotted:
            self._has_round_dotted = bool(pc.match_substring_regex(cells, r"0\D*$").true_count)
        if spelling.unit and not _ORDINAL.fullmatch(spelling.unit):
            self.units[spelling.unit] += count
        if spelling.sign:
            self.signs[spelling.sign] += count


class ColumnCounts:
    """Sees a column batch by batch, until it is `settled`; a `whole` one sees every row."""

    def __init__(self, name: str, style: Style, role: Role, *, whole: bool) -> None:
        self.name, self.role, self._style, self._whole = name, role, style, whole
        self.rows = 0
        # How many cells hold a "number", a number with a "unit", a "boolean", "date" or "word".
        self.counts: Counter[str] = Counter()
        self.first: dict[str, Cell] = {}
        self.gap_words: Counter[str] = Counter()
        self.words: dict[str, None] = {}
        self.numbers, self.formats = NumberForms(), DateFormats()
        self.codes = PaddedCodes(possible=role in ("default", "chosen"))
        self._only_capitals = True
        # The different texts among the first `_sampled`, which tell free text from a category.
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
        numbers = 2 * counts["number"] >= present or len(self.words) < len(self.numbers.examples)
        if (numbers or self._is_measurement) and not self.codes.padded:
            return "number"
        different = len(self._sample)
        free = different == self._sampled >= 5 or is_free_text(different, self._sampled)
        if free and self.role == "default":
            return "free text"
        return "code" if self.codes.padded else "category"

    @property
    def _is_measurement(self) -> bool:
        """`12 kg` is a number to its writer, and must not become a level; `4G` is a code."""
        common = self.numbers.units.most_common(3)
        covered = self.counts["number"] + sum(count for _, count in common)
        different = len(self.words) + len(self.numbers.examples)
        # Two values give the same fit as levels or as numbers.
        if not common or covered < 0.8 * self.present or different <= 2 < self.present / 2:
            return False
        if self.numbers.signs or not common[0][0][0].isalpha():
            return True
        seats = len(common) > 1 and all(unit in "ABCDEFGHJ" for unit, _ in common)
        return different > _FEW_NUMBERS and not seats

    @property
    def is_capitals(self) -> bool:
        """Whether NA among these values could well be North America or Namibia."""
        return self._only_capitals and self.counts["word"] == self.present > 0

    @property
    def has_na_among_codes(self) -> bool:
        return self.is_capitals and "NA" in self.gap_words and "NA" not in self._style.not_missing

    @property
    def settled(self) -> bool:
        kind = self.kind
        if self._whole or kind == "empty" or self.codes.padded:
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
        try:
            for part in one_type_parts(column):
                if is_nested(part) or is_extension(part):
                    raise unusable_type(part, self.name, "a number or a category")
                dated = self.role == "chosen" and holds_digit_dates(part, self._style)
                if dated or (is_date(part) and part.null_count < len(part)):
                    self._see_typed("date", part, Cell(origin, rows_before, ""))
                elif not self._see_plain_numbers(part):
                    values, positions = distinct(part)
                    self._see_values(as_text(values), positions, Cell(origin, rows_before, ""))
        except RowError as error:
            raise error.at(rows_before) from None

    def _see_plain_numbers(self, column: Column) -> bool:
        """False, having counted nothing, if the cells need a closer look."""
        style = self._style
        if is_number(column):
            values = style.without_missing(floats_of(column.cast(pa.float64(), safe=False)))
            values = values[values == values]
            self.codes.possible &= not len(values)
        elif is_text(column) and not (style.missing or self.counts["word"]):
            column = as_string(column).drop_null()
            if (numbers := try_cast(column, pa.float64())) is None:
                return False
            values = floats_of(numbers)
            # Unless the decimal mark is known, each dot is evidence for it.
            dots = style.decimal != "." and pc.match_substring(column, ".").true_count
            if dots or np.isnan(values).any():
                return False
            self.codes.see(column)
            if self.codes.padded:
                return False
            self.numbers.has_text = True
            self.numbers.has_whole |= style.decimal != "." and bool(values.any())
        else:
            return False
        self.counts["number"] += len(values)
        self.numbers.see_values(values[:_MOST_EXAMPLES])
        return True

    def _see_typed(self, held: str | None, cells: Column, start: Cell) -> None:
        """Cells whose type says what they hold. None is a number."""
        self.codes.possible = False
        self.counts[held or "number"] += len(cells) - cells.null_count
        row = start.row + first_true(cells.is_valid())
        self.first.setdefault(held or "number", start._replace(row=row))

    def _see_values(self, values: Column, positions: Column, start: Cell) -> None:
        """`values` are the distinct ones, and `positions` each row's among them."""
        counts = np.bincount(positions.drop_null().to_numpy(), minlength=len(values))
        if not is_text(values):
            self.codes.possible = False
            if pa.types.is_duration(values.type):
                self.numbers.signs[DURATION] += 1
            held = "date" if is_date(values) else "boolean" if values.type == pa.bool_() else None
            if held or is_number(values) or pa.types.is_duration(values.type):
                self._see_typed(held, positions, start)
                return
        try:
            text = without_gaps(values, self._style)
        except pa.ArrowException:
            raise unusable_type(values.take(positions), self.name, "text") from None
        if is_text(values) and text.null_count:
            gaps = pc.indices_nonzero(text.is_null())
            for word, index in zip(values.take(gaps).to_pylist(), gaps.to_pylist(), strict=True):
                if word and word.strip() in {*TEXT_GAPS[1:]} - {*self._style.missing}:
                    self.gap_words[word.strip()] += int(counts[index])
        self.codes.see(text)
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
            self._only_capitals = self._only_capitals and bool(CAPITALS.fullmatch(cell))
            if held == "date":
                spelling = None
            example = Cell(start.origin, start.row, cell)
            new_marks = spelling and tuple(spelling.readings) not in self.numbers.markings
            if held not in self.first or new_marks:
                row = start.row + int((floats_of(positions) == members[0]).argmax())
                self.first.setdefault(held, example := example._replace(row=row))
            if spelling:
                self.numbers.see_spelling(spelling, text.take(members), count, example)
            examples = self.numbers.examples if held == "number" else self.words
            if len(examples) < _MOST_EXAMPLES:
                cells = [cell] if len(members) == 1 else text.take(members[:50]).to_pylist()
                examples.update(dict.fromkeys(cells))
        added = self.counts - before
        if (
            added["date"]
            and self._style.date_format is None
            and (self._whole or self.role == "chosen")
        ):
            self.formats.narrow(text)
        if self.role == "default" and (2 * added["number"] < added.total() or self.codes.padded):
            rows, room = len(positions) - positions.null_count, _TEXT_SAMPLE - self._sampled
            if rows > room or text.null_count:
                sample = text.take(positions).drop_null()[:room]
                rows, text = len(sample), pc.unique(sample)
            self._sample.update(text.to_pylist())
            self._sampled += rows

    def _holding(self, cell: str, spelling: Spelling | None) -> str:
        if (spelling and not spelling.unit) or NOT_FINITE.fullmatch(cell):
            return "number"
        if cell.lower() in BOOLEANS:
            return "boolean"
        form = self._style.date_format
        if LOOKS_LIKE_DATE.match(cell) or (form and parse_date(cell, form) is not None):
            return "date"
        return "unit" if spelling and not _ORDINAL.fullmatch(spelling.unit) else "word"


def count_columns(
    tables: Iterable[Table], roles: dict[str, Role], style: Style, whole: Collection[str] | None
) -> dict[str, ColumnCounts]:
    """Read only as many batches, and open only as many tables, as it takes to settle them all."""
    columns = {
        name: ColumnCounts(name, style, role, whole=whole is None or name in whole)
        for name, role in roles.items()
    }
    for table in tables:
        names = Names(table.names or ())
        # Columns leave as they settle, so later batches decode only the doubtful ones.
        doubtful = {names.require(n, "a feature"): c for n, c in columns.items() if not c.settled}
        for before, batch in table.scan(lambda batch: batch, (), doubtful, lookahead=False):
            for index, column in list(doubtful.items()):
                column.see(batch.column(index), table.origin, before)
                if column.settled:
                    del doubtful[index]
            if not doubtful:
                break
        if not doubtful:
            break
    return columns


def count_list(name: str, pieces: list[Any], style: Style) -> ColumnCounts:
    column = ColumnCounts(name, style, "label", whole=True)
    for piece in pieces:
        column.see(pa.array(piece), "", column.rows)
    return column
