"""Categories that are derived from a date or a number: hour(t), month(t), C(x) and the like."""

import math
from functools import cache

import numpy as np

from service.design.columns.schema import MISSING_LEVEL, Derived, Schema
from service.tables.cells.zones import DAY, local_second, local_seconds, zone_named
from solvers.linalg.arrays import Floats, Indices

_HOUR, _WEEK_HOURS = 3600, 168
# The calendar repeats after 400 years, which are a whole number of weeks too.
_CYCLE_DAYS = 146_097
_MANY_ROWS = 500
_BOOLEANS = {"false": 0.0, "true": 1.0}


@cache
def _calendar(part: str) -> tuple[int, Indices]:
    """A length of time, and the part's value in each of them from 1970, until it repeats."""
    if part == "month":
        days = np.arange(_CYCLE_DAYS).astype("datetime64[D]")
        return DAY, days.astype("datetime64[M]").astype(np.intp) % 12 + 1
    hours = (np.arange(_WEEK_HOURS) + 72) % _WEEK_HOURS  # 1970 began on a Thursday.
    return _HOUR, {"hour": hours % 24, "weekday": hours // 24 + 1, "hour_of_week": hours}[part]


class DerivedLevels:
    """Gives rows their codes among `labels`. A value that is not there gets the next code."""

    def __init__(self, derived: Derived, schema: Schema, labels: list[str]) -> None:
        [self.source], self._part = derived.sources, derived.part or "value"
        self._zone, self._imputes = zone_named(schema.timezone), schema.imputes
        self._boolean = schema.kind_at(self.source) == "boolean"
        self._unseen = self._gap = len(labels)
        known = {}
        for code, label in enumerate(labels):
            if label == MISSING_LEVEL:
                self._gap = code
            else:
                known[_BOOLEANS[label] if label in _BOOLEANS else float(label)] = code
        self._values = np.array([*sorted(known), np.nan])
        self._codes = np.array([*map(known.get, sorted(known)), self._unseen])
        if self._part != "value":
            self._step, self._cycle = _calendar(self._part)
            self._table = self._look_up(np.arange(_WEEK_HOURS))

    def _look_up(self, values: Floats | Indices) -> Indices:
        places = self._values.searchsorted(values)
        return np.where(self._values[places] == values, self._codes[places], self._unseen)

    def _seconds(self, days: Floats) -> Indices:
        return local_seconds(days, self._zone).astype(np.intp)

    def _calendar_values(self, seconds: Indices) -> Indices:
        steps, length = seconds // self._step, len(self._cycle)
        # On many rows, three operations are quicker than one %.
        places = steps % length if len(steps) < _MANY_ROWS else steps - steps // length * length
        return self._cycle.take(places)

    def codes(self, values: Floats, clocks: dict[int, Indices] | None = None) -> Indices:
        """`clocks` shares each date's local time among the categories made from these rows."""
        one_date = len(values) == 1 and self._part != "value"
        if one_date and math.isfinite(day := values.item(self.source)):
            value = self._cycle[local_second(day, self._zone) // self._step % len(self._cycle)]
            return self._table[value : value + 1].copy()
        column = values[:, self.source]
        if self._imputes and (gaps := np.isnan(column)).any():
            codes = np.full(len(column), self._gap)
            codes[~gaps] = self.codes(values[~gaps])
            return codes
        if self._part == "value":
            return self._look_up(column)
        clocks = {} if clocks is None else clocks
        if (seconds := clocks.get(self.source)) is None:
            seconds = clocks[self.source] = self._seconds(column)
        return self._table.take(self._calendar_values(seconds))

    def present(self, values: Floats) -> set[str]:
        """The labels of these rows, known or not."""
        column = values[:, self.source]
        gaps = np.isnan(column)
        column = column[~gaps] if gaps.any() else column
        if self._part == "value":
            found = np.unique(column).tolist()
        else:
            counts = np.bincount(self._calendar_values(self._seconds(column)))
            found = np.flatnonzero(counts).tolist()
        labels = set(map(self._label, found))
        return labels | {MISSING_LEVEL} if gaps.any() else labels

    def _label(self, value: float) -> str:
        if self._boolean and value in (0, 1):
            return [*_BOOLEANS][int(value)]
        return repr(value + 0.0).removesuffix(".0")
