"""The one way that pages write a number or a time."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal

import numpy as np

UNKNOWN = "\N{EN DASH}"


def number(value: float | None, digits: int = 4) -> str:
    """With thousands marks. Only the very large and the very small get an exponent."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}e}"
    if isinstance(value, int) or abs(value) >= 10**digits:
        return f"{value:,.0f}"
    return f"{Decimal(f'{value:#.{digits}g}'):,f}"


def short(value: float, digits: int = 4) -> str:
    """For a value of a feature, where 3.000 rooms would read oddly."""
    head, mark, exponent = number(value, digits).partition("e")
    return (head.rstrip("0").rstrip(".") if "." in head else head) + mark + exponent


def distinct(values: Sequence[float], form: Callable[[float, int], str] = number) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    for digits in range(4, 17):
        texts = [form(value, digits) for value in values]
        if len(set(texts)) == len(set(values)):
            return texts
    return [form(value, 4) for value in values]


def score(value: float | None) -> str:
    """For what lies between 0 and 1, as R² usually does."""
    return f"{value:.3f}" if value is not None and abs(value) < 10 else number(value)


def p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else score(value)


def percent(share: float | None) -> str:
    """Never rounded to all or nothing."""
    if share is None:
        return UNKNOWN
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def moment(timestamp: str) -> str:
    """An import brings its own time, which may be any text."""
    try:
        return f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M %Z}"
    except ValueError:
        return timestamp


def dates(days: Sequence[float], unit: Literal["D", "m", "s"]) -> list[str]:
    """As ISO 8601, to the day, minute or second. `days` count from 1970."""
    moments = (np.array(days) * 86_400).round().astype(np.int64).astype("datetime64[s]")
    return list(map(str, np.datetime_as_string(moments, unit)))
