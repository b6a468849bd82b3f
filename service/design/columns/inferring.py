"""Deciding, for a new model, which columns it uses and how each is read."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from fitline.options import DesignOptions
from service.design.columns.matching import Names
from service.design.columns.objections import (
    FEWEST_GUARDED_ROWS,
    Objections,
    advise_on_gaps,
    ask_about_na,
    object_to_marks,
    object_to_strays,
)
from service.design.columns.schema import Schema
from service.design.rows.profile import Profile
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.notices import Notice, notice
from service.runtime.workspace import Workspace
from service.tables.cells.spelling import PERCENT, likelier_decimal
from service.tables.cells.style import Style, given_decimal
from service.tables.names import clean_name
from service.tables.table import Batch, Table

if TYPE_CHECKING:
    from service.design.columns.counts import ColumnCounts, Role

# What pandas calls an index that it wrote, or read back.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_ID = re.compile(r"((?<![^\W\d_])(?i:id)|Id|(?<=[a-z])ID)$")
_CENSUS_BYTES = 4000
_LEFT_OUT = {
    "unnamed": "they have no name",
    "index": "they are a pandas index. List one in features to use it",
    "id": "they are named as ids. List one in numeric or in categorical to use it",
    "empty": "they are empty",
    "date": "they are dates. List one in features to use it as days since 1970",
    "free text": "nearly all their values differ. List one in categorical or in numeric to use it",
}


@dataclass
class InferredSchema:
    schema: Schema
    notices: list[Notice]
    objections: Objections
    # Of the features that are not known to be plain numbers.
    columns: dict[str, "ColumnCounts"]

    @property
    def guessed(self) -> list[str]:
        """The columns whose kind rests on their first rows alone."""
        return [name for name, each in self.columns.items() if each.role in ("default", "chosen")]

    def doubts(self, profile: Profile) -> list[str]:
        """The columns whose later rows may hold a leading zero, or NA among codes."""
        rows, doubtful = profile.rows + profile.dropped.rows, []
        for position, name in enumerate(self.schema.features if self.columns else ()):
            column = self.columns.get(name)
            if column is None or column.rows >= rows:
                continue
            smallest = column.smallest_unpadded
            if (column.is_capitals and profile.dropped.by_column[name]) or (
                smallest and profile.rows and 0 <= profile.low[position] < smallest
            ):
                doubtful.append(name)
        return doubtful

    def check_gaps(self, profile: Profile) -> None:
        """Refuse a fit that would lose most of its rows."""
        dropped, objections = profile.dropped, Objections()
        rows = profile.rows + dropped.rows
        if rows >= FEWEST_GUARDED_ROWS and dropped.rows > profile.rows:
            counts = (
                f"{n:,} in {quote(name, 30)}" for name, n in dropped.by_column.most_common(12)
            )
            cause = f"{dropped.rows:,} of the {rows:,} rows have a gap: {', '.join(counts)}."
            objections.add("too_many_gaps", cause)
            advise_on_gaps(objections, dropped.by_column, rows, self.schema.features, self.columns)
            if profile.rows and not objections.advice:
                objections.advise("missing", ["drop"])
                raise objections.refusal(" to use the other rows")
            raise objections.refusal("; or give missing=drop to lose them" * bool(profile.rows))


def name_columns(table: Table, options: DesignOptions, has_y: bool) -> str:
    """Give unnamed columns the names x0, x1 and so on, and return the target's name."""
    if table.names is None:
        if table.spreadsheet:
            raise UnusableError(
                "no_header",
                f"The table seems to have no header. Give its {table.width:,} names in columns; "
                "or if the first row does hold names, such as years, give header=true.",
            )
        target = options.target or "y"
        if not has_y and not table.target_is_last:
            raise UnusableError(
                "no_target", "Send y, one number for each row; or name the columns and the target."
            )
        table.names = [f"x{index}" for index in range(table.width - (not has_y))]
        table.names += [] if has_y else [target]
        return target
    if options.target is None and not has_y:
        if table.target_is_last:
            return table.names[-1]
        raise UnusableError(
            "no_target",
            f"Say which column to predict with the target option: {listing(table.names)}.",
        )
    return options.target or "y"


