"""Finding the header among the first rows of a sheet, and a totals row after the last."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from service.reading.table import folded
from service.runtime.errors import UnusableError, quote

HEAD_ROWS = 100

_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?( .*)?|sum|summe|gesamt|totale|totaal|合计|合計")
_AVERAGE = re.compile(r"mean|average|avg")


@dataclass(frozen=True)
class Header:
    """`row` is the header's index, or the first data row's if `names` is None."""

    row: int
    names: list[str] | None
    width: int
    # For choosing among separators: expected names found, rows that agree, and width.
    merit: tuple[int, float, int]


def used_width(row: Sequence[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> Header | None:
    """The row that holds the most `expected` names; failing that, the first that is nearly full.

    Titles and export notes sit above it. Returns None if every row is blank.
    """
    filled = {i: [c for c in row if c.strip()] for i, row in enumerate(rows) if used_width(row)}
    if not filled:
        return None
    wanted = {folded(name) for name in expected}
    words = {i: sum(not _NUMBER.fullmatch(c) for c in cells) for i, cells in filled.items()}
    found = {i: len(wanted & set(map(folded, cells))) for i, cells in filled.items()}
    best = max(filled, key=lambda i: (found[i], words[i], -i))
    if not found[best]:
        usual = max(Counter(map(len, filled.values())).items(), key=lambda item: item[::-1])[0]
        best = next(i for i, cells in filled.items() if 2 * len(cells) > usual)
    width = used_width(rows[best])
    below = [rows[i] for i in filled if i > best]
    agreeing = sum(used_width(row) <= len(rows[best]) and width <= len(row) for row in below)
    merit = found[best], round(agreeing / len(below), 1) if below else 1.0, width
    if not found[best] and not words[best] and best == min(filled):
        return Header(best, None, width, merit)
    # An unnamed last column counts only if the header has a field for it and some row uses it.
    width = max([width, *(min(used_width(row), len(rows[best])) for row in below)])
    return Header(best, list(rows[best][:width]), width, merit)


def check_last_row(last: Sequence[str], others: Sequence[Sequence[str]]) -> None:
    """Refuse a last row that is labelled as a total, unless other rows use the same label."""
    for index, cell in enumerate(last):
        label = folded(cell).rstrip(":")
        labelled = _TOTAL.fullmatch(label) or (index == 0 and _AVERAGE.fullmatch(label))
        if labelled and others and not any(cell in row[index : index + 1] for row in others):
            raise totals_row(f"it is labelled {quote(cell)}")


def totals_row(evidence: str) -> UnusableError:
    return UnusableError(
        "totals_row",
        f"The last row looks like a row of totals: {evidence}. "
        "Remove it, or move it up if it is a real observation.",
    )
