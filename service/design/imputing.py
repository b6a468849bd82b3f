"""The terms that mark filled gaps, and what a change of fill does to a design's columns."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations, product
from typing import TypeVar

from service.design.columns.schema import Schema
from service.design.language.expanding import MAX_PRODUCTS, too_many_products
from service.design.terms import (
    AnyTerm,
    Category,
    Factor,
    Gap,
    Numeric,
    Powers,
    Product,
    factors_of,
    product_of,
)
from service.design.terms.gap import GAP_SUFFIX
from service.design.terms.term import Key, Levels
from service.runtime.errors import UnusableError
from solvers.linalg.arrays import Matrix
from solvers.linalg.threads import checkpoint

Item = TypeVar("Item")


def gap_marks(schema: Schema, gappy: Collection[int]) -> dict[int, int]:
    """For each position that has gaps, that of its indicator. log(x) shares the one of x."""
    marks, shared = {j: j for j in gappy}, dict[tuple[int, ...], int]()
    for position, derived in schema.derived_by_position.items():
        sources = tuple(derived.sources)
        if derived.part is None and not marks.keys().isdisjoint(sources):
            marks[position] = shared.setdefault(sources, position) if sources[1:] else sources[0]
    return marks


def _subsets(items: Collection[Item]) -> Iterator[tuple[Item, ...]]:
    """All but the empty one."""
    for size in range(1, len(items) + 1):
        yield from combinations(items, size)


def with_gap_terms(terms: Sequence[AnyTerm], marks: dict[int, int]) -> list[AnyTerm]:
    """Each term again, with its gappy factors replaced by their indicators in every way."""
    own = [term for term in terms if not any(isinstance(f, Gap) for f in factors_of(term))]
    added: dict[frozenset[tuple[int, bool]], list[Factor]] = {}
    products = 0
    for term in own:
        for factors in _marked(term, marks):
            if (products := products + (len(factors) > 1)) > MAX_PRODUCTS:
                raise too_many_products()
            key = frozenset((each.features[0], isinstance(each, Gap)) for each in factors)
            twins = {each.features[0]: each for each in factors}
            added[key] = [_wider(each, twins[each.features[0]]) for each in added.get(key, factors)]
    return own + [product_of(factors) for factors in sorted(added.values(), key=len)]


def _marked(term: AnyTerm, marks: dict[int, int]) -> Iterator[list[Factor]]:
    if not isinstance(term, Product):
        for position in filter(marks.__contains__, term.features):
            yield [Gap(first=marks[position])]
        return
    of_factors = [marks.get(position) for position in term.features]
    for chosen in _subsets([*dict.fromkeys(mark for mark in of_factors if mark is not None)]):
        yield [
            Gap(first=mark) if mark in chosen else factor
            for at, (factor, mark) in enumerate(zip(term.factors, of_factors, strict=True))
            if mark not in chosen or at == of_factors.index(mark)
        ]


def _wider(first: Factor, second: Factor) -> Factor:
    """Of two factors of one column, that which holds the other's columns."""
    if isinstance(first, Category) and isinstance(second, Category):
        return second if second.complete else first
    if _centring(first) != _centring(second):
        detail = "missing=impute cannot fill a formula that multiplies both x and poly(x) by gaps."
        raise UnusableError("conflicting_option", f"{detail} Use the same one in each product.")
    return max(first, second, key=lambda factor: factor.width(Levels({})))


def _centring(factor: Factor) -> tuple[list[float], bool] | None:
    return (factor.centres, factor.through_origin) if isinstance(factor, Powers) else None


def fill_change(
    old: Sequence[AnyTerm], new: Sequence[AnyTerm], levels: Levels, marks: dict[int, int]
) -> Matrix | None:
    """The M such that [1 X] @ M has the new terms' fills, if any differ where there are gaps.

    A filled column gains (new fill - old fill) x its indicator, and a product multiplies out.
    """
    from scipy import sparse

    keys = [key for term in old for key in term.keys(levels)]
    columns = {frozenset(key): column for column, key in enumerate(keys, 1)}
    entries = [(column, column, 1.0) for column in range(len(keys) + 1)]
    for before, after in zip(old, new, strict=True):
        fills = _fills(before, levels), _fills(after, levels)
        checkpoint.get()()
        for key in before.keys(levels) if fills[0] != fills[1] else ():
            for source, step in _steps(key, marks, *(each.__getitem__ for each in fills)):
                entries.append((columns[source], columns[frozenset(key)], step))
    if len(entries) == len(keys) + 1:
        return None
    rows, places, values = zip(*entries, strict=True)
    return sparse.csr_array((values, (rows, places)))


def _fills(term: AnyTerm, levels: Levels) -> dict[tuple[int, str], float]:
    return {
        entry: mean
        for factor in factors_of(term)
        if isinstance(factor, Numeric) and factor.fill
        for (entry,), mean in zip(factor.keys(levels), factor.fill.means, strict=True)
    }


def _steps(
    key: Key,
    marks: dict[int, int],
    old: Callable[[tuple[int, str]], float],
    new: Callable[[tuple[int, str]], float],
) -> Iterator[tuple[frozenset[tuple[int, str]], float]]:
    """The columns that this one gains, each with how much of it."""
    groups = defaultdict[int, list[tuple[int, str]]](list)
    for position, suffix in key:
        if position in marks and suffix != GAP_SUFFIX:
            groups[marks[position]].append((position, suffix))
    steps = {m: math.prod(map(new, g)) - math.prod(map(old, g)) for m, g in groups.items()}
    for chosen in _subsets(groups):
        kept = frozenset(key).difference(*(groups[mark] for mark in chosen))
        yield kept.union(product(chosen, [GAP_SUFFIX])), math.prod(steps[m] for m in chosen)
