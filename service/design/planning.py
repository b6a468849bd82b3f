"""Settling a model's terms from its schema and the profile of its rows."""

import math
from decimal import Decimal, InvalidOperation

from fitline.options import DesignOptions
from service.design.columns.categories import check_look_alikes
from service.design.columns.matching import Names
from service.design.columns.schema import Encoding, Schema
from service.design.rows.profile import Profile
from service.runtime.errors import UnusableError, quote
from service.tables.cells.level_names import LevelIndex
from service.tables.cells.style import NUMBER_GAPS, TEXT_GAPS


def plan(schema: Schema, profile: Profile, options: DesignOptions, *, raw_powers: bool) -> Encoding:
    centres = {}
    if options.degree > 1 and not raw_powers:
        for j, name in enumerate(schema.features):
            if schema.kind(name) in ("number", "date"):
                mean = float(profile.sums[j]) / profile.rows
                centres[name] = _centre(mean, float(profile.high[j]) - float(profile.low[j]))
    pairs = [_pair(text, schema) for text in options.interactions or ()]
    empty = Encoding(
        reading=schema,
        degree=options.degree,
        centres={name: centre for name, centre in centres.items() if centre},
        interactions=list({frozenset(pair): pair for pair in pairs}.values()),
        fit_intercept=options.fit_intercept,
    )
    return with_levels(empty, profile)


def _centre(mean: float, spread: float) -> float:
    """Near the mean, with few bits, so that subtracting it is usually exact."""
    if not (math.isfinite(mean) and math.isfinite(spread)):
        return 0.0
    step = 2.0 ** (math.frexp(spread)[1] - 6)
    return round(mean / step) * step if spread and step else mean


def _pair(text: str, schema: Schema) -> tuple[str, str]:
    names = Names(schema.features)
    for at in (index for index, letter in enumerate(text[:1000]) if letter == ":"):
        left, right = names.find(text[:at]), names.find(text[at + 1 :])
        if left is not None and right is not None and left != right:
            return schema.features[left], schema.features[right]
    raise UnusableError(
        "invalid_option",
        f"The interaction {quote(text)} must be two different features joined by a colon, "
        "such as bmi:smoker.",
    )


def with_levels(encoding: Encoding, profile: Profile) -> Encoding:
    """Add the profile's levels. A baseline, once chosen, stays."""
    schema, levels, not_missing = encoding.reading, {}, dict(encoding.reading.not_missing)
    for position, seen in profile.levels.items():
        name = schema.features[position]
        old, coded = encoding.levels.get(name, []), schema.kind(name) == "code"
        new = LevelIndex(old, coded=coded).added(seen, keep_zeros=name not in schema.declared)
        levels[name] = old[:1] + sorted([*new, *old[1:]], key=_numeric_order if coded else str)
        if name not in schema.declared:
            check_look_alikes(name, old, new)
        if words := new.intersection(NUMBER_GAPS if coded else TEXT_GAPS):
            not_missing[name] = sorted({*not_missing.get(name, ()), *words})
    reading = schema.model_copy(update={"not_missing": not_missing})
    return encoding.model_copy(update={"levels": levels, "reading": reading})


def _numeric_order(label: str) -> tuple[int, Decimal, str]:
    try:
        number = Decimal(label)
    except InvalidOperation:
        number = Decimal("NaN")
    return (0, number, label) if number.is_finite() else (1, Decimal(0), label)
