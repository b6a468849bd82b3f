"""Whether a formula that came from outside is one that the design can compute."""

from itertools import chain, islice

from service.design.columns.arithmetic import run
from service.design.columns.derived_levels import DerivedLevels
from service.design.formula import Formula
from service.design.imputing import gap_marks, with_gap_terms
from service.design.terms import Category, Gap, Numeric, Powers, factors_of
from service.design.terms.term import Levels
from service.runtime.errors import ServiceError
from service.tables.cells.zones import zone_named

_MAX_STEPS = 100_000


def fault_in(formula: Formula) -> str | None:
    """For one whose features and their levels are known to be sound."""
    checks = {
        "a derived column or its levels are malformed": _derived_are_sound,
        "a term or an interaction does not match its features": _terms_suit,
        "its terms do not agree on the constant": _constant_agrees,
        "its gaps do not match its terms": _gaps_agree,
    }
    for fault, holds in checks.items():
        try:
            if not holds(formula):
                return fault
        except (LookupError, ValueError, ServiceError):
            return fault
    return None


def _derived_are_sound(formula: Formula) -> bool:
    schema = formula.reading
    zone_named(schema.timezone)
    if sum(len(each.steps) for each in schema.derived) > _MAX_STEPS:
        return False
    categories = set()
    for position, derived in schema.derived_by_position.items():
        run(derived, lambda _: None, lambda *_: None)
        names = [schema.features[j] for j in derived.sources]
        if min(derived.sources) < 0 or any(map(schema.is_categorical, names)):
            return False
        if derived.part:
            categories.add(position)
            DerivedLevels(derived, schema, labels := formula.derived_levels[position])
            if not 0 < len(labels) == len(set(labels)):
                return False
    return categories == formula.derived_levels.keys()


def _terms_suit(formula: Formula) -> bool:
    schema, levels, weights = formula.reading, Levels(formula.labels), formula.level_weights
    positions = {*range(len(schema.features)), *schema.derived_by_position}
    own = {term.feature for term in formula.terms if isinstance(term, Category)}
    factors = chain.from_iterable(map(factors_of, formula.terms))
    multiplied = {each.feature for each in factors if isinstance(each, Category)} - own
    return (
        all(positions.issuperset(islice(t.features, len(positions) + 1)) for t in formula.terms)
        and all(term.suits(levels) for term in formula.terms)
        and own | multiplied == levels.labels.keys()
        and schema.only_multiplied == sorted(multiplied) == sorted(weights)
        and all(weights[j].keys() == {*levels.labels[j]} for j in weights)
        and all(0 < sum(each.values()) < 1e300 for each in weights.values())
    )


def _constant_agrees(formula: Formula) -> bool:
    complete = [term for term in formula.terms if isinstance(term, Category) and term.complete]
    powers = [term for term in formula.terms if isinstance(term, Powers)]
    origins, powered = {t.through_origin for t in powers}, [j for t in powers for j in t.features]
    has_categories = any(isinstance(term, Category) for term in formula.terms)
    return (
        len(complete) == (has_categories and not formula.intercept)
        and len(origins) <= 1
        and len(powered) == len(set(powered))
        and all(not formula.intercept if o else formula.intercept or complete for o in origins)
    )


def _gaps_agree(formula: Formula) -> bool:
    schema, gappy = formula.reading, formula.gappy
    factors = chain.from_iterable(map(factors_of, formula.terms))
    numbers = (each for each in factors if isinstance(each, Numeric) and not isinstance(each, Gap))
    return (
        all((each.fill is not None) == schema.imputes for each in numbers)
        and (schema.imputes or not gappy)
        and all(0 <= j < len(schema.features) for j in gappy)
        and gappy == sorted(set(gappy) - formula.labels.keys())
        and formula.terms == with_gap_terms(formula.terms, gap_marks(schema, gappy))
    )
