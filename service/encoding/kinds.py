"""Telling from its values what kind of column one is."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from service.encoding.categories import MOSTLY_DIFFERENT, is_free_text
from service.encoding.schema import Kind
from service.reading.columns import (
    distinct,
    first_true,
    is_nested,
    is_number,
    is_text,
    unusable_type,
)
from service.reading.dates import FORMATS, LOOKS_LIKE_DATE, is_date, parse_date
from service.reading.numbers import (
    DRESSED,
    is_plain,
    not_a_number,
    standardized,
    without_gaps,
)
from service.reading.style import Style
from service.reading.table import Column
from service.runtime.errors import UnusableError, quote

# Free text is told from a category on this many values at most.
_TEXT_SAMPLE = 200_000
_ORDINAL = re.compile("st|nd|rd|th", re.IGNORECASE)
# A digit that starts a word, unlike that of Q3.
_HAS_NUMBER = r"(^|^Rs|[^A-Za-z0-9])\d"
_LONGEST_JUDGED = 200


def _by_value(text: Column, test: Callable[[Column], Column]) -> Column:
    """Test each value once, however many rows hold it."""
    values, positions = distinct(text)
    return test(values).take(positions)


def _matching(text: Column, pattern: str) -> Column:
    return _by_value(text, lambda values: pc.match_substring_regex(values, pattern))


class Judge:
    """Sees a column batch by batch, until it is `settled`."""

    def __init__(
        self, name: str, style: Style, *, chosen: bool, categorical: bool, dictionary: bool
    ) -> None:
        self.kind: Kind | Literal["empty", "free text"] = "empty"
        self.settled = False
        self._name, self._style = name, style
        self._chosen, self._categorical, self._dictionary = chosen, categorical, dictionary
        self._seen: set[str] = set()
        self._count = 0
        self._formats: list[str] | None = None
        self._example = ""

    def see(self, column: Column, date_format: str | None) -> None:
        if column.null_count == len(column):
            return
        if is_nested(column):
            raise unusable_type(column, self._name, "a number or a category")
        if (
            self.kind == "empty"
            and is_text(column)
            and not self._categorical
            and self._style == Style()
        ):
            with suppress(pa.ArrowInvalid):  # Plain numbers need no closer look.
                numbers = column.cast(pa.float64())
                column = column if pc.is_nan(numbers).true_count else numbers
        text = self._as_text(column)
        if self.kind == "empty":
            self.kind = self._judge(column, text, date_format)
        self.settled = self.kind != "empty"
        if self.kind == "date" and text is not None and self._chosen and date_format is None:
            self._narrow_formats(text)
        elif text is not None and self.kind in ("category", "free text"):
            self._count_values(text)

    def _as_text(self, column: Column) -> Column | None:
        if pa.types.is_dictionary(column.type):
            values, positions = distinct(column)
            text = self._as_text(values)
            return None if text is None else text.take(positions)
        binary = column.type in (pa.binary(), pa.large_binary())
        if binary or is_text(column) or pa.types.is_time(column.type):
            try:
                text = without_gaps(column, self._style)
            except pa.ArrowInvalid:
                raise unusable_type(column, self._name, "text") from None
            return pc.utf8_slice_codeunits(text, 0, _LONGEST_JUDGED)
        return None

    def _judge(
        self, column: Column, text: Column | None, date_format: str | None
    ) -> Kind | Literal["empty"]:
        if text is None:
            if self._categorical or self._dictionary:
                values = column.dictionary if pa.types.is_dictionary(column.type) else column
                return "code" if is_number(values) else "category"
            if is_number(column):
                gaps = pa.types.is_floating(column.type) and not pc.is_nan(column).false_count
                return "empty" if gaps else "number"
            if column.type == pa.bool_():
                return "boolean"
            return "date" if is_date(column) or pa.types.is_duration(column.type) else "category"
        present = len(text) - text.null_count
        if not present:
            return "empty"
        numbers = _by_value(text, lambda values: is_plain(standardized(values, self._style)))
        if self._categorical or self._dictionary:
            return "code" if 2 * numbers.true_count >= present else "category"
        first = text.drop_null()[0].as_py()
        if 2 * numbers.true_count >= present:
            return "number"
        if 2 * _matching(text, "(?i)^(true|false)$").true_count > present:
            return "boolean"
        if date_format is not None and parse_date(first, date_format) is not None:
            return "date"
        if 2 * _matching(text, _HAS_NUMBER).true_count <= present:
            return "category"  # The patterns below take longer to compile than a small fit takes.
        if 2 * _matching(text, LOOKS_LIKE_DATE).true_count > present:
            return "date"
        self._refuse_dressed_numbers(text, numbers, present)
        return "category"

    def _refuse_dressed_numbers(self, text: Column, numbers: Column, present: int) -> None:
        """`1,200` and `5 kg` are numbers to their writer, so they must not become levels."""
        dressed = pc.and_(_matching(text, DRESSED), _matching(text, _HAS_NUMBER))
        # Two values, such as 2WD and 4WD, give the same fit as levels or as numbers.
        if dressed.true_count < 0.8 * present or pc.count_distinct(text).as_py() <= 2 < present / 2:
            return
        units = pc.extract_regex(text.filter(dressed), DRESSED).field("unit").to_pylist()
        common = Counter(unit for unit in units if not _ORDINAL.fullmatch(unit)).most_common(3)
        if sum(count for _, count in common) >= 0.8 * present:
            index = first_true(pc.and_(dressed, pc.invert(numbers)))
            raise not_a_number(text[index].as_py(), index, self._name)

    def _count_values(self, text: Column) -> None:
        if self._chosen or self._categorical or self._dictionary:
            return
        values = text.drop_null().slice(0, _TEXT_SAMPLE - self._count)
        self._seen.update(pc.unique(values).to_pylist())
        self._count += len(values)
        share = len(self._seen) / self._count
        free = (share == 1 and self._count >= 5) or (is_free_text(len(self._seen), self._count))
        self.kind = "free text" if free else "category"
        self.settled = share <= MOSTLY_DIFFERENT or self._count == _TEXT_SAMPLE

    def _narrow_formats(self, text: Column) -> None:
        """Keep the formats that read every date so far. 13/02 settles what 01/02 cannot."""
        for value in pc.unique(text).drop_null().to_pylist():
            if self._formats is not None and len(self._formats) == 1:
                break
            if parse_date(value, None) is not None:
                break
            days = {form: parse_date(value, form) for form in self._formats or FORMATS}
            readable = [form for form, day in days.items() if day is not None]
            if not readable:
                break  # Reading the rows will name the cell.
            self._formats = readable
            if not self._example or len({days[form] for form in readable}) > 1:
                self._example = value
        self.settled = self._formats is None or len(self._formats) == 1

    def date_format(self) -> str | None:
        forms = self._formats or []
        orders = {tuple(re.findall("%([dmy])", form.lower().replace("%b", "%m"))) for form in forms}
        if len(orders) > 1:
            raise UnusableError(
                "ambiguous_dates",
                f"The dates in {quote(self._name)}, such as {quote(self._example)}, "
                f"could be read in several ways. Give date_format: {' or '.join(forms[:3])}.",
            )
        return forms[0] if forms else None
