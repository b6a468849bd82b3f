"""Reading a column as categories."""

import math
import re
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.reading.columns import (
    check_exact,
    distinct,
    first_true,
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


def to_levels(column: Column, name: str, style: Style, *, coded: bool) -> tuple[Floats, list[str]]:
    """Each row's index into the returned labels; NaN marks a gap.

    In a `coded` column, numbers are one level however they are written: 1, 1.0 and 01.
    """
    if column.null_count == len(column):
        return np.full(len(column), np.nan), []
    if pa.types.is_nested(column.type):
        raise unusable_type(column, name, "a category")
    try:
        # A short dictionary is taken as it is, since levels that no row holds do no harm.
        short = pa.types.is_dictionary(column.type) and len(column.dictionary) <= _SHORT_DICTIONARY
        values, positions = (column.dictionary, column.indices) if short else distinct(column)
        texts = values.cast(pa.string())
    except pa.ArrowException:
        raise unusable_type(column, name, "a category") from None
    too_long = pc.greater(pc.utf8_length(texts), MAX_LEVEL_LENGTH)
    if too_long.true_count:
        raise RowError(
            "level_too_long",
            max(0, first_true(pc.equal(positions, first_true(too_long)))),
            f"a level may have {MAX_LEVEL_LENGTH:,} characters. Exclude the column.",
            name,
        )
    check_exact(column, name)
    if pc.all(pc.is_in(pc.utf8_lower(texts), pa.array(["true", "false", ""]))).as_py():
        texts = pc.utf8_lower(texts)
    coded = coded or is_number(values)
    decimal = style.decimal if is_text(values) else "."
    gaps = {*(NUMBER_GAPS if coded else TEXT_GAPS), *style.missing}
    if not coded and _already_clean(texts, gaps):
        return spread(np.arange(float(len(texts))), positions), texts.to_pylist()
    labels: dict[str, int] = {}
    codes = []
    for text in texts.to_pylist():
        label = clean_name(text or "")
        number = _number(label, decimal) if coded else None
        if label in gaps or (number is not None and float(number) in style.missing_numbers):
            codes.append(math.nan)
        else:
            label = label if number is None else format(number.normalize(_EXACT) or Decimal(0), "f")
            codes.append(labels.setdefault(label, len(labels)))
    return spread(np.array(codes, np.float64), positions), list(labels)


def _already_clean(texts: Column, gaps: set[str]) -> bool:
    """Cleaning tens of thousands of labels one by one would take longer than the fit."""
    plain = pc.match_substring_regex(texts, r"^[!-~]([ -~]*[!-~])?$").true_count == len(texts)
    return bool(plain and not pc.is_in(texts, pa.array(list(gaps))).true_count)


def _number(label: str, decimal: str | None) -> Decimal | None:
    plain = label if decimal == "." else label.replace(",", ".")
    return Decimal(plain) if _NUMBER.fullmatch(plain) else None
