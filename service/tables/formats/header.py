"""Finding the header among the first rows of a sheet, and a labelled row of totals."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fitline.options import ReadOptions
from service.runtime.errors import UnusableError, quote
from service.tables.names import folded

HEAD_ROWS = 100
# A note or two may follow the totals.
_FOOT_ROWS = 3

NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_TOTAL_WORDS = ("total", "totals", "sum", "summe", "gesamt", "totale", "totaal", "合计", "合計")
_TOTAL = re.compile("|".join([*_TOTAL_WORDS, "(grand|sub)[ -]?totals?"]))
_AVERAGE_WORDS = ("mean", "average", "avg")


@dataclass(frozen=True)
class Header:
    # The header's index, if there is one, and that of the row where the data starts.
    row: int | None
    data_row: int
    names: list[str] | None
    width: int
    # For choosing among separators: expected names found, rows that agree, and width.
    merit: tuple[int, float, int]


def used_width(row: Sequence[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _all_folded(cells: Sequence[str]) -> Iterator[str]:
    """In one call for the row, since a call for each cell would take longer than a small fit."""
    return map(str.strip, folded("\0".join(cells)).split("\0"))


def find_header(
    rows: Sequence[Sequence[str]], expected: Sequence[str], options: ReadOptions
) -> Header | None:
    """The row that holds the most `expected` names; failing that, the first that is nearly full.

    Titles and export notes sit above it. Returns None if every row is blank. If the caller has
    named the columns, there is no header unless a row repeats them or the caller says so.
    """
    columns = options.columns
    filled = {i: [*filter(str.strip, row)] for i, row in enumerate(rows) if used_width(row)}
    if not filled:
        return None
    wanted = {folded(name) for name in columns or expected}
    found = {i: len(wanted.intersection(_all_folded(cells))) for i, cells in filled.items()}
    most = max(found.values())
    if headless := options.header is False or (bool(columns) and most < len(wanted)):
        found, most = dict.fromkeys(filled, 0), 0

    def words(row: int) -> int:
        return 0 if headless else sum(not NUMBER.fullmatch(cell) for cell in filled[row])

    best, *rivals = (i for i in filled if found[i] == most)
    for rival in rivals if most else ():
        # A note may name the target too. So may a data row, but rows like it come before it.
        between = (cells for i, cells in filled.items() if best < i < rival)
        if words(rival) >= words(best) and all(len(c) < len(filled[rival]) for c in between):
            best = rival
    if not found[best] and options.header is not False:
        usual = max(Counter(map(len, filled.values())).items(), key=lambda item: item[::-1])[0]
        best = next(i for i, cells in filled.items() if 2 * len(cells) > usual)
    width = used_width(rows[best])
    below = [rows[i] for i in filled if i > best]
    agreeing = sum(used_width(row) <= len(rows[best]) and width <= len(row) for row in below)
    merit = found[best], round(agreeing / len(below), 1) if below else 1.0, width
    widest = max(map(used_width, [rows[best], *below]))
    if not (options.header or found[best] or words(best)) and best == min(filled):
        return Header(None, 0, None, widest, merit)
    # Under a header that the caller has pointed out, a model of unnamed columns goes by position.
    if options.header and not found[best] and (columns or list(expected[:1]) == ["x0"]):
        return Header(best, best + 1, None, widest, merit)
    # An unnamed last column counts only if the header has a field for it and some row uses it.
    width = max([width, *(min(used_width(row), len(rows[best])) for row in below)])
    return Header(best, best + 1, list(rows[best][:width]), width, merit)


def mentions_total(text: str) -> bool:
    """False shows, without splitting the text into cells, that `check_ends` would pass it."""
    text = text.casefold()
    return any(word in text for word in _TOTAL_WORDS + _AVERAGE_WORDS)


def check_ends(rows: Sequence[Sequence[Any]], head: Sequence[Sequence[Any]] = ()) -> None:
    """Refuse a row labelled as a total, first or among the last, if no other row has that label.

    `rows` end the table, and `head` starts it if they do not.
    """
    everything = [*head, *rows]
    ends = dict.fromkeys(range(len(everything))[-_FOOT_ROWS:], "last") | {0: "first"}
    for position, end in ends.items() if len(everything) > 2 else ():
        for index, cell in enumerate(everything[position]):
            label = folded(str(cell)).rstrip(":")
            labelled = _TOTAL.fullmatch(label) or (index == 0 and label in _AVERAGE_WORDS)
            if labelled and sum(cell in row[index : index + 1] for row in everything) == 1:
                raise totals_row(end, f"it is labelled {quote(cell)}")


def totals_row(end: str, evidence: str) -> UnusableError:
    return UnusableError(
        "totals_row",
        f"One of the {end} rows looks like a row of totals: {evidence}. "
        + "Give the number of rows above it as last_row, or remove it. " * (end == "last")
        + "Remove it. " * (end == "first")
        + "If it is a real observation, move it to the middle.",
    )
