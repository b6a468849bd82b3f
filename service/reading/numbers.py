"""Reading a column as numbers, however they are stored or written."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from service.reading.columns import (
    by_distinct,
    first_true,
    floats_of,
    is_nested,
    is_number,
    is_text,
    unusable_type,
)
from service.reading.style import TEXT_GAPS, Style
from service.reading.table import Column
from service.runtime.errors import RowError, quote
from solvers.arrays import Floats

NUMBER_GAPS = (
    *TEXT_GAPS,
    *("?", "na", "NAN", "Null", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    *("#SPILL!", "#CALC!"),
)
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_SPACES = " \u00a0\u202f"
_GROUP = f"[.,'’{_SPACES}]"
_DIGITS = rf"(?:\d{{1,3}}(?:{_GROUP}\d{{2,3}})*{_GROUP}\d{{3}}|\d*)(?:[.,]\d+)?"
_MONEY = rf"[A-Z]{{0,3}}\p{{Sc}}|Rs\.?|[A-Z]{{3}}[{_SPACES}]"
# A number with marks of any locale, a currency, a percent sign or a unit.
DRESSED = (
    rf"^[-+(<>~]?(?:{_MONEY})?[{_SPACES}]?[-+]?{_DIGITS}(?:[eE][-+]?\d+)?"
    rf"[{_SPACES}]?(?P<unit>[%/°\p{{Sc}}\p{{L}}]\D{{0,19}}[23]?)?[-)]?$"
)


def without_gaps(column: Column, style: Style) -> Column:
    """Text without outer spaces, and null where it marks a gap."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, pa.array([*NUMBER_GAPS, *style.missing])), None, text)


def infer_decimal(text: Column) -> str | None:
    """The mark that more cells can only be using as a decimal mark: 1,5 but not 1,500."""
    votes = {}
    for mark in ".,":
        marked = text.filter(pc.match_substring_regex(text, rf"^[-+]?\d*[{mark}]\d+([eE].*)?$"))
        votes[mark] = pc.match_substring_regex(marked, r"^[-+]?[1-9]\d{0,2}.\d{3}$").false_count
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def standardized(text: Column, style: Style) -> Column:
    """Rewrite trimmed text so that numbers in this style, and only those, are plain."""
    text = pc.replace_substring(text, "\u2212", "-")
    if style.thousands:
        mark = "[" + {" ": _SPACES, "'": "'’"}.get(style.thousands, style.thousands) + "]"
        grouped = pc.match_substring_regex(
            text, rf"^[-+]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}([.,]\d*)?$"
        )
        text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    decimal = style.decimal or infer_decimal(text)
    if decimal != ".":
        text = pc.replace_substring(text, ".", "·")
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def is_plain(standard: Column) -> Column:
    return pc.match_substring_regex(standard, _PLAIN)


def to_numbers(column: Column, name: str, style: Style, *, booleans: bool = False) -> Floats:
    """NaN marks a gap. True and false are 1 and 0; beside numbers, only with `booleans`."""
    if is_nested(column):
        raise unusable_type(column, name, "a number")
    if pa.types.is_dictionary(column.type) or (booleans and is_text(column)):
        return by_distinct(column, lambda values: _each_number(values, name, style, booleans))
    return _each_number(column, name, style, booleans)


def _each_number(column: Column, name: str, style: Style, booleans: bool) -> Floats:
    if column.type == pa.float64():
        pass
    elif is_text(column) or pa.types.is_decimal(column.type):
        own_style = style if is_text(column) else Style(missing=style.missing)
        column = _parse(column, name, own_style, booleans)
    elif is_number(column) or column.type in (pa.bool_(), pa.null()):
        column = column.cast(pa.float64(), safe=False)
    else:
        raise unusable_type(column, name, "a number")
    values: Floats = style.without_missing(floats_of(column))
    return values


def _parse(column: Column, name: str, style: Style, booleans: bool) -> Column:
    text = without_gaps(column, style)
    standard = standardized(text, style)
    with suppress(pa.ArrowInvalid):
        return standard.cast(pa.float64())
    words = pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"]))
    if booleans or words.null_count == text.null_count:
        standard = pc.coalesce(words.cast(pa.string()), standard)
        with suppress(pa.ArrowInvalid):
            return standard.cast(pa.float64())
    index = max(0, first_true(pc.invert(is_plain(standard))))
    raise not_a_number(text[index].as_py() or "", index, name)


def not_a_number(cell: str, index: int, name: str) -> RowError:
    if re.fullmatch(rf"[-+]?[\d.,'’{_SPACES}]*\d", cell):
        remedy = (
            "Say how the file writes numbers with the decimal option, or the thousands option "
            "if that mark groups digits."
        )
    elif re.search(r"\d", cell):
        remedy = "Remove any unit or symbol from the cells, or list the column in categorical."
    elif index == 0:
        remedy = "If this row holds units or a second header, remove it."
    else:
        remedy = "Correct it, add it to missing_values, or list the column in categorical."
    return RowError("not_a_number", index, f"{quote(cell)} is not a number. {remedy}", name)
