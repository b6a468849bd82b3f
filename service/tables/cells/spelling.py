"""What one cell of text says as a number. Every reader of such text asks `spelled`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

BOOLEANS = {"false": 0.0, "true": 1.0}
PERCENT = "%"
# Stands where a currency or a percent sign would, for a column of durations.
DURATION = "duration"
# The characters that each value of the thousands option stands for.
GROUP_MARKS = {",": ",", ".": ".", " ": " \u00a0\u202f", "'": "'’"}
_LONGEST = 400
_CURRENCY = (
    r"(?:US|[ACRS]|AU|CA|HK|MX|NT|NZ)?[$¢£¥฿\u20a0-\u20c0￥￡]|Rs\.?|kr\.?|zł|Kč|Ft|円|元"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|HKD|SGD|KRW"
)
_GAP = "[ \u00a0\u202f]*"
_CELL = re.compile(
    rf"(?P<lead>[-+−–(]?{_GAP}(?P<before>{_CURRENCY})?{_GAP}[-+−–(]?)"
    r"(?P<digits>[.,]?[0-9]+(?:[.,'’ \u00a0\u202f][0-9]+)*[.,]?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<tail>\)?{_GAP}(?P<after>%|{_CURRENCY})?[-)]?)"
    r"(?P<unit>(?:[%/°]|[^\W\d_])\D{0,19}[23]?)??"
)
# How a spreadsheet's accounting format writes zero.
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}){_GAP}-|-{_GAP}({_CURRENCY})")
_UNGROUPED = re.compile(r"\d*([.,]?)\d*")
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{chars}]\d{{2,3}})*[{chars}]\d{{3}}(?:([.,])\d*)?")
    for mark, chars in GROUP_MARKS.items()
}
THREE_PLACES = re.compile(r"\.\d{3}(?!\d)")
OTHER_MARK = {".": ",", ",": "."}
# How a category or a key that is written as a number uses commas and dots.
CodeMarks: TypeAlias = Literal["as_written", "decimal_comma", "grouping_dots"]


class Marks(NamedTuple):
    """One way to read some digits. None is a mark that they neither hold nor imply."""

    decimal: str | None
    thousands: str | None


class Spelling(NamedTuple):
    # Where the digits, their marks and any exponent lie in the cell.
    span: tuple[int, int]
    # Two for 1.200 and 1,200, and otherwise one.
    readings: list[Marks]
    negative: bool = False
    # A currency or the percent sign.
    sign: str = ""
    # Whatever else follows, with a space in front if the cell has one. It is never read.
    unit: str = ""


def spelled(cell: str) -> Spelling | None:
    """For a cell without outer spaces. None if it is not a number, even with a unit."""
    match = _CELL.fullmatch(cell) if len(cell) < _LONGEST else None
    if match is None:
        zero = _ACCOUNTING_ZERO.fullmatch(cell)
        return zero and Spelling((0, 0), [Marks(None, None)], sign=zero[1] or zero[2])
    lead, tail, unit = match["lead"], match["tail"], match["unit"] or ""
    before, after = match["before"], match["after"]
    minuses = sum(map((lead + tail).count, "-−–("))
    balanced = lead.count("(") == tail.count(")") and minuses + lead.count("+") <= 1
    readings = _readings(match["digits"])
    if not (balanced and readings) or (before and after) or (after and match["exponent"]):
        return None
    if unit:
        unit = re.sub(r"^\s+", " ", tail + unit)
    span = match.start("digits"), match.start("tail")
    return Spelling(span, readings, bool(minuses), before or after or "", unit)


def _readings(digits: str) -> list[Marks]:
    plain = _UNGROUPED.fullmatch(digits)
    readings = [Marks(plain[1] or None, None)] if plain else []
    for mark, pattern in _GROUPED.items():
        if (grouped := pattern.fullmatch(digits)) and grouped[1] != mark:
            readings.append(Marks(grouped[1] or OTHER_MARK.get(mark), mark))
    return readings


def respelled_code(code: str, marks: CodeMarks) -> str:
    """With a dot for its decimal comma, and no dots for thousands. It may be no number at all."""
    dotted = code if marks == "as_written" else code.replace(",", ".")
    if marks != "grouping_dots":
        return dotted
    if _GROUPED["."].fullmatch(code):
        return code.replace(".", "").replace(",", ".")
    # 1,250 keeps its comma, since the text 1.250 is another value here.
    return code if _GROUPED["."].fullmatch(dotted) else dotted


def decimal_votes(spellings: Iterable[tuple[Spelling | None, int]]) -> Counter[str]:
    """How many cells can only be using each decimal mark: 1,5 and 1.200.000, but not 1,500."""
    votes: Counter[str] = Counter()
    for spelling, count in spellings:
        if spelling and not spelling.unit and len(spelling.readings) == 1:
            votes[spelling.readings[0].decimal or ""] += count
    return votes


def likelier_decimal(votes: Counter[str]) -> str | None:
    return None if votes["."] == votes[","] else max(".,", key=votes.__getitem__)


def has_grouping_dots(column: Sequence[str]) -> bool:
    """As in 850 beside 1.020: no one format of decimals writes both."""
    dotted = [cell for cell in column if "." in cell]
    return (
        all(map(THREE_PLACES.search, dotted))
        and all((found := spelled(cell)) and len(found.readings) == 2 for cell in dotted)
        and any(re.search(r"0\D*$", cell) for cell in dotted)
        and any(
            (found := spelled(cell)) and cell[slice(*found.span)].lstrip("0").isdigit()
            for cell in column
        )
    )
