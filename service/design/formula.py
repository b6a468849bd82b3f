"""A model's terms, and how the options and the rows settle them."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import groupby
from typing import Self

from pydantic import Field

from fitline.options import DesignOptions
from service.design.columns.categories import check_look_alikes
from service.design.columns.matching import Names
from service.design.columns.schema import Schema, Stored
from service.design.rows.profile import Profile
from service.design.terms import AnyTerm, Category, Numbers, Powers, Product
from service.runtime.errors import UnusableError, quote
from service.tables.cells.level_names import LevelIndex
from service.tables.cells.style import NUMBER_GAPS, TEXT_GAPS


class Formula(Stored):
    reading: Schema
    # Each category's levels. The baseline comes first.
    levels: dict[str, list[str]] = Field(default_factory=dict)
    terms: list[AnyTerm]
    intercept: bool

    def with_levels(self, profile: Profile) -> Self:
        """Add the profile's levels. A baseline, once chosen, stays."""
        if not profile.levels:
            return self
        schema, levels, not_missing = self.reading, {}, dict(self.reading.not_missing)
        for position, seen in profile.levels.items():
            name = schema.features[position]
            old, coded = self.levels.get(name, []), schema.kind(name) == "code"
            new = LevelIndex(old, coded=coded).added(seen, keep_zeros=name not in schema.declared)
            levels[name] = old[:1] + sorted([*new, *old[1:]], key=_numeric_order if coded else str)
            if name not in schema.declared:
                check_look_alikes(name, old, new)
            if words := new.intersection(NUMBER_GAPS if coded else TEXT_GAPS):
                not_missing[name] = sorted({*not_missing.get(name, ()), *words})
        reading = schema.model_copy(update={"not_missing": not_missing})
        return self.model_copy(update={"levels": levels, "reading": reading})

    def with_centres(self, centres: Mapping[int, float]) -> Self:
        """New centres for the powers, by feature position."""
        terms = [
            term.model_copy(update={"centres": [centres[j] for j in term.features]})
            if isinstance(term, Powers)
            else term
            for term in self.terms
        ]
        return self.model_copy(update={"terms": terms})


def formula_for(
    options: DesignOptions, schema: Schema, profile: Profile, *, raw_powers: bool
) -> Formula:
    """The terms that `degree`, `interactions` and `fit_intercept` stand for, without levels yet."""
    centres = [0.0] * len(schema.features)
    if options.degree > 1 and not raw_powers:
        spreads = zip(
            profile.sums.tolist(), profile.low.tolist(), profile.high.tolist(), strict=True
        )
        centres = [_centre(total / profile.rows, high - low) for total, low, high in spreads]
    pairs = [_pair(text, schema) for text in options.interactions or ()]
    pairs = list({frozenset(pair): pair for pair in pairs}.values())
    constant = options.fit_intercept or any(map(schema.is_categorical, schema.kinds))
    terms = make_terms(schema, options.degree, centres, pairs, options.fit_intercept, not constant)
    return Formula(reading=schema, terms=terms, intercept=options.fit_intercept)


def make_terms(
    schema: Schema,
    degree: int,
    centres: Sequence[float],
    pairs: Sequence[tuple[int, int]],
    intercept: bool,
    through_origin: bool,
) -> list[AnyTerm]:
    """Each feature's own terms in order, and then the products."""

    def kind(position: int) -> type[AnyTerm]:
        name = schema.features[position]
        if schema.is_categorical(name):
            return Category
        return Powers if degree > 1 and schema.kind(name) != "boolean" else Numbers

    terms: list[AnyTerm] = []
    complete = not intercept
    for term, members in groupby(range(len(schema.features)), kind):
        run = list(members)
        if term is Numbers:
            terms.append(Numbers(first=run[0], count=len(run)))
        elif term is Powers:
            about = [centres[position] for position in run]
            terms.append(
                Powers(first=run[0], centres=about, degree=degree, through_origin=through_origin)
            )
        else:
            terms += [Category(feature=j, complete=complete and j == run[0]) for j in run]
            complete = False
    for pair in pairs:
        factors = [Category(feature=j) if kind(j) is Category else Numbers(first=j) for j in pair]
        terms.append(Product(factors=factors))
    return terms


def _centre(mean: float, spread: float) -> float:
    """Near the mean, with few bits, so that subtracting it is usually exact."""
    if not (math.isfinite(mean) and math.isfinite(spread)):
        return 0.0
    step = 2.0 ** (math.frexp(spread)[1] - 6)
    return round(mean / step) * step if spread and step else mean


def _pair(text: str, schema: Schema) -> tuple[int, int]:
    names = Names(schema.features)
    for at in (index for index, letter in enumerate(text[:1000]) if letter == ":"):
        left, right = names.find(text[:at]), names.find(text[at + 1 :])
        if left is not None and right is not None and left != right:
            return left, right
    raise UnusableError(
        "invalid_option",
        f"The interaction {quote(text)} must be two different features joined by a colon, "
        "such as bmi:smoker.",
    )


def _numeric_order(label: str) -> tuple[int, Decimal, str]:
    try:
        number = Decimal(label)
    except InvalidOperation:
        number = Decimal("NaN")
    return (0, number, label) if number.is_finite() else (1, Decimal(0), label)