def survey(
    first: Table,
    options: DesignOptions,
    lists: dict[str, list[Any]],
    workspace: Workspace,
    others: Iterable[Table] = (),
    whole: Collection[str] | None = (),
) -> InferredSchema:
    """Columns are judged on their first rows, but for those in `whole`, where None means all.

    `others` are any further files, which are opened only while some column is in doubt.
    """
    has_y = "y" in lists
    target = name_columns(first, options, has_y)
    names = Names(first.names or ())
    if not has_y:
        target = names.names[names.require(target, "the target")]
    elif options.target is not None and names.find(target) is not None:
        raise UnusableError(
            "conflicting_option",
            f"Both y and the column {quote(target)} give the target. Drop one.",
        )
    weight = options.weight_column and names.names[names.require(options.weight_column, "weights")]
    roles = {role for role in (None if has_y else target, weight) if role}
    declared = _listed(names, options.categorical, "categorical")
    numeric = _listed(names, options.numeric, "numeric")
    for name in numeric.keys() & declared.keys():
        raise UnusableError(
            "conflicting_option", f"{quote(name)} is in numeric and in categorical."
        )
    excluded = _listed(names, options.exclude, "exclude")
    chosen = _listed(names, options.features, "features")
    if clash := roles & {*chosen, *declared}:
        raise UnusableError(
            "conflicting_option",
            f"{quote(clash.pop())} is the target or the weights, so it cannot be a feature too.",
        )

    left_out: dict[str, list[str]] = {}
    candidates = list(chosen)
    if options.features is None:
        for index, name in enumerate(names.names):
            if _UNNAMED.fullmatch(name) or (name in first.index_columns and name not in declared):
                reason = "unnamed" if _UNNAMED.fullmatch(name) else "index"
                if name not in excluded and name not in roles:
                    left_out.setdefault(reason, []).append(name or f"column {index + 1}")
            elif name not in roles:
                candidates.append(name)
    indices = {n: names.require(n, "a feature") for n in candidates if n not in excluded}
    labelled = {name: names.require(name, "the target") for name in sorted(roles)}
    plain = first.plain_columns() if whole is not None and not options.thousands else set()
    uses: dict[str, Role] = {
        name: "label" for name, index in labelled.items() if not (first.numeric or index in plain)
    }
    for name in _needing_census(first, indices, declared, plain):
        usual: Role = "default" if options.features is None else "chosen"
        marked: Role = "dictionary" if first.is_dictionary(indices[name]) else usual
        uses[name] = "categorical" if name in declared else "numeric" if name in numeric else marked
    workspace.reserve(_CENSUS_BYTES * len(uses), f"Judging {len(uses):,} columns")
    style = Style.of(options, first)
    columns = _take_census(chain([first], others), uses, style, whole)
    labels = [columns.pop(name) for name in list(columns) if name in roles]
    labels += _census_of_lists(lists, target, style)

    dates = {name: each for name, each in columns.items() if each.kind == "date"}
    for name, column in list(columns.items()):
        is_id = column.role == "default" and _ID.search(name) and not column.has_fractions
        is_id = is_id and not any(name in pair for pair in options.interactions or ())
        reason = "id" if is_id and column.kind in ("number", "code") else column.kind
        if reason in _LEFT_OUT and options.features is None:
            left_out.setdefault(reason, []).append(name)
            del indices[name], columns[name]
    notices = [
        notice("columns_left_out", f"Left out {listing(each)}, because {_LEFT_OUT[reason]}.")
        for reason, each in left_out.items()
    ]
    objections = Objections()
    numbers = [each for each in columns.values() if each.kind in ("number", "boolean")] + labels
    style = _settled_marks(style, options, numbers)
    object_to_strays(objections, numbers, alone=len(indices) == 1)
    object_to_marks(objections, numbers, style)
    kept_na = [
        name
        for name, each in columns.items()
        if each.is_capitals and each.gap_words["NA"] and "NA" not in style.not_missing
    ]
    # A format with a null of its own would have used that for a gap.
    ask_about_na(objections, [columns[name] for name in kept_na if first.spreadsheet])
    if not indices:
        reasons = "".join(f" {each['message']}" for each in notices)
        objections.add("no_features", f"There is no column to predict from, or no row.{reasons}")
        spare = [*dates, *left_out.get("index", ()), *left_out.get("id", ())][:1]
        objections.advise("features", spare)
        columns = {name: dates[name] for name in spare if name in dates}
    dates = {name: each for name, each in dates.items() if name in columns}
    for name, each in dates.items():
        if each.formats.ambiguous:
            objections.add(
                "ambiguous_dates",
                f"The dates in {quote(name)}, such as {quote(each.formats.example)}, could be read "
                f"in several ways. Give date_format: {' or '.join(each.formats.candidates[:3])}.",
            )
    if objections.causes and options.missing is None:
        _foresee_gaps(objections, columns)

    kinds: dict[str, Any] = {name: each.kind for name, each in columns.items()}
    forms = {n: [options.date_format, *each.formats.candidates] for n, each in dates.items()}
    schema = Schema(
        features=list(indices),
        target=clean_name(target),
        kinds={name: kind for name, kind in kinds.items() if kind not in ("number", "empty")},
        date_formats={name: next(filter(None, each)) for name, each in forms.items() if any(each)},
        declared=[name for name in declared if name in indices],
        weight_column=weight or None,
        missing_values=list(style.missing),
        not_missing={
            name: words
            for name, kind in kinds.items()
            if kind in ("category", "code")
            and (words := [*style.not_missing, *["NA"] * (name in kept_na)])
        },
        ignore_suffixes=list(style.suffixes),
        decimal=style.decimal,
        thousands=style.thousands,
        signs={each.name: next(iter(each.signs)) for each in numbers if each.signs},
        log_target=options.log_target,
    )
    return InferredSchema(schema, notices + _reading_notices(schema, columns), objections, columns)


