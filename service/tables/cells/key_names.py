"""When two spellings are one key. That depends on no other cell, so any two requests agree."""

import re

from service.tables.cells.level_names import plain_number
from service.tables.cells.spelling import BOOLEANS, CodeMarks, respelled_code
from service.tables.names import clean_name

# How pandas and R write a float that is a whole number: 7.0 and 1e+05.
_FLOAT = re.compile(r"-?((0|[1-9]\d*)\.0+|\d(\.\d+)?e[-+]\d\d)", re.ASCII)


def key_name(text: str, *, coded: bool, marks: CodeMarks) -> str:
    """007 and 7 are two keys, as are a and A. In a column of numbers, 7.0 is 7."""
    label = clean_name(text)
    if coded and plain_number(number := respelled_code(label, marks)):
        label = number
    if coded and _FLOAT.fullmatch(label):
        return plain_number(label) or label
    return label.lower() if label.lower() in BOOLEANS else label
