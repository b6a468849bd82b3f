"""Deciding, for a new model, which columns it uses and how each is read."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fitline.options import DesignOptions
from service.encoding.matching import Names
from service.encoding.schema import Schema
from service.reading.names import clean_name
from service.reading.style import Style
from service.reading.table import Batch, Table
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.notices import Notice, notice

if TYPE_CHECKING:
    from service.encoding.kinds import Judge

# What pandas calls an index that it wrote, or read back.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_LEFT_OUT = {
    "unnamed": "they have no name",
    "empty": "they are empty",
    "date": "they are dates or durations. List a date in features to use it as days since 1970",
    "free text": "nearly all their values differ. List one in categorical to use it",
}


class Survey(NamedTuple):
    schema: Schema
    notices: list[Notice]
    # The columns whose kind rests on their first rows alone.
    guessed: list[str]


def name_columns(table: Table, options: DesignOptions, has_y: bool) -> str:
    """Give unnamed columns the names x0, x1 and so on, and return the target's name."""
    if table.names is None:
        if table.spreadsheet:
            raise UnusableError(
                "no_header",
                "The first row is all numbers, so the table has no header. Add one, or name the "
                "columns with the columns option.",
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
    first: Table, options: DesignOptions, *, has_y: bool, others: Iterable[Table] = ()
) -> Survey:
    """`others` are any further files, which are opened only while some column is in doubt."""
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
        candidates = [n for n in names.names if n not in roles and not _UNNAMED.fullmatch(n)]
        left_out["unnamed"] = [
            name or f"column {index + 1}"
            for index, name in enumerate(names.names)
            if _UNNAMED.fullmatch(name) and name not in excluded and name not in roles
        ]
    candidates = [name for name in candidates if name not in excluded]
    indices = {name: names.require(name, "a feature") for name in candidates}
    judges = _judge_columns(first, others, indices, options, declared)
    for name, judge in judges.items():
        if judge.kind in _LEFT_OUT and options.features is None:
            left_out.setdefault(judge.kind, []).append(name)
            del indices[name]
    notices = [
        notice("columns_left_out", f"Left out {listing(columns)}, because {_LEFT_OUT[reason]}.")
        for reason, columns in left_out.items()
        if columns
    ]
    if not indices:
        reasons = " ".join(each["message"] for each in notices)
        raise UnusableError(
            "no_features", f"There is no column to predict from, or no row. {reasons}".strip()
        )
    used = {name: judge for name, judge in judges.items() if name in indices}
    forms = {n: options.date_format or j.date_format() for n, j in used.items() if j.kind == "date"}
    schema = Schema(
        features=list(indices),
        target=clean_name(target),
        kinds={n: j.kind for n, j in used.items() if j.kind not in ("number", "empty")},
        date_formats={name: form for name, form in forms.items() if form},
        declared=[name for name in declared if name in indices],
        weight_column=weight or None,
        missing_values=[clean_name(value) for value in options.missing_values or ()],
        log_target=options.log_target,
    )
    guessed = [n for n in used if n not in declared and not first.is_dictionary(indices[n])]
    return Survey(schema, notices, guessed)


def _listed(names: Names, listed: Sequence[str] | None, option: str) -> dict[str, None]:
    return dict.fromkeys(names.names[names.require(name, f"in {option}")] for name in listed or ())


def _judge_columns(
    first: Table,
    others: Iterable[Table],
    indices: dict[str, int],
    options: DesignOptions,
    declared: dict[str, None],
) -> dict[str, "Judge"]:
    if first.numeric:
        indices = _doubtful_numbers(first, indices, declared)
    if not indices:
        return {}
    from service.encoding.kinds import Judge

    style = Style.of(options, first.decimal)
    judges = {
        name: Judge(
            name,
            style,
            chosen=options.features is not None,
            categorical=name in declared,
            dictionary=first.is_dictionary(index),
        )
        for name, index in indices.items()
    }

    for table in chain([first], others):
        names = Names(table.names or ())
        # Columns leave as they settle, so later batches decode only the doubtful ones.
        doubtful = {names.require(n, "a feature"): j for n, j in judges.items() if not j.settled}
        show = partial(_show, doubtful, options.date_format)
        for _, more in table.scan(show, (), doubtful, lookahead=False):
            if not more:
                break
        if all(judge.settled for judge in judges.values()):
            break
    return judges


def _show(judges: dict[int, "Judge"], date_format: str | None, batch: Batch) -> bool:
    for index, judge in list(judges.items()):
        judge.see(batch.column(index), date_format)
        if judge.settled:
            del judges[index]
    return bool(judges)


def _doubtful_numbers(
    table: Table, indices: dict[str, int], declared: dict[str, None]
) -> dict[str, int]:
    """Of columns known to hold numbers, those that may be empty or are to be categories."""
    if table.sparse:
        if declared:
            raise UnusableError("not_numbers", "X_sparse cannot hold categories. Send records.")
        return {}
    _, first_rows = next(table.scan(attrgetter("matrix"), (), (), lookahead=False))
    gaps = np.isnan(first_rows[0])
    return {name: index for name, index in indices.items() if gaps[index] or name in declared}
