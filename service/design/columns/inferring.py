"""Deciding, for a new model, which columns it uses and how each is read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fitline.options import DesignOptions, FitOptions
from service.design.columns.choosing import Choice, choose_columns, takes_defaults
from service.design.columns.extras import Wanted, counting_role, extra_of
from service.design.columns.outcomes import find_outcomes
from service.design.columns.problems import Problems, find_problems, too_many_gaps
from service.design.columns.schema import Schema
from service.design.language.binding import BoundFormula
from service.design.language.parsing import parse
from service.design.rows.profile import Profile
from service.runtime.errors import UnusableError, listing
from service.runtime.notices import Notice, notice
from service.runtime.workspace import Workspace
from service.tables.cells.spelling import DURATION, PERCENT, CodeMarks, likelier_decimal
from service.tables.cells.style import Style, given_decimal
from service.tables.names import clean_name
from service.tables.table import Table

if TYPE_CHECKING:  # Counting needs pyarrow, which a fit of plain numbers never loads.
    from service.design.columns.counts import ColumnCounts, Role

Counted: TypeAlias = "dict[str, ColumnCounts]"

_ID = re.compile(r"((?<![^\W\d_])(?i:id)|Id|(?<=[a-z])ID)$")
_BYTES_PER_COUNTED_COLUMN = 4000
_LEFT_OUT = {
    "unnamed": "unnamed",
    "index": "a pandas index. To use one, list it in features",
    "id": "an id, going by its name. To use such a column, list it in numeric or in categorical",
    "empty": "empty",
    "date": "dates. To use such a column, as days since 1970, list it in features",
    "free text": (
        "free text, with nearly all values different. To use one, list it in "
        "categorical or in numeric"
    ),
}


@dataclass
class InferredSchema:
    schema: Schema
    notices: list[Notice]
    problems: Problems
    # Of the features that did not look like plain numbers.
    columns: Counted

    @property
    def guessed(self) -> dict[str, bool]:
        """The columns whose kind rests on their first rows alone, and whether each was named."""
        roles = {name: each.role for name, each in self.columns.items()}
        return {n: role == "chosen" for n, role in roles.items() if role in ("default", "chosen")}

    def doubts(self, profile: Profile) -> list[str]:
        """The columns that prove empty, or may yet hold a leading zero or NA among codes."""
        dropped, doubtful = profile.dropped, list[str]()
        if not (self.columns or dropped.by_column or dropped.filled):
            return []
        gaps, rows = dropped.by_column + dropped.filled, profile.rows + dropped.rows
        for position, name in enumerate(self.schema.features):
            if (column := self.columns.get(name)) is None:
                doubtful += [name] * (gaps[name] == rows)
            elif column.rows < rows:
                smallest = column.codes.smallest_unpadded
                if (column.is_capitals and gaps[name]) or (
                    smallest and profile.rows and 0 <= profile.low[position] < smallest
                ):
                    doubtful.append(name)
        return doubtful

    def check_gaps(self, profile: Profile) -> None:
        """Refuse a fit that would lose most of its rows."""
        if refusal := too_many_gaps(profile, self.schema.features, self.columns):
            raise refusal


def infer_schema(
    first: Table,
    options: DesignOptions,
    lists: dict[str, list[Any]],
    workspace: Workspace,
    others: Callable[[], Iterable[Table]] = tuple,
    whole: Collection[str] | None = (),
) -> InferredSchema:
    """Columns are judged on their first rows, but for those in `whole`, where None means all.

    `others` gives any further files, which are opened only while some column is in doubt.
    """
    choice = choose_columns(first, options, has_y="y" in lists)
    style = Style.of(options, first)
    loss, outcomes = getattr(options, "loss", None), []
    if isinstance(options, FitOptions) and loss == "logistic":
        tables = chain([first], others())
        outcomes = find_outcomes(choice.target, tables, lists.get("y"), style, options.positive)
        # Its cells need not be numbers.
        choice.labels.pop(choice.target, None)
        lists = {name: pieces for name, pieces in lists.items() if name != "y"}
    roles = _columns_to_count(first, choice, options, whole)
    # `y` and `weights`, where they hold more than numbers.
    mixed = {
        choice.target if name == "y" else name: pieces
        for name, pieces in lists.items()
        if not all(isinstance(piece, np.ndarray) for piece in pieces)
    }
    columns: Counted = {}
    labels: list[ColumnCounts] = []
    if roles or mixed:
        from service.design.columns.counts import count_columns, count_list

        workspace.reserve(_BYTES_PER_COUNTED_COLUMN * len(roles), f"Judging {len(roles):,} columns")
        columns = count_columns(chain([first], others()), roles, style, whole)
        labels = [columns.pop(name) for name in roles if name in choice.labels]
        labels += [count_list(name, pieces, style) for name, pieces in mixed.items()]

    extras = {each: _count_extra(each, first, others, style, whole) for each in choice.extras}
    counted = [each for each in extras.values() if each is not None]
    labels += [each for each in counted if each.role == "label" or each.kind == "number"]
    times = {each.name: each for each in counted if each.kind == "date"}
    dates = {name: each for name, each in columns.items() if each.kind == "date"} | times
    if takes_defaults(options):
        _leave_out_unfit(choice, columns, options)
    place = "in features" if options.formula is None else "in the formula"
    notices = [
        notice("columns_left_out", f"Left out {listing(names)} as {why}.")
        for reason, names in choice.left_out.items()
        for why in [_LEFT_OUT[reason].replace("in features", place)]
    ]
    numbers = [each for each in columns.values() if each.kind in ("number", "boolean")] + labels
    style = _settle_marks(style, options, numbers)
    problems = Problems()
    if columns or labels or times or not choice.features:
        problems = find_problems(choice, columns | times, numbers, dates, style, options, notices)
    schema = _schema(choice, columns, numbers, style, options)
    if marks := _code_marks([*columns.values(), *counted], style, first):
        schema = schema.model_copy(update={"code_marks": marks})
    if loss in ("logistic", "poisson"):
        schema = schema.model_copy(update={"outcomes": outcomes, "counts": loss == "poisson"})
    if extras:
        schema = _with_extras(schema, choice, extras, options)
    if options.formula is not None and not problems.causes:
        bound = BoundFormula(parse(options.formula), schema)
        changes = {"derived": bound.derived, "only_multiplied": bound.only_multiplied}
        schema = schema.model_copy(update=changes)
    if options.timezone != "UTC" and not (problems.causes or schema.has_dates or times):
        detail = "timezone is for dates, and no feature holds any. Leave it out."
        raise UnusableError("conflicting_option", detail)
    return InferredSchema(schema, notices + _conversion_notices(schema, columns), problems, columns)


def _columns_to_count(
    table: Table, choice: Choice, options: DesignOptions, whole: Collection[str] | None
) -> dict[str, "Role"]:
    """Plain numbers need no counting, unless they may be ids or dates, or are to be categories."""
    if table.sparse:
        if choice.categorical:
            raise UnusableError("not_numbers", "X_sparse cannot hold categories. Send records.")
        return {}
    # With missing=error, an empty column that passed for numbers would be refused, not left out.
    careful = whole is None or options.thousands or options.missing == "error"
    plain = table.plain_columns() if table.numeric or not careful else ()
    roles: dict[str, Role] = {
        name: "label"
        for name, index in sorted(choice.labels.items())
        if not (table.numeric or index in plain)
    }
    doubtful = {*(whole or ()), *(choice.named if options.date_format else ())}
    for name, index in choice.features.items():
        usual: Role = "chosen" if name in choice.named else "default"
        if name in choice.categorical:
            roles[name] = "categorical"
        elif index in table.category_columns and name not in choice.dated:
            roles[name] = "numeric" if name in choice.numeric else "dictionary"
        elif index not in plain or name in doubtful or name[-2:].lower() == "id":
            roles[name] = "numeric" if name in choice.numeric else usual
    return roles


def _count_extra(
    wanted: Wanted,
    first: Table,
    others: Callable[[], Iterable[Table]],
    style: Style,
    whole: Collection[str] | None,
) -> "ColumnCounts | None":
    """Apart from the features, since one of them may be the same column in another role."""
    from service.design.columns.counts import count_columns

    if first.numeric:
        return None
    roles = {wanted.name: counting_role(wanted.use)}
    return count_columns(chain([first], others()), roles, style, whole)[wanted.name]


def _with_extras(
    schema: Schema,
    choice: Choice,
    extras: dict[Wanted, "ColumnCounts | None"],
    options: DesignOptions,
) -> Schema:
    formats = {
        each.name: options.date_format or each.formats.candidates[0]
        for each in extras.values()
        if each and each.kind == "date" and (options.date_format or each.formats.candidates)
    }
    places = choice.features | {each.name: each.column for each in extras}
    changes = {
        "extras": [extra_of(*item) for item in extras.items()],
        "order": sorted(places, key=places.__getitem__),
        "date_formats": schema.date_formats | formats,
    }
    return schema.model_copy(update=changes)


def _leave_out_unfit(choice: Choice, columns: Counted, options: DesignOptions) -> None:
    """Take ids, dates, free text and empty columns out of the default features."""
    for name, column in list(columns.items()):
        guessed = column.role in ("default", "chosen")
        is_id = guessed and _ID.search(name) and not column.numbers.has_fractions
        is_id = is_id and not any(name in pair for pair in options.interactions or ())
        reason = "id" if is_id and column.kind in ("number", "code") else column.kind
        if reason in _LEFT_OUT and name in choice.named:
            choice.outside_dot.add(name)
        elif reason in _LEFT_OUT:
            choice.left_out.setdefault(reason, []).append(name)
            del choice.features[name], columns[name]


def _settle_marks(style: Style, options: DesignOptions, numbers: list["ColumnCounts"]) -> Style:
    """The decimal and thousands marks, as far as the options, the file or the cells show them."""
    if not numbers:
        return style._replace(thousands=None, training=True)
    markings = [item for each in numbers for item in each.numbers.markings.items()]
    votes = Counter[str]()
    for (marks, *rivals), (count, _) in markings:
        votes[marks.decimal or ""] += 0 if rivals else count
    decimal, usual = style.decimal or likelier_decimal(votes), style.usual_decimal
    doubtful = decimal != "," and any(each.numbers.has_grouping_dots for each in numbers)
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
    thousands = thousands if any(each.numbers.has_text for each in numbers) else None
    if any(readings[0].decimal == "." for readings, _ in markings):
        decimal = decimal or usual
    return style._replace(decimal=decimal, usual_decimal=usual, thousands=thousands, training=True)


def _schema(
    choice: Choice,
    columns: Counted,
    numbers: list["ColumnCounts"],
    style: Style,
    options: DesignOptions,
) -> Schema:
    kinds: dict[str, Any] = {}
    date_formats, not_missing = {}, {}
    for name, column in columns.items():
        if (kind := column.kind) not in ("number", "empty"):
            kinds[name] = kind
        if kind == "date" and (options.date_format or column.formats.candidates):
            date_formats[name] = options.date_format or column.formats.candidates[0]
        if kind in ("category", "code") and (style.not_missing or column.has_na_among_codes):
            not_missing[name] = [*style.not_missing, *["NA"] * column.has_na_among_codes]
    return Schema(
        features=list(choice.features),
        target=clean_name(choice.target),
        kinds=kinds,
        date_formats=date_formats,
        declared=[name for name in choice.categorical if name in choice.features],
        weight_column=choice.weight,
        missing_values=list(style.missing),
        not_missing=not_missing,
        ignore_suffixes=list(style.suffixes),
        decimal=style.decimal,
        thousands=style.thousands,
        signs={each.name: next(iter(signs)) for each in numbers if (signs := each.numbers.signs)},
        log_target=options.log_target,
        timezone=options.timezone,
        outside_dot=sorted(choice.outside_dot),
        imputes=options.missing == "impute",
    )


def _code_marks(columns: list["ColumnCounts"], style: Style, table: Table) -> dict[str, CodeMarks]:
    return {
        each.name: marks
        for each in columns
        if each.kind == "code"
        and (marks := each.numbers.code_marks(style.decimal, semicolons=table.semicolons))
    }


def _conversion_notices(schema: Schema, columns: Counted) -> list[Notice]:
    codes = [name for name, each in columns.items() if each.codes.padded]
    if not (codes or schema.signs):
        return []
    readings = {
        "are categories, since their numbers have leading zeros. List amounts in numeric": codes,
        "are fractions: 5% is 0.05": [n for n, sign in schema.signs.items() if sign == PERCENT],
        "are numbers of days": [n for n, sign in schema.signs.items() if sign == DURATION],
    }
    return [
        notice("columns_converted", f"The values of {listing(names)} {how}.")
        for how, names in readings.items()
        if names
    ]
