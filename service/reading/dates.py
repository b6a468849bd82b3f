"""Reading a column of dates or timestamps as days since 1970-01-01 UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.reading.columns import by_distinct, floats_of, is_nested, is_text
from service.reading.numbers import to_numbers, without_gaps
from service.reading.style import Style
from service.reading.table import Column
from service.runtime.errors import RowError, quote
from solvers.arrays import Floats

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LOOKS_LIKE_DATE = (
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
_SHAPES |= dict.fromkeys(["%B", "%p"], "[A-Za-z]+")
_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY = 86400
# Larger numbers are epoch seconds or the like.
_FARTHEST_DAY = 200_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(column: Column) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def parse_date(text: str, form: str | None) -> float | None:
    """By `form`, or as ISO 8601, which is always understood. Without a zone it is UTC."""
    try:
        moment = datetime.strptime(text, form or "")
    except (ValueError, re.error):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds() / _DAY


def to_days(column: Column, name: str, style: Style, form: str | None) -> Floats:
    """NaN marks a gap. Numbers are taken to be days already, unless `form` is all digits."""
    if pa.types.is_dictionary(column.type) and not is_nested(column):
        return by_distinct(column, partial(to_days, name=name, style=style, form=form))
    if is_date(column):
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"), safe=False)
        ticks = floats_of(column.cast(pa.int64()).cast(pa.float64(), safe=False))
        return ticks / _SECONDS[column.type.unit] / _DAY
    digits = form is not None and form.replace("%", "").isalpha()
    if digits and column.type == pa.float64():
        with suppress(pa.ArrowInvalid):  # An array of floats holds 20240131 as well.
            column = column.cast(pa.int64())
    if not is_text(column) and not (digits and column.type in (pa.int64(), pa.int32())):
        days = to_numbers(column, name, style)
        if (far := np.abs(days) > _FARTHEST_DAY).any():
            raise RowError(
                "not_a_date",
                int(far.argmax()),
                f"{days[far][0]:g} cannot be days since 1970. Send dates as text, like 2024-01-31.",
                name,
            )
        return days
    text = without_gaps(column, style)
    if form is None:
        # Arrow reads plain ISO dates far faster, but its strptime lets 31 February through.
        with suppress(pa.ArrowInvalid):
            return to_days(pc.cast(text, pa.timestamp("us")), name, style, None)
    return by_distinct(text, partial(_parse_all, name, form))


def _parse_all(name: str, form: str | None, texts: Column) -> Floats:
    days, doubtful = np.full(len(texts), np.nan), texts.is_valid()
    if form in FORMATS and "%d" in form and "%f" not in form:
        # Arrow is twenty times as fast, but turns 31 February into 3 March and takes any digits.
        moments = pc.strptime(texts, form, "s", error_is_null=True)
        days = np.array(to_days(moments, name, Style(), None))
        day, month = (part(moments).to_numpy(False) for part in (pc.day, pc.month))
        shape = re.sub(
            "%.", lambda field: _SHAPES.get(field[0], r"\d\d?"), form.replace(".", "[.]")
        )
        shaped = pc.match_substring_regex(texts, f"^{shape}$").fill_null(False).to_numpy(False)
        sound = shaped & (day > np.where(month == 3, 3, 1))
        doubtful = pc.and_(doubtful, pa.array(~sound))
    indices = pc.indices_nonzero(doubtful)
    for index, text in zip(indices.to_pylist(), texts.take(indices).to_pylist(), strict=True):
        if (day := parse_date(text, form)) is None:
            raise RowError(
                "not_a_date",
                index,
                f"{quote(text)} is not a date in the form {quote(form or 'YYYY-MM-DD')}. "
                "Correct it, or give date_format, such as %d/%m/%Y.",
                name,
            )
        days[index] = day
    return days