def _settled_marks(style: Style, options: DesignOptions, numbers: list["ColumnCounts"]) -> Style:
    """The decimal and thousands marks, as far as the options, the file or the cells show them."""
    markings = [item for each in numbers for item in each.markings.items()]
    votes = Counter[str]()
    for (marks, *rivals), (count, _) in markings:
        votes[marks.decimal or ""] += 0 if rivals else count
    decimal, usual = style.decimal or likelier_decimal(votes), style.usual_decimal
    doubtful = decimal != "," and any(each.has_grouping_dots for each in numbers)
    if doubtful and not given_decimal(options):
        decimal = usual = None
    # An unused column of lists such as 1,2 must not turn 1.200 into a thousand.
    hearsay = decimal == "," and usual and not (votes[","] or given_decimal(options))
    groups, shown = Counter[str](), None if hearsay else decimal
    for readings, (count, _) in markings:
        for marks in readings:
            if marks.thousands and marks.decimal in (None, shown):
                groups[marks.thousands] += count
    thousands = style.thousands or (groups.most_common(1)[0][0] if groups else None)
    thousands = thousands if any(each.has_text for each in numbers) else None
    if any(readings[0].decimal == "." for readings, _ in markings):
        decimal = decimal or usual
    return replace(style, decimal=decimal, usual_decimal=usual, thousands=thousands, training=True)


def _foresee_gaps(objections: Objections, columns: dict[str, "ColumnCounts"]) -> None:
    """Spare the caller a second refusal, for a column that alone would lose most rows."""
    rows = max((each.rows for each in columns.values()), default=0)
    gaps = Counter({name: each.rows - each.present for name, each in columns.items()})
    if sparse := [n for n in gaps if 2 * gaps[n] > rows >= FEWEST_GUARDED_ROWS]:
        objections.add("too_many_gaps", f"Most rows have a gap in {listing(sparse, 8)}.")
        advise_on_gaps(objections, gaps, rows, columns, columns)


def _reading_notices(schema: Schema, columns: dict[str, "ColumnCounts"]) -> list[Notice]:
    codes = [name for name, each in columns.items() if each.is_padded_code]
    readings = {
        "are categories, since their numbers have leading zeros. List amounts in numeric": codes,
        "are fractions: 5% is 0.05": [n for n, sign in schema.signs.items() if sign == PERCENT],
        "are numbers of days": [n for n, sign in schema.signs.items() if sign == "duration"],
    }
    return [
        notice("columns_converted", f"The values of {listing(names)} {how}.")
        for how, names in readings.items()
        if names
    ]


def _listed(names: Names, listed: Sequence[str] | None, option: str) -> dict[str, None]:
    return dict.fromkeys(names.names[names.require(name, f"in {option}")] for name in listed or ())


def _take_census(
    tables: Iterable[Table], uses: dict[str, "Role"], style: Style, whole: Collection[str] | None
) -> dict[str, "ColumnCounts"]:
    if not uses:
        return {}
    from service.design.columns.counts import ColumnCounts

    columns = {
        name: ColumnCounts(name, style, role, whole=whole is None or name in whole)
        for name, role in uses.items()
    }
    for table in tables:
        names = Names(table.names or ())
        # Columns leave as they settle, so later batches decode only the doubtful ones.
        doubtful = {names.require(n, "a feature"): c for n, c in columns.items() if not c.settled}
        for _, more in table.scan(_Showing(doubtful, table.origin), (), doubtful, lookahead=False):
            if not more:
                break
        if not doubtful:
            break
    return columns


@dataclass
class _Showing:
    """Shows each batch to the censuses that are not yet settled, and says whether any remain."""

    doubtful: dict[int, "ColumnCounts"]
    origin: str
    rows: int = 0

    def __call__(self, batch: Batch) -> bool:
        for index, column in list(self.doubtful.items()):
            column.see(batch.column(index), self.origin, self.rows)
            if column.settled:
                del self.doubtful[index]
        self.rows += batch.rows
        return bool(self.doubtful)


def _census_of_lists(
    lists: dict[str, list[Any]], target: str, style: Style
) -> list["ColumnCounts"]:
    columns = []
    for name, pieces in lists.items():
        if not all(isinstance(piece, np.ndarray) for piece in pieces):
            import pyarrow as pa

            from service.design.columns.counts import ColumnCounts

            columns.append(
                ColumnCounts(target if name == "y" else name, style, "label", whole=True)
            )
            for piece in pieces:
                columns[-1].see(pa.array(piece), "", columns[-1].rows)
    return columns


def _needing_census(
    table: Table, indices: dict[str, int], declared: dict[str, None], plain: set[int]
) -> list[str]:
    """Plain numbers need none, unless they may be ids or are to be categories."""
    if table.sparse:
        if declared:
            raise UnusableError("not_numbers", "X_sparse cannot hold categories. Send records.")
        return []
    if table.numeric:
        _, first_rows = next(table.scan(attrgetter("matrix"), (), (), lookahead=False))
        plain = set(np.flatnonzero(first_rows[0] == first_rows[0]).tolist())
    return [
        name
        for name, index in indices.items()
        if index not in plain or name in declared or name[-2:].lower() == "id"
    ]
