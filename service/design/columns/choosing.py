"""Which columns a new fit uses, as far as the options and the columns' names say."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fitline.options import DesignOptions
from service.design.columns.extras import Wanted, find_extras
from service.design.columns.matching import Names
from service.design.columns.schema import CALENDAR_PARTS
from service.design.language.binding import formula_columns
from service.design.language.parsing import parse
from service.runtime.errors import UnusableError, listing, quote
from service.tables.table import Table

# What pandas calls an index that it wrote, or read back.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(slots=True)
class Choice:
    target: str
    weight: str | None
    # These give each column's index by its name. The labels are the target and the weights.
    features: dict[str, int]
    labels: dict[str, int]
    categorical: dict[str, int]
    numeric: dict[str, int]
    # The names that the default features leave out, by reason.
    left_out: dict[str, list[str]]
    extras: list[Wanted]
    # The features that an option or a formula names, and those of them that are no default ones.
    named: set[str] = field(default_factory=set)
    outside_dot: set[str] = field(default_factory=set)
    # Those that a formula's calendar terms take.
    dated: set[str] = field(default_factory=set)


def choose_columns(table: Table, options: DesignOptions, *, has_y: bool) -> Choice:
    had_names, target = table.names is not None, _name_columns(table, options, has_y)
    names = Names(table.names or ())
    labels: dict[str, int] = {}
    if not has_y:
        [target] = labels = _find(names, [target], "the target")
    elif options.target is not None and names.find(target) is not None:
        raise _conflict(f"Both y and the column {quote(target)} give the target. Drop one.")
    weight = None
    if options.weight_column:
        [weight] = found = _find(names, [options.weight_column], "weights")
        labels |= found
    categorical = _find(names, options.categorical, "in categorical")
    numeric = _find(names, options.numeric, "in numeric")
    for name in numeric.keys() & categorical.keys():
        raise _conflict(f"{quote(name)} is in numeric and in categorical.")
    excluded = _find(names, options.exclude, "in exclude")
    features = _find(names, options.features, "in features")
    for name in labels.keys() & (features | categorical).keys():
        raise _conflict(
            f"{quote(name)} is the target or the weights, so it cannot be a feature too."
        )

    extras = find_extras(names, options, target)
    taken = {*labels, *excluded, *(each.name for each in extras)}
    left_out: dict[str, list[str]] = {}
    for index, name in enumerate(names.names if takes_defaults(options) else ()):
        if name in taken:
            continue
        if _UNNAMED.fullmatch(name):
            left_out.setdefault("unnamed", []).append(name or f"column {index + 1}")
        elif name in table.index_columns and name not in categorical:
            left_out.setdefault("index", []).append(name)
        else:
            features[name] = names.require(name, "a feature")
    for name in excluded:
        features.pop(name, None)
    choice = Choice(target, weight, features, labels, categorical, numeric, left_out, extras)
    if options.formula is not None:
        _choose_by_formula(choice, options.formula, names, excluded, had_names)
    elif options.features is not None:
        choice.named = set(features)
    return choice


def takes_defaults(options: DesignOptions) -> bool:
    return options.features is None if options.formula is None else parse(options.formula).has_dot


def _choose_by_formula(
    choice: Choice, formula: str, names: Names, excluded: Collection[str], had_names: bool
) -> None:
    parsed, defaults = parse(formula), choice.features
    used, choice.named, coded = formula_columns(parsed, names, list(defaults))
    for name in sorted(choice.named & {*choice.labels, *excluded}):
        role = "in exclude" if name in excluded else "the target or the weights"
        raise _conflict(f"{quote(name)} is {role}, so it cannot be among the formula's terms too.")
    places = _find(names, used, "in the formula")
    if parsed.has_dot or not had_names:  # Rows without names will come in that order again.
        places = dict(sorted(places.items(), key=lambda item: item[1]))
    choice.features = places
    choice.outside_dot = choice.named - defaults.keys() if parsed.has_dot else set()
    timed = [each.columns[0] for each in parsed.variables if each.function in CALENDAR_PARTS]
    choice.dated = {*_find(names, timed, "in the formula")}
    choice.categorical |= {name: places[name] for name in coded - choice.numeric.keys()}
    for reason, listed in list(choice.left_out.items()):
        if not (rest := [name for name in listed if name not in choice.named]):
            del choice.left_out[reason]
        listed[:] = rest


def _name_columns(table: Table, options: DesignOptions, has_y: bool) -> str:
    """Give unnamed columns the names x0, x1 and so on, and return the target's name."""
    target = options.target or "y"
    if table.names is None:
        if table.spreadsheet:
            raise UnusableError(
                "no_header",
                f"The table seems to have no header. Give its {table.width:,} names in columns; "
                "or if the first row does hold names, such as years, give header=true.",
            )
        if not has_y and not table.target_is_last:
            raise UnusableError(
                "no_target", "Send y, one number for each row; or name the columns and the target."
            )
        table.names = [f"x{index}" for index in range(table.width - (not has_y))]
        table.names += [] if has_y else [target]
    elif options.target is None and not has_y:
        if table.target_is_last:
            return table.names[-1]
        raise UnusableError(
            "no_target",
            f"Say which column to predict with the target option: {listing(table.names)}.",
        )
    return target


def _find(names: Names, listed: Sequence[str] | None, role: str) -> dict[str, int]:
    """By the name as the table spells it."""
    if not listed:
        return {}
    return {names.names[index]: index for index in (names.require(name, role) for name in listed)}


def _conflict(detail: str) -> UnusableError:
    return UnusableError("conflicting_option", detail)
