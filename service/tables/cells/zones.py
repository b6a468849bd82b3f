"""Time zones. A date is held as days since 1970-01-01 UTC, whatever zone it was written in."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache, partial
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from service.runtime.errors import UnusableError, quote, suggestion
from solvers.linalg.arrays import Floats

DAY = 86_400
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
# Python's dates run from the year 1 to 9999.
_EARLIEST, _LATEST = -62_135_000_000, 253_402_000_000
# Of the year 1. Arrow reads the year 0 too, so it is trusted only with later days.
SECOND_DAY = -719_161
_FEW_ROWS = 64
# Dividing by a day may have left a whole second this much short.
_ROUNDING = 2.3e-16


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    # `localtime` would be whatever zone the server is in.
    if name not in (known := _zone_names()):
        raise UnusableError(
            "invalid_option",
            f"timezone: there is no zone {quote(name)}.{suggestion(name, known)} Use a name from "
            "the IANA database, such as Europe/Paris.",
        )
    return ZoneInfo(name)


@lru_cache(maxsize=1)
def _zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime"})


def days_at(moment: datetime, zone: tzinfo) -> float:
    """`zone` is for a moment that has none."""
    placed = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return (placed - _UTC_EPOCH).total_seconds() / DAY


def local_seconds(days: Floats, zone: tzinfo) -> Floats:
    """The whole seconds since 1970 that the zone's clocks show at these moments."""
    seconds = _whole_seconds(days)
    return seconds if zone is UTC else seconds + _offsets(seconds, partial(_offset_at, zone))


def local_second(day: float, zone: tzinfo) -> int:
    """The same for one moment, without NumPy's overhead."""
    second = math.floor(day * DAY + abs(day * DAY) * _ROUNDING)
    return second if zone is UTC else second + int(_offset_at(zone, second))


def from_local(days: Floats, zone: tzinfo) -> Floats:
    """The moments when the zone's clocks show these times. Of two such, it is the first."""
    if zone is UTC:
        return days
    seconds = _whole_seconds(days)
    fraction = np.where(seconds / DAY == days, 0.0, days * DAY - seconds)
    moments: Floats = (seconds - _offsets(seconds, partial(_offset_on, zone)) + fraction) / DAY
    return moments


def _whole_seconds(days: Floats) -> Floats:
    seconds = days * DAY
    whole: Floats = np.floor(seconds + np.abs(seconds) * _ROUNDING)
    return whole


def _within_dates(seconds: float) -> float:
    """NaN, which is a gap, becomes the earliest."""
    return min(seconds, _LATEST) if seconds > _EARLIEST else _EARLIEST


def _offset_on(zone: tzinfo, seconds: float) -> float:
    """When its clocks show so many seconds since 1970."""
    clock = _EPOCH + timedelta(0, _within_dates(seconds))
    return (zone.utcoffset(clock) or timedelta()).total_seconds()


def _offset_at(zone: tzinfo, seconds: float) -> float:
    """When UTC's do."""
    moment = datetime.fromtimestamp(_within_dates(seconds), zone)
    return (moment.utcoffset() or timedelta()).total_seconds()


def _offsets(seconds: Floats, offset: Callable[[float], float]) -> Floats:
    """Python is asked once for each day, and for each row only on a day when the clocks change."""
    if len(seconds) <= _FEW_ROWS:
        return np.array([offset(each) for each in seconds.tolist()])
    days = np.floor(seconds / DAY)
    first, last = days.min(), days.max()
    if last - first < len(days):
        starts, places = np.arange(first, last + 1), (days - first).astype(np.intp)
    else:
        starts, places = np.unique(days, return_inverse=True)
    opening, closing = (
        np.array([offset(each) for each in (starts * DAY + shift).tolist()]) for shift in (0, DAY)
    )
    offsets, changing = opening.take(places), np.flatnonzero((opening != closing).take(places))
    moments, places = np.unique(seconds[changing], return_inverse=True)
    offsets[changing] = np.array([offset(each) for each in moments.tolist()]).take(places)
    return np.asarray(offsets)
