"""Where a design's centred powers are, so that the solvers can report the caller's coefficients."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from service.design.terms import AnyTerm, Category, Powers, Product
from service.design.terms.term import Levels
from solvers.summary.basis import MultipliedPowers, PowerBasis

# Each term, with the columns that it fills.
Spans: TypeAlias = Sequence[tuple[AnyTerm, slice]]


def own_powers(spans: Spans) -> dict[int, tuple[int, float]]:
    """By position, for powers outside products: the column of the first, and the centre."""
    return {
        position: (span.start + index * term.degree, term.centres[index])
        for term, span in spans
        if isinstance(term, Powers)
        for index, position in enumerate(term.features)
    }


def basis_of(spans: Spans, levels: Levels, intercept: bool) -> PowerBasis | None:
    own = [term for term, _ in spans if isinstance(term, Powers)]
    products = tuple(_multiplied_powers(spans, levels))
    if not (own or products):
        return None
    # The parameters whose columns add up to 1 in every row: the intercept, or a category's.
    constant = range(any(not term.through_origin for term in own))
    for each, span in spans if constant and not intercept else ():
        if isinstance(each, Category) and each.complete:
            constant = range(span.start + 1, span.stop + 1)
    degrees = tuple(term.degree for term in own for _ in term.features)
    return PowerBasis(tuple(own_powers(spans).values()), degrees, constant, products)


def _multiplied_powers(spans: Spans, levels: Levels) -> Iterator[MultipliedPowers]:
    terms = [term for term, _ in spans]
    products = (term for term in terms if isinstance(term, Product))
    found = [(t, f) for t in products for f in t.factors if isinstance(f, Powers) and f.centres[0]]
    keys = (key for term in terms for key in term.keys(levels)) if found else ()
    columns = {frozenset(key): column for column, key in enumerate(keys)}
    own = [(j, centre) for j, (_, centre) in own_powers(spans).items()] if found else []
    for term, factor in found:
        same = factor.first, factor.centres[0]
        group = own.index(same) if same in own else None
        powers = [set(key) for key in factor.keys(levels)]
        for key in filter(powers[0].issubset, term.keys(levels)):
            rest = frozenset(key) - powers[0]
            constant = [columns[rest] + 1] if rest in columns and not factor.through_origin else []
            run = [columns[rest | power] for power in powers]
            yield MultipliedPowers(run, factor.centres[0], constant, group)
