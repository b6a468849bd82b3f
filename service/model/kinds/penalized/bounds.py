"""Bounds as callers write them, such as `TV>=0`."""

import math
import re
from collections import Counter

import numpy as np

from service.design.matrix import Design
from service.model.spec import Spec
from service.runtime.errors import UnusableError, listing, quote, suggestion
from solvers.linalg.arrays import Floats

# A term's name may itself hold such signs, so the last one counts.
_BOUND = re.compile(r"(?P<term>.*)(?P<sign>[<>])=(?P<value>[^<>=]*)", re.DOTALL)


def parsed_bounds(texts: list[str], non_negative: bool) -> dict[str, tuple[float, float]]:
    """The least and the most for each term that is named."""
    limits: dict[str, tuple[float, float]] = {}
    for text in texts:
        term, sign, value = _parts(text)
        low, high = limits.get(term, (0.0 if non_negative else -math.inf, math.inf))
        low, high = (max(low, value), high) if sign == ">" else (low, min(high, value))
        if low > high:
            given = "bounds and non_negative" if non_negative and high < 0 else "bounds"
            raise UnusableError(
                "conflicting_option",
                f"The {given} ask for {quote(term)} to be at least {low:g} and at most {high:g}. "
                "Change one of those limits.",
            )
        limits[term] = low, high
    return limits


def _parts(text: str) -> tuple[str, str, float]:
    found = _BOUND.fullmatch(text) if len(text) <= 2000 else None
    try:
        if found and abs(value := float(found["value"])) <= 1e100:
            term = found["term"].strip()
            return term[1:-1] if re.fullmatch("`.*`", term) else term, found["sign"], value
    except ValueError:
        pass
    raise UnusableError(
        "invalid_option",
        f"The bound {quote(text)} must be a term, then >= or <=, then a number, such as TV>=0.",
    )


def check_terms(spec: Spec, design: Design) -> None:
    named, counts = parsed_bounds(spec.bounds or [], spec.non_negative), Counter(design.names)
    for term in named:
        if not counts[term]:
            raise UnusableError(
                "invalid_option",
                f"bounds names {quote(term)}, which is not a term.{_hint(term, design)} The terms "
                f"of the training rows are {listing(design.names, 10)}.",
            )
        if counts[term] > 1:
            detail = f"bounds names {quote(term)}, and two terms have that name."
            raise UnusableError("invalid_option", f"{detail} Rename that column.")


def _hint(term: str, design: Design) -> str:
    if term.lower() == "intercept":
        return " The intercept is always free."
    if re.search("[<>]=.*,", term):
        return " Give bounds once for each limit."
    for position, labels in design.levels.labels.items():
        if term == f"{design.variables[position]}[{labels[0]}]":
            return " It is the reference value, so bound the others' differences from it."
    return suggestion(term, design.names)


def limits_of(spec: Spec, design: Design) -> tuple[Floats, Floats]:
    """The least and the most for each coefficient."""
    named = parsed_bounds(spec.bounds or [], spec.non_negative)
    others = (0.0 if spec.non_negative else -math.inf, math.inf)
    low, high = np.array([named.get(name, others) for name in design.names]).T
    return low, high
