"""Parsing a linear statement about coefficients, such as `(a + b) / 2 = c`."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from service.runtime.errors import UnusableError, listing, quote, suggestion

_GRAMMAR = r"""
    start: sum [_EQUALS sum]
    ?sum: product | sum "+" product -> add | sum "-" product -> subtract
    ?product: signed | product "*" signed -> multiply | product "/" signed -> divide
    ?signed: atom | "+" signed | "-" signed -> negate
    ?atom: NUMBER -> number | NAME -> name | QUOTED -> quoted | "(" sum ")"

    _EQUALS: /==?/
    FACTOR: /[^\W\d][\w.]*/ (/\([^()]*\)/ | /\[[^\[\]]*\]/ | /\^\d+/)*
    NAME: FACTOR (":" FACTOR)*
    QUOTED: /`(?:[^`]|``)+`/
    %import common (NUMBER, WS)
    %ignore WS
"""
_LONGEST = 20_000
# The key of the number in a sum of terms.
_CONSTANT = ""

_Sum = dict[str, float]


class Hypothesis(NamedTuple):
    """The parameters at these places, times these weights, add up to `value`."""

    weights: dict[int, float]
    value: float


def _invalid(detail: str) -> UnusableError:
    return UnusableError("invalid_hypothesis", detail)


def _scaled(terms: _Sum, factor: float) -> _Sum:
    return {name: weight * factor for name, weight in terms.items()}


def _as_number(terms: _Sum) -> float:
    if terms.keys() != {_CONSTANT}:
        raise _invalid("it must be linear, so multiply or divide terms only by numbers.")
    return terms[_CONSTANT]


class _Sums:
    """The parser calls these as it goes, so that no tree is built, however deep the brackets."""

    def number(self, parts: list[str]) -> _Sum:
        return {_CONSTANT: float(parts[0])}

    def name(self, parts: list[str]) -> _Sum:
        return {str(parts[0]): 1.0}

    def quoted(self, parts: list[str]) -> _Sum:
        return {parts[0][1:-1].replace("``", "`"): 1.0}

    def negate(self, parts: list[_Sum]) -> _Sum:
        return _scaled(parts[0], -1.0)

    def add(self, parts: list[_Sum]) -> _Sum:
        total, other = sorted(parts, key=len, reverse=True)
        total.update({name: total.get(name, 0.0) + weight for name, weight in other.items()})
        return total

    def subtract(self, parts: list[_Sum]) -> _Sum:
        return self.add([parts[0], self.negate(parts[1:])])

    def multiply(self, parts: list[_Sum]) -> _Sum:
        terms, number = parts[::-1] if parts[0].keys() == {_CONSTANT} else parts
        return _scaled(terms, _as_number(number))

    def divide(self, parts: list[_Sum]) -> _Sum:
        if not (divisor := _as_number(parts[1])):
            raise _invalid("it divides by zero.")
        return _scaled(parts[0], 1 / divisor)

    def start(self, parts: list[_Sum]) -> _Sum:
        return self.subtract([parts[0], parts[1] or {}])


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", transformer=_Sums())


def read_hypothesis(text: str, places: Mapping[str, int | None]) -> Hypothesis:
    """`places` gives each term's place among the parameters, or None if two have that name."""
    from lark import UnexpectedInput, UnexpectedToken

    if len(text) > _LONGEST:
        raise _invalid(f"it is longer than {_LONGEST:,} characters.")
    try:
        terms: _Sum = _parser().parse(text)
    except UnexpectedInput as error:
        where = f"character {(error.pos_in_stream or 0) + 1} is unexpected"
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            where = "it ends too soon"
        raise _invalid(
            f"{where}. Write it like `a` - 2 * `b` = 0, with the names of terms in backticks."
        ) from None
    value = -terms.pop(_CONSTANT, 0.0) + 0.0
    weights = {}
    for name, weight in terms.items():
        if name not in places:
            known = list(places)
            raise UnusableError(
                "unknown_term",
                f"the model has no term {quote(name)}.{suggestion(name, known)} It has "
                f"{listing(known, 10)}. A category's reference value has no term: write 0 for it.",
            )
        if (place := places[name]) is None:
            raise _invalid(f"two terms are named {quote(name)}. Rename that column, and fit again.")
        if weight:
            weights[place] = weight
    if not weights:
        raise _invalid("it says nothing about any term.")
    if not all(1e-100 < abs(each) < 1e100 for each in weights.values()) or not math.isfinite(value):
        raise _invalid("its numbers are too large or too small.")
    return Hypothesis(weights, value)
