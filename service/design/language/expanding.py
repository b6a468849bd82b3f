"""R's rules for turning sums and products into a list of terms, and for coding their categories."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from service.design.language.parsing import Chain, Node, Variable
from service.runtime.errors import TooLargeError

# A term is a set of variables, each known by its place among those that the formula has met.
_Terms: TypeAlias = dict[frozenset[int], None]
MAX_PRODUCTS = 10_000
# Bounds the work of a short text that names a wide table's every column again and again.
_MAX_VISITS = 1_000_000


def too_many_products() -> TooLargeError:
    return TooLargeError(
        "too_many_terms",
        f"The formula's functions and products come to over {MAX_PRODUCTS:,} terms. "
        "Use fewer or smaller ones, or : in place of *.",
    )


def has_intercept(node: Node) -> bool:
    """The last 0 or 1 decides."""

    def mentions(node: Node, adds: bool) -> Iterator[bool]:
        if isinstance(node, Chain):
            for operator, operand in node.links:
                yield from mentions(operand, adds != (operator == "-"))
        elif isinstance(node, int):
            yield bool(node) == adds

    return [True, *mentions(node, True)][-1]


def expand(
    root: Node, dot: Sequence[str], resolve: Callable[[Variable], Variable]
) -> list[list[Variable]]:
    """Main effects first, then products by their order. `dot` holds the columns that `.` means."""
    places: dict[Variable, int] = {}
    visits = 0

    def alone(variables: Iterable[Variable]) -> _Terms:
        terms: _Terms = {}
        for variable in map(resolve, variables):
            for each in variable.within:
                place = places.setdefault(each, len(places))
            terms[frozenset([place])] = None
        return terms

    @cache
    def everything() -> _Terms:
        return alone(map(Variable.of, dot))

    def visit(terms: int) -> None:
        nonlocal visits
        if (visits := visits + terms) > _MAX_VISITS:
            raise too_many_products()

    def terms_of(node: Node) -> _Terms:
        if node is None:
            return everything()
        if not isinstance(node, Chain):
            return alone([node] if isinstance(node, Variable) else [])
        terms: _Terms = {}
        for operator, operand in node.links:
            others = terms_of(operand)
            visit(len(others) * (1 if operator in "+-" else len(terms)))
            if operator == "+":
                terms |= others
            elif operator == "-":
                for term in others:
                    terms.pop(term, None)
            elif len(terms) * len(others) > 3 * MAX_PRODUCTS:
                raise too_many_products()
            else:
                products = {left | right: None for left in terms for right in others}
                visit(sum(map(len, products)) // 8)
                terms = products if operator == ":" else terms | others | products
        return terms

    terms, variables = sorted(terms_of(root), key=len), list(places)
    sizes = ((math.prod(variables[place].width for place in term), len(term)) for term in terms)
    if sum(width for width, order in sizes if width * order > 1) > MAX_PRODUCTS:
        raise too_many_products()
    return [[variables[place] for place in sorted(term)] for term in terms]


def complete_categories(
    terms: list[list[Variable]], is_category: Callable[[Variable], bool], intercept: bool
) -> list[set[Variable]]:
    """For each term, the categories that keep their baseline too.

    One drops it if an earlier term holds the rest of the product. With no intercept, the first
    category does not.
    """
    holders: defaultdict[Variable, int] = defaultdict(int)  # A bit for each earlier term.
    multiplied = {variable for term in terms if len(term) > 1 for variable in term}
    found, bit = [], 1
    for term in terms:
        complete = set()
        for category in filter(is_category, term):
            holding = -1
            for other in term:
                holding &= -1 if other is category else holders[other]
            if not holding or not intercept:
                complete.add(category)
            intercept = True
        found.append(complete)
        held = [each for variable in term for each in variable.within if each in multiplied]
        for variable in held:
            holders[variable] |= bit
        bit <<= bool(held)
    return found
