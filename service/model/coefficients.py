"""A model's coefficients as a table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.model.model import Model
from service.runtime.errors import UnusableError


@dataclass
class CoefficientTable:
    # At least one. Columns by name: lists of text, or arrays with NaN for null.
    batches: Iterable[dict[str, Any]]
    # The cursor of the next page.
    next: str | None = None


def bare_estimates(model: Model) -> list[dict[str, Any]]:
    """For a model that has no summary."""
    description = model.description
    names = ["intercept", *description["terms"]]
    values = [description["intercept"], *description["coefficients"]]
    rows = [{"term": name, "estimate": value} for name, value in zip(names, values, strict=True)]
    return rows[0 if model.spec.formula.intercept else 1 :]


def bad_cursor() -> UnusableError:
    return UnusableError("invalid_option", "cursor must be the next of an earlier page.")


def page_of(estimates: list[dict[str, Any]], cursor: str, limit: int | None) -> CoefficientTable:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise bad_cursor()
    start = int(cursor or 0)
    stop = len(estimates) if limit is None else start + limit
    rows = estimates[start:stop]
    columns: dict[str, Any] = {"term": [row["term"] for row in rows]}
    for name in ("estimate", "std_error"):
        columns[name] = np.array([row.get(name) for row in rows], float)
    return CoefficientTable([columns], str(stop) if stop < len(estimates) else None)
