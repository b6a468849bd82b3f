"""A model's terms, and how the options and the rows settle them."""

import math
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import groupby
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat

from fitline.options import DesignOptions
from service.design.columns.categories import check_look_alikes
from service.design.columns.matching import Names
from service.design.columns.schema import MISSING_LEVEL, Schema, Stored
from service.design.imputing import gap_marks, with_gap_terms
from service.design.rows.profile import Profile
from service.design.terms import AnyTerm, Category, Numbers, Powers, Product
from service.runtime.errors import UnusableError, listing, quote, suggestion
from service.tables.cells.level_names import LevelIndex
from service.tables.cells.style import NUMBER_GAPS, TEXT_GAPS
from service.tables.names import clean_name


class Formula(Stored):
    reading: Schema
    # Each category's levels, and each derived category's by its position. The baseline is first.
    levels: dict[str, list[str]] = Field(default_factory=dict)
    derived_levels: dict[int, list[str]] = Field(default_factory=dict)
    # For categories of numbers: how training text wrote each level that has a fraction.
    spellings: dict[str, dict[str, str]] = Field(default_factory=dict)
    # For the schema's `only_multiplied`: the weight of each level's rows.
    level_weights: dict[int, dict[str, NonNegativeFloat]] = Field(default_factory=dict)
    terms: list[AnyTerm]
    intercept: bool
    # The positions of the numbers and dates whose gaps were filled in training.
    gappy: list[int] = Field(default_factory=list)

    @property
    def labels(self) -> dict[int, list[str]]:
        """Every category's levels, by its position."""
        names = enumerate(self.reading.features if self.levels else ())
        own = {j: self.levels[name] for j, name in names if name in self.levels}
        return own | self.derived_levels

    def with_levels(self, profile: Profile) -> Self:
        """Add the profile's levels, and terms for its gaps. A baseline, once chosen, stays."""
        if not (profile.levels or self.reading.imputes):
            return self
        schema, not_missing = self.reading, dict(self.reading.not_missing)
        levels, derived_levels, spellings = {}, {}, dict(self.spellings)
        for position, seen in profile.levels.items():
            if position >= len(schema.features):
                old = self.derived_levels.get(position, [])
                derived_levels[position] = _ordered(old, seen.difference(old), coded=True)
                continue
            name = schema.features[position]
            old, coded = self.levels.get(name, []), schema.kind(name) == "code"
            gaps, guessed = seen & {MISSING_LEVEL}, name not in schema.declared
            new = LevelIndex(old, coded=coded).added(seen - gaps, keep_zeros=guessed)
            levels[name] = _ordered(old, new | gaps.difference(old), coded=coded)
            if coded:
                index = LevelIndex(levels[name], coded=True)
                if found := index.spellings(seen, spellings.get(name, {})):
                    spellings[name] = found
            if guessed:
                check_look_alikes(name, old, new)
            if words := new.intersection(NUMBER_GAPS if coded else TEXT_GAPS):
                not_missing[name] = sorted({*not_missing.get(name, ()), *words})
        reading = schema.model_copy(update={"not_missing": not_missing})
        changes: dict[str, Any] = {"levels": levels, "derived_levels": derived_levels}
        if (gappy := sorted({*self.gappy, *profile.gappy})) != self.gappy:
            terms = with_gap_terms(self.terms, gap_marks(schema, gappy))
            changes |= {"gappy": gappy, "terms": terms}
        formula = self.model_copy(update=changes | {"reading": reading, "spellings": spellings})
        return formula._with_level_weights(profile) if schema.only_multiplied else formula

    def _with_level_weights(self, profile: Profile) -> Self:
        labels, weights = self.labels, {}
        for position in self.reading.only_multiplied:
            totals = dict.fromkeys(labels[position], 0.0) | self.level_weights.get(position, {})
            seen = sorted(profile.levels[position])
            for label, code in zip(seen, self._index(position).codes(seen), strict=True):
                totals[labels[position][code]] += profile.level_weights[position, label]
            weights[position] = totals
        return self.model_copy(update={"level_weights": weights})

    def _index(self, position: int) -> LevelIndex:
        coded = position in self.derived_levels or self.reading.kind_at(position) == "code"
        return LevelIndex(self.labels[position], coded=coded)

    def with_baselines(
        self, wanted: Mapping[int, str], profile: Profile, *, required: bool
    ) -> Self:
        """By position. One that is not among the profile's levels is refused if `required`."""
        if not wanted:
            return self
        formula = self.with_levels(profile)
        for position, level in wanted.items():
            name, labels = self.reading.name_at(position), formula.labels[position]
            [code] = formula._index(position).codes([clean_name(level)])
            if code < len(labels):
                labels.insert(0, labels.pop(code))
            elif required:
                raise UnusableError(
                    "unseen_level",
                    f"The baseline {quote(level)} is no training value of {quote(name)}."
                    f"{suggestion(level, labels)} They are {listing(labels, 10)}.",
                )
        return formula.model_copy(update={"level_weights": {}})  # Training will weigh these rows.

    def with_centres(self, centres: Mapping[int, float]) -> Self:
        """New centres for the powers that are in no product, by position."""
        terms = [
            term.about([centres[j] for j in term.features]) if isinstance(term, Powers) else term
            for term in self.terms
        ]
        return self.model_copy(update={"terms": terms})


def _ordered(old: list[str], new: Collection[str], *, coded: bool) -> list[str]:
    """Gaps come last, so that they are never the baseline by chance."""
    labels = sorted([*new, *old[1:]], key=_numeric_order if coded else str)
    return old[:1] + sorted(labels, key=MISSING_LEVEL.__eq__)


def formula_for(
    options: DesignOptions, schema: Schema, profile: Profile, *, raw_powers: bool
) -> Formula:
    """The terms that `degree`, `interactions` and `fit_intercept` stand for, without levels yet."""
    centres = [0.0] * len(schema.features)
    if options.degree > 1 and not raw_powers:
        means = profile.sums / np.maximum(profile.rows - profile.gaps, 1)
        spreads = zip(means.tolist(), profile.low.tolist(), profile.high.tolist(), strict=True)
        centres = [centre_near(mean, high - low) for mean, low, high in spreads]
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


def centre_near(mean: float, spread: float) -> float:
    """Near the mean, with few bits, so that subtracting it is usually exact."""
    if not (math.isfinite(mean) and math.isfinite(spread)):
        return 0.0
    step = 2.0 ** (math.frexp(spread)[1] - 6)
    return round(mean / step) * step if spread and step else mean


def _pair(text: str, schema: Schema) -> tuple[int, int]:
    names, pairs = Names(schema.features), []
    for at in (index for index, letter in enumerate(text[:1000]) if letter == ":"):
        left, right = names.find(text[:at]), names.find(text[at + 1 :])
        if left is not None and right is not None and left != right:
            pairs.append((left, right))
    if len(set(map(frozenset, pairs))) == 1:
        return pairs[0]
    fault = "must be two different features joined by a colon, such as bmi:smoker."
    if pairs:
        fault = "could mean several pairs of features. Write a formula, with names in backticks."
    raise UnusableError("invalid_option", f"The interaction {quote(text)} {fault}")


def _numeric_order(label: str) -> tuple[int, Decimal, str]:
    try:
        number = Decimal(label)
    except InvalidOperation:
        number = Decimal("NaN")
    return (0, number, label) if number.is_finite() else (1, Decimal(0), label)
