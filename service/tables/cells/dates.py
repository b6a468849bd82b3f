"""Reading a column of dates or timestamps as days since 1970-01-01 UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.runtime.errors import RowError, quote, setting
from service.tables.cells.columns import as_string, by_distinct, by_type, is_text, try_cast
from service.tables.cells.numbers import NumberReader, days_of, without_gaps
from service.tables.cells.style import Style
from service.tables.cells.zones import SECOND_DAY, days_at, from_local
from service.tables.table import Column
from solvers.linalg.arrays import Floats

_Respell: TypeAlias = Callable[[Column], Column]

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LOOKS_LIKE_DATE = re.compile(
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d)?\d\d|\d\d?\.\d\d?\.\d{4}|\d{8}T\d{6}Z?"
    r"|[0-3]\d\.(0[1-9]|1[0-2])\.\d\d|(19|20)\d\d-(0[1-9]|1[0-2])"
    rf"|\d\d?[- ]{_MONTH}[- ,]+(\d\d)?\d\d|{_MONTH} \d\d?,? \d{{4}})([T ,].*)?$"
)
_DAYS = [
    "%Y-%m",
    "%y-%m-%d",
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(
        mark.join([*order, year])
        for mark in "/-."
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *(f"%d{s}{m}{s}{y}" for s in " -" for m in ("%b", "%B") for y in ("%Y", "%y")),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in ("", ",")),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
FORMATS = [day + time for day in _DAYS for time in _TIMES]
_SHAPES = {"%Y": r"[1-9]\d{3}", "%y": r"\d\d", "%S": r"[0-5]\d", "%b": "[A-Za-z]{3}"}
_SHAPES |= dict.fromkeys(["%B", "%p"], "[A-Za-z]+") | {"%d": r"(?P<day>\d\d?)"}
# The 1, the 5 and the 9 of 2024-1-5 9:30.
_UNPADDED = r"([- ])(\d)\b"
_SAME_MOMENT_DAYS = 1e-9
_DIGIT_DATES_TRIED = 1000
# Larger numbers are epoch seconds or the like.
_FARTHEST_DAY = 200_000


def is_date(column: Column) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def _is_all_digits(form: str | None) -> TypeGuard[str]:
    return form is not None and form.replace("%", "").isalpha()


def holds_digit_dates(column: Column, style: Style) -> bool:
    """Whether every cell, although it looks like a number, is a whole date such as 20240131."""
    if not _is_all_digits(form := style.date_format) or not re.search("%[mj]", form):
        return False
    with suppress(RowError, pa.ArrowException):
        cells = pc.unique(column).drop_null()[:_DIGIT_DATES_TRIED]
        days = to_days(cells, "", style, form)
        widths = pc.utf8_length(cells.filter(days == days).cast(pa.int64()).cast(pa.string()))
        return bool(pc.unique(widths).to_pylist() == [len(f"{datetime(2010, 10, 10):{form}}")])
    return False


def parse_date(text: str, form: str | None, zone: tzinfo = UTC) -> float | None:
    """By `form`, or as ISO 8601, which is always understood. `zone` is for text that has none."""
    try:
        moment = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
    except (ValueError, re.error):
        try:
            moment = datetime.fromisoformat(
                re.sub(_UNPADDED, r"\g<1>0\2", text.replace(" UTC", "Z"))
            )
        except ValueError:
            return None
    return days_at(moment, zone)


class DateFormats:
    """The formats that read every date seen so far. 13/02 settles what 01/02 cannot."""

    def __init__(self) -> None:
        self.candidates: list[str] = []
        self.example = ""

    @property
    def settled(self) -> bool:
        return len(self.candidates) <= 1

    @property
    def ambiguous(self) -> bool:
        forms = (form.lower().replace("%b", "%m") for form in self.candidates)
        return len({tuple(re.findall("%([dmy])", form)) for form in forms}) > 1

    def narrow(self, texts: Column) -> None:
        for value in texts.drop_null().to_pylist():
            if len(self.candidates) == 1 or parse_date(value, None) is not None:
                break
            days = {form: parse_date(value, form) for form in self.candidates or FORMATS}
            readable = [form for form, day in days.items() if day is not None]
            if readable and (not self.example or len({days[form] for form in readable}) > 1):
                self.example = value
            if not (readable or self.candidates) and LOOKS_LIKE_DATE.match(value):
                break  # Reading the rows will name the cell.
            self.candidates = readable or self.candidates


def to_days(
    column: Column, name: str, style: Style, form: str | None, zone: tzinfo = UTC
) -> Floats:
    """NaN marks a gap. Numbers are taken to be days already, unless `form` is all digits."""
    days = by_type(column, partial(_days_of_one_type, name, style, form, zone))
    for text in style.missing:
        if (gap := parse_date(text, form, zone)) is not None:
            days = np.where(np.abs(days - gap) < _SAME_MOMENT_DAYS, np.nan, days)
    return days


def _days_of_one_type(
    name: str, style: Style, form: str | None, zone: tzinfo, column: Column
) -> Floats:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"), safe=False)
    if is_date(column):
        return days_of(column) if column.type.tz else from_local(days_of(column), zone)
    if not is_text(column):
        numbers = NumberReader(name, style, booleans=False).read(column)
        if not _is_all_digits(form):
            return _counted_days(numbers, name, style)
        column = pa.array([None if n != n else f"{n:.17g}" for n in numbers.tolist()], pa.string())
    # Arrow reads plain ISO dates far faster, but its strptime lets 31 February through.
    clean = form is None and not style.missing
    if clean and (days := _iso_days(as_string(column), zone, _ISO_SPELLINGS[:1])) is not None:
        return days
    text = without_gaps(column, style)
    if form is None and (days := _iso_days(text, zone, _ISO_SPELLINGS)) is not None:
        return days
    return by_distinct(text, partial(_parse_all, name, form, zone))


def _iso_days(text: Column, zone: tzinfo, spellings: list[_Respell]) -> Floats | None:
    for respell in spellings:
        for named in (None, "UTC"):
            if (moments := try_cast(text, pa.timestamp("us", named), respell)) is not None:
                if ((days := days_of(moments)) <= SECOND_DAY).any():
                    return None
                return days if named else from_local(days, zone)
    return None


def _with_z(text: Column) -> Column:
    return pc.replace_substring(text, " UTC", "Z")


def _corrected(text: Column) -> Column:
    return pc.replace_substring_regex(_with_z(text), _UNPADDED, r"\10\2")


def _to_microseconds(text: Column) -> Column:
    return pc.replace_substring_regex(_with_z(text), r"(\.\d{6})\d+", r"\1")


# As it stands, and then with the changes that `parse_date` makes, the cheapest first.
_ISO_SPELLINGS: list[_Respell] = [lambda text: text, _with_z, _corrected, _to_microseconds]


def _counted_days(days: Floats, name: str, style: Style) -> Floats:
    wrong, cause = np.abs(days) > _FARTHEST_DAY, "cannot be days since 1970"
    remedy = "Send dates as text, like 2024-01-31."
    if style.spreadsheet:  # Its day numbers start from 1900 or 1904.
        wrong, cause = days == days, "is a plain number, as when a date has lost its format"
        remedy = "Format the cells as dates."
    if wrong.any():
        detail = f"{days[wrong][0]:g} {cause}. {remedy}"
        raise RowError("not_a_date", int(wrong.argmax()), detail, name)
    return days


def _remedy(text: str) -> str:
    if re.search(r"\d\D+\d|\d{6}", text):
        return "Correct it, or give date_format, such as %d/%m/%Y."
    return f"Correct it or, if it marks a gap, give {setting('missing_values', text)}."


def _parse_all(name: str, form: str | None, zone: tzinfo, texts: Column) -> Floats:
    days, doubtful = np.full(len(texts), np.nan), texts.is_valid()
    if form in FORMATS and "%d" in form and "%f" not in form:
        # Arrow is twenty times as fast, but turns 31 February into 3 March and takes any digits.
        moments = pc.strptime(texts, form, "s", error_is_null=True)
        days = np.array(from_local(days_of(moments), zone))
        day, month = (part(moments).to_numpy(False) for part in (pc.day, pc.month))
        shape = re.sub(
            "%.", lambda field: _SHAPES.get(field[0], r"\d\d?"), form.replace(".", "[.]")
        )
        sound = pc.match_substring_regex(texts, f"^{shape}$").fill_null(False).to_numpy(False)
        sound &= day > 0
        early = np.flatnonzero(sound & (day <= np.where(month == 3, 3, 1)))
        written = pc.extract_regex(texts.take(early), f"^{shape}$").field("day")
        sound[early] = written.cast(pa.int64()).to_numpy() == day[early]
        doubtful = pc.and_(doubtful, pa.array(~sound))
    indices = pc.indices_nonzero(doubtful)
    for index, text in zip(indices.to_pylist(), texts.take(indices).to_pylist(), strict=True):
        if (day := parse_date(text, form, zone)) is None:
            raise RowError(
                "not_a_date",
                index,
                f"{quote(text)} is not a date in the form {quote(form or 'YYYY-MM-DD')}. "
                + _remedy(text),
                name,
            )
        days[index] = day
    return days
