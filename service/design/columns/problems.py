"""Why a new fit cannot use its columns as they are, with every option that it needs, at once."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fitline.options import DesignOptions
from service.design.columns.categories import na_among_codes
from service.design.columns.choosing import Choice, takes_defaults
from service.design.rows.profile import Profile
from service.runtime.errors import RowError, UnusableError, listing, quote, setting
from service.runtime.notices import Notice
from service.tables.cells.spelling import BOOLEANS, spelled
from service.tables.cells.style import Style

if TYPE_CHECKING:
    from service.design.columns.counts import Cell, ColumnCounts

# With fewer rows, losing most of them to gaps is plain to see.
_FEWEST_GUARDED_ROWS = 20
_MOST_GAP_WORDS = 10
_NEED_TERMS = ("ridge", "tune_ridge", "lasso", "tune_lasso", "non_negative", "bounds", "group_by")
# What may be dropped from some cells only: not a magnitude, nor the sign of a debit or a credit.
_FLAG = re.compile(r"(?!(k|m|bn|mn|dr|cr)$)[a-z]{1,3}[23]?|[AEPRX]")


@dataclass
class Problems:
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


def find_problems(
    choice: Choice,
    columns: dict[str, "ColumnCounts"],
    numbers: list["ColumnCounts"],
    dates: dict[str, "ColumnCounts"],
    style: Style,
    options: DesignOptions,
    left_out: list[Notice],
) -> Problems:
    """`columns` are features; `numbers` may be labels too, and `dates` may have been left out."""
    problems = Problems()
    yes_or_no = [each for each in numbers if each.name == choice.target and _has_two_words(each)]
    others = [each for each in numbers if each not in yes_or_no]
    _check_strays(problems, others, alone=len(choice.features) == 1)
    for each in yes_or_no:
        problems.add(
            "not_a_number",
            f"The target {quote(each.name)} holds {listing([*each.words], 4)}, which are not "
            "numbers. Least squares could take them as true and false, but it would not predict "
            "probabilities.",
        )
        problems.advise("loss", ["logistic"])
    _check_marks(problems, numbers, style)
    if style.spreadsheet:  # A format with a null of its own would have used that for a gap.
        _ask_about_na(problems, [each for each in columns.values() if each.has_na_among_codes])
    if not (choice.features or options.formula is None or takes_defaults(options)):
        _check_without_terms(problems, options)
    elif not choice.features:
        reasons = "".join(f" {each['message']}" for each in left_out)
        problems.add("no_features", f"There is no column to predict from, or no row.{reasons}")
        spare = [*dates, *choice.left_out.get("index", ()), *choice.left_out.get("id", ())][:1]
        problems.advise("features", [] if options.formula else spare)
        columns = {name: dates[name] for name in spare if name in dates}
    for name, each in dates.items():
        if name in columns and each.formats.ambiguous:
            problems.add(
                "ambiguous_dates",
                f"The dates in {quote(name)}, such as {quote(each.formats.example)}, could be read "
                f"in several ways. Give date_format: {' or '.join(each.formats.candidates[:3])}.",
            )
    if problems.causes and options.missing is None:
        _foresee_gaps(problems, columns)
    return problems


def _check_without_terms(problems: Problems, options: DesignOptions) -> None:
    """`y ~ 1` is the mean, against which other models can be ranked."""
    if not options.fit_intercept:
        problems.add("no_features", "The formula has no terms. Name some columns after the ~.")
    elif given := [name for name in _NEED_TERMS if getattr(options, name, None)]:
        cause = f"{given[0]} needs a formula with terms. Name some columns after the ~"
        problems.add("conflicting_option", f"{cause}, or leave {given[0]} out.")


def _has_two_words(column: "ColumnCounts") -> bool:
    """Or one, if it is yes or no, since the other may be rare."""
    words = {word.casefold() for word in column.words}
    two = len(words) == 2 or words in ({"yes"}, {"no"})
    return two and column.counts["word"] == column.present


def _placed(cell: "Cell", name: str, detail: str) -> str:
    error = RowError("", cell.row, detail, name).at(0)
    return (error.within(quote(cell.origin)) if cell.origin else error).detail


def _check_strays(problems: Problems, columns: list["ColumnCounts"], *, alone: bool) -> None:
    """Number columns in which some cells are not numbers. A feature `alone` cannot be left out."""
    strays = [(column, cell) for column in columns if (cell := _first_stray(column))]
    if not strays:
        return
    (first, cell), others = strays[0], [column.name for column, _ in strays[1:]]
    found = spelled(cell.text)
    fault = "is not a plain number: it has a unit or a flag" if found else "is not a number"
    held = next(held for held, example in first.first.items() if example == cell)
    cause = _placed(cell, first.name, f"{quote(cell.text) if cell.text else f'A {held}'} {fault}.")
    problems.add(
        "not_a_number", cause + f" Nor are all the cells of {listing(others)}." * bool(others)
    )
    for column, _ in strays:
        _advise_on_strays(problems, column, alone)


def _first_stray(column: "ColumnCounts") -> "Cell | None":
    booleans = column.role == "label" or column.kind == "boolean"
    allowed = ("number", "boolean") if booleans else ("number",)
    cells = [cell for held, cell in column.first.items() if held not in allowed]
    return min(cells, default=None)


def _advise_on_strays(problems: Problems, column: "ColumnCounts", alone: bool) -> None:
    units = [unit.strip() for unit in column.numbers.units]
    words = [word for word in column.words if not spelled(word)]
    if column.role == "label" or column.kind == "boolean":
        words = [word for word in words if word.lower() not in BOOLEANS]
    mostly_words = 2 * (column.counts["word"] + column.counts["date"]) > column.present
    marks = all(not re.search(r"\w" if mostly_words else r"^\W*\d[\d.,]*\W*$", w) for w in words)
    one_unit = len(units) == 1 and not column.counts["number"]
    flags = column.counts["number"] and all(map(_FLAG.fullmatch, units))
    if marks and len(words) <= _MOST_GAP_WORDS and (one_unit or flags or (words and not units)):
        problems.advise("missing_values", words)
        problems.advise("ignore_suffixes", units)
    elif column.role != "label" and len(column.words) < 20:
        problems.advise("categorical", [column.name])
    elif column.role != "label" and not alone:
        problems.advise("exclude", [column.name])
    else:
        problems.causes.append(
            f"{quote(column.name)} must hold numbers in one unit. Write yes and no as true and "
            "false, or as 1 and 0."
        )


def _check_marks(problems: Problems, columns: list["ColumnCounts"], style: Style) -> None:
    """Cells that the settled marks cannot read, and columns with several currencies."""
    from service.tables.cells.numbers import marks_fault

    faults = []
    for column in columns:
        if len(column.numbers.signs) > 1:
            cause = (
                f"Column {quote(column.name)} mixes the signs {listing([*column.numbers.signs])}."
            )
            problems.add("not_a_number", f"{cause} Convert it to one.")
            problems.advise("exclude", [column.name] * (column.role != "label"))
        for _, cell in column.numbers.markings.values():
            if fault := marks_fault(cell.text, style):
                faults.append(_placed(cell, column.name, fault))
    if faults:
        problems.add("not_a_number", faults[0])


def _ask_about_na(problems: Problems, columns: list["ColumnCounts"]) -> None:
    if columns:
        names, example = [column.name for column in columns], next(iter(columns[0].words))
        problems.add("ambiguous_gap", na_among_codes(names, example))


def too_many_gaps(
    profile: Profile, features: Collection[str], columns: dict[str, "ColumnCounts"]
) -> UnusableError | None:
    gaps, lost = profile.dropped.by_column, profile.dropped.rows
    if (rows := profile.rows + lost) < _FEWEST_GUARDED_ROWS or lost <= profile.rows:
        return None
    counts = ", ".join(f"{count:,} in {quote(name, 30)}" for name, count in gaps.most_common(12))
    problems = Problems("too_many_gaps", [f"{lost:,} of the {rows:,} rows have a gap: {counts}."])
    _advise_on_gaps(problems, gaps, rows, features, columns)
    if profile.rows and not problems.advice:
        problems.advise("missing", ["drop"])
        return problems.refusal(" to use the other rows")
    others = "; or give missing=impute to fill the gaps" * (not gaps.keys().isdisjoint(features))
    return problems.refusal(others + "; or give missing=drop to lose the rows" * bool(profile.rows))


def _foresee_gaps(problems: Problems, columns: dict[str, "ColumnCounts"]) -> None:
    """Spare the caller a second refusal, for a column that alone would lose most rows."""
    rows = max((each.rows for each in columns.values()), default=0)
    gaps = Counter({name: each.rows - each.present for name, each in columns.items()})
    if sparse := [name for name in gaps if 2 * gaps[name] > rows >= _FEWEST_GUARDED_ROWS]:
        problems.add("too_many_gaps", f"Most rows have a gap in {listing(sparse, 8)}.")
        _advise_on_gaps(problems, gaps, rows, columns, columns)


def _advise_on_gaps(
    problems: Problems,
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
        problems.advise("not_missing", words)
        problems.advise("exclude", excluded)
