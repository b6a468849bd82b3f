"""Why a new fit cannot use its columns as they are, with every option that it needs, at once."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from service.runtime.errors import RowError, UnusableError, listing, quote, setting
from service.tables.cells.spelling import BOOLEANS, spelled
from service.tables.cells.style import Style

if TYPE_CHECKING:
    from service.design.columns.counts import Cell, ColumnCounts

# With fewer rows, losing most of them to gaps is plain to see.
FEWEST_GUARDED_ROWS = 20
_MOST_GAP_WORDS = 10
# What may be dropped from some cells only: not a magnitude, nor the sign of a debit or a credit.
_FLAG = re.compile(r"(?!(k|m|bn|mn|dr|cr)$)[a-z]{1,3}[23]?|[AEPRX]")


@dataclass
class Objections:
    code: str = ""
    causes: list[str] = field(default_factory=list)
    advice: dict[str, None] = field(default_factory=dict)

    def add(self, code: str, cause: str) -> None:
        self.code = self.code or code
        self.causes.append(cause)

    def advise(self, option: str, values: Iterable[str]) -> None:
        self.advice |= dict.fromkeys(setting(option, value) for value in values)

    def refusal(self, otherwise: str = "") -> UnusableError:
        advice = [f"Fit with {', '.join(self.advice)}{otherwise}."] if self.advice else []
        return UnusableError(self.code, " ".join(self.causes + advice))


def _placed(cell: "Cell", name: str, detail: str) -> str:
    error = RowError("", cell.row, detail, name).at(0)
    return (error.within(quote(cell.origin)) if cell.origin else error).detail


def object_to_strays(objections: Objections, columns: list["ColumnCounts"], *, alone: bool) -> None:
    """Number columns in which some cells are not numbers. A feature `alone` cannot be left out."""
    strays = [(column, cell) for column in columns if (cell := _first_stray(column))]
    if not strays:
        return
    (first, cell), others = strays[0], [column.name for column, _ in strays[1:]]
    found = spelled(cell.text)
    fault = "is not a plain number: it has a unit or a flag" if found else "is not a number"
    cause = _placed(cell, first.name, f"{quote(cell.text)} {fault}.")
    objections.add(
        "not_a_number", cause + f" Nor are all the cells of {listing(others)}." * bool(others)
    )
    for column, _ in strays:
        _advise_on_strays(objections, column, alone)


def _first_stray(column: "ColumnCounts") -> "Cell | None":
    booleans = column.role == "label" or column.kind == "boolean"
    allowed = ("number", "boolean") if booleans else ("number",)
    cells = [cell for held, cell in column.first.items() if held not in allowed]
    return min(cells, default=None)


def _advise_on_strays(objections: Objections, column: "ColumnCounts", alone: bool) -> None:
    units = [unit.strip() for unit in column.units]
    words = [word for word in column.words if not spelled(word)]
    if column.role == "label" or column.kind == "boolean":
        words = [word for word in words if word.lower() not in BOOLEANS]
    mostly_words = 2 * (column.counts["word"] + column.counts["date"]) > column.present
    marks = all(not re.search(r"\w" if mostly_words else r"^\W*\d[\d.,]*\W*$", w) for w in words)
    one_unit = len(units) == 1 and not column.counts["number"]
    flags = column.counts["number"] and all(map(_FLAG.fullmatch, units))
    if marks and len(words) <= _MOST_GAP_WORDS and (one_unit or flags or (words and not units)):
        objections.advise("missing_values", words)
        objections.advise("ignore_suffixes", units)
    elif column.role != "label" and len(column.words) < 20:
        objections.advise("categorical", [column.name])
    elif column.role != "label" and not alone:
        objections.advise("exclude", [column.name])
    else:
        objections.causes.append(
            f"{quote(column.name)} must hold numbers in one unit. Write yes and no as true and "
            "false, or as 1 and 0."
        )


def object_to_marks(objections: Objections, columns: list["ColumnCounts"], style: Style) -> None:
    """Cells that the settled marks cannot read, and columns with several currencies."""
    from service.tables.cells.numbers import marks_fault

    faults = []
    for column in columns:
        if len(column.signs) > 1:
            cause = f"Column {quote(column.name)} mixes the signs {listing([*column.signs])}."
            objections.add("not_a_number", f"{cause} Convert it to one.")
            objections.advise("exclude", [column.name] * (column.role != "label"))
        for _, cell in column.markings.values():
            if fault := marks_fault(cell.text, style):
                faults.append(_placed(cell, column.name, fault))
    if faults:
        objections.add("not_a_number", faults[0])


def ask_about_na(objections: Objections, columns: list["ColumnCounts"]) -> None:
    if columns:
        objections.add(
            "ambiguous_gap",
            f"In {listing([column.name for column in columns])}, NA stands among codes such as "
            f"{quote(next(iter(columns[0].words)))}. Give not_missing=NA if it is a code too, "
            "or else missing_values=NA if it marks a gap.",
        )


def advise_on_gaps(
    objections: Objections,
    gaps: Counter[str],
    rows: int,
    features: Collection[str],
    columns: dict[str, "ColumnCounts"],
) -> None:
    """Add the options that keep at least half of the rows, if some do."""
    left, words = Counter[str](), list[str]()
    for name, count in gaps.items():
        column = columns.get(name)
        if column and column.kind in ("category", "free text") and column.gap_words:
            word, spelt = column.gap_words.most_common(1)[0]
            count -= count * spelt // max(column.rows - column.present, spelt)
            words.append(word)
        left[name] = count
    excluded = []
    for name, _ in left.most_common():
        if 2 * left.total() > rows and name in features:
            excluded.append(name)
            del left[name]
    if 2 * left.total() <= rows and len(excluded) < len(features):
        objections.advise("not_missing", words)
        objections.advise("exclude", excluded)
