"""Settling a model's terms from its schema and the profile of its rows."""

import math
from collections.abc import Collection
from decimal import Decimal, InvalidOperation

from fitline.options import DesignOptions
from service.encoding.matching import Names
from service.encoding.profile import Profile
from service.encoding.schema import Encoding, Schema
from service.reading.header import NUMBER
from service.runtime.errors import TooLargeError, UnusableError, listing, quote
from service.runtime.settings import Settings

MOSTLY_DIFFERENT = 0.7


def is_free_text(different: int, rows: int) -> bool:
    return rows >= 20 and different > MOSTLY_DIFFERENT * rows


def confirm_categories(
    schema: Schema, profile: Profile, guessed: Collection[str], chosen: bool
) -> None:
    """Columns are judged on their first rows. Refuse if all the rows tell another story."""
    for position, labels in profile.levels.items():
        name = schema.features[position]
        if name not in guessed:
            continue
        words = [label for label in labels if not NUMBER.fullmatch(label)]
        if 2 * len(words) < len(labels):
            fault = (
                f"but also {listing(sorted(words), 5)}. Add those to missing_values"
                if words
                else "in a doubtful form. Give decimal or thousands"
            )
            raise UnusableError(
                "not_a_number",
                f"Column {quote(name)} holds numbers, {fault}, or list the column in categorical.",
            )
        if not chosen and is_free_text(len(labels), profile.rows):
            raise UnusableError(
                "free_text",
                f"Nearly all the values of {quote(name)} differ, so it is hardly a category. "
                "List it in exclude, or in categorical.",
            )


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
    schema, levels = encoding.reading, {}
    for position, seen in profile.levels.items():
        name = schema.features[position]
        old = encoding.levels.get(name, [])
        order = _numeric_order if schema.kind(name) == "code" else str
        levels[name] = old[:1] + sorted({*seen, *old} - {*old[:1]}, key=order)
        if name not in schema.declared:
            _check_letter_case(name, levels[name])
    return encoding.model_copy(update={"levels": levels})


def _numeric_order(label: str) -> tuple[int, Decimal, str]:
    try:
        number = Decimal(label)
    except InvalidOperation:
        number = Decimal("NaN")
    return (0, number, label) if number.is_finite() else (1, Decimal(0), label)


def _check_letter_case(name: str, labels: list[str]) -> None:
    first: dict[str, str] = {}
    for label in labels:
        if (twin := first.setdefault(label.casefold(), label)) != label:
            raise UnusableError(
                "level_case",
                f"Column {quote(name)} has the levels {quote(twin)} and {quote(label)}, which "
                "differ only in letter case. Make them alike, or, if they do differ, fit with the "
                "column listed in categorical.",
            )


def check_levels(schema: Schema, profile: Profile, settings: Settings) -> None:
    for position, labels in profile.levels.items():
        if len(labels) > settings.max_levels:
            raise TooLargeError(
                "too_many_levels",
                f"Column {quote(schema.features[position])} has over {settings.max_levels:,} "
                "levels. Exclude it, or raise FITLINE_MAX_LEVELS.",
            )
