"""A row for each group and term, in order of key."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import numpy as np

from service.design.rows.keys import key_parts
from service.model.coefficients import CoefficientTable, bad_cursor
from service.model.kinds.grouped import views
from service.model.kinds.grouped.table import GroupTable
from service.model.model import Model
from solvers.groups import GroupFits

_OWN_COLUMNS = ("term", "estimate", "std_error", "rows", "r2")


def group_coefficients(
    model: Model, group: list[str] | None, cursor: str, limit: int | None
) -> CoefficientTable:
    table, terms = GroupTable.of(model), len(views.term_names(model)[0])
    first, skipped = _position(cursor, terms)
    if limit is None and not (group or cursor):
        return CoefficientTable(_columns(model, keys, fits) for keys, _, fits in table.walk())
    stop = skipped + (limit or terms * model.description["groups"])
    if group:
        key, summaries = views.find_group(model, group)
        keys = [key]
    elif keys := table.keys_from(first, stop // terms + 1):  # Any past the page starts the next.
        summaries = table.find(keys)
    else:
        raise bad_cursor()
    columns = _columns(model, keys, table.solve(summaries))
    page = {name: column[skipped:stop] for name, column in columns.items()}
    following, term = divmod(stop, terms)
    if following >= len(keys):
        return CoefficientTable([page])
    next_key = urlsafe_b64encode(keys[following].encode()).decode()
    return CoefficientTable([page], f"{term}-{next_key}")


def _position(cursor: str, terms: int) -> tuple[str, int]:
    """The key at which a page starts, and how many of its terms earlier pages had."""
    term, _, key = (cursor or "0").partition("-")
    try:
        if 0 <= int(term) < terms:
            return urlsafe_b64decode(key).decode(), int(term)
    except ValueError:
        pass
    raise bad_cursor()


def _columns(model: Model, keys: list[str], fits: GroupFits) -> dict[str, Any]:
    (names, shown), headings = views.term_names(model), views.key_columns(model)
    parts = np.array([key_parts(key, len(headings)) for key in keys], object)
    columns: dict[str, Any] = {}
    for heading, values in zip(headings, parts.T, strict=True):
        name = heading
        while name in _OWN_COLUMNS or (name != heading and name in headings):
            name += "_key"
        columns[name] = values.repeat(len(names)).tolist()
    return columns | {
        "term": names * len(keys),
        "estimate": fits.estimates[:, shown].ravel() + 0.0,
        "std_error": fits.std_errors[:, shown].ravel(),
        "rows": fits.rows.repeat(len(names)),
        "r2": fits.r2.repeat(len(names)),
    }
