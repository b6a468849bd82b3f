"""The columns that a fit reads besides its features: keys, an exposure and a time."""

from typing import TYPE_CHECKING, Any, NamedTuple

from fitline.options import DesignOptions, FitOptions
from service.design.columns.matching import Names
from service.design.columns.schema import KEY_USES, Extra, Use
from service.runtime.errors import UnusableError, quote

if TYPE_CHECKING:
    from service.design.columns.counts import ColumnCounts, Role


class Wanted(NamedTuple):
    use: Use
    # As the table spells it.
    name: str
    column: int


def named_extras(options: DesignOptions) -> list[tuple[Use, str]]:
    """Those that a prediction needs come first."""
    if not isinstance(options, FitOptions):
        return []
    named: list[tuple[Use, Any]] = [
        ("group_by", options.group_by),
        ("absorb", options.absorb),
        ("exposure_column", options.exposure_column and [options.exposure_column]),
        ("cluster", options.cluster),
        ("time_column", options.time_column and [options.time_column]),
    ]
    return [(use, name) for use, names in named for name in names or ()]


def find_extras(names: Names, options: DesignOptions, target: str) -> list[Wanted]:
    found = []
    for use, name in named_extras(options):
        index = names.require(name, f"in {use}")
        if (wanted := Wanted(use, names.names[index], index)) in found:
            raise UnusableError("invalid_option", f"{use} lists {quote(name)} twice. List it once.")
        found.append(wanted)
        if names.names[index] == target:
            detail = f"{quote(name)} is the target, so it cannot be in {use} too."
            raise UnusableError("conflicting_option", detail)
    return found


def counting_role(use: Use) -> "Role":
    return "categorical" if use in KEY_USES else "chosen" if use == "time_column" else "label"


def extra_of(wanted: Wanted, counts: "ColumnCounts | None") -> Extra:
    """Without `counts`, the column holds plain numbers."""
    use, name, kind = wanted.use, wanted.name, None if counts is None else counts.kind
    if use in KEY_USES:
        # One word is enough to make it text, where NA is a key and 1.0 is not 1.
        coded = counts is None or 0 < counts.present == counts.counts["number"]
        return Extra(use=use, name=name, kind="code" if coded else "category")
    if use == "time_column" and kind in ("category", "boolean"):
        raise UnusableError(
            "not_a_time",
            f"time_column needs dates or numbers, and {quote(name)} holds neither. If they are "
            "dates in an unusual form, give date_format.",
        )
    return Extra(use=use, name=name, kind="date" if kind == "date" else "number")
