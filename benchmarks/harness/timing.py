"""Timing calls. Imported in the peers' environments too, so it needs only the standard library."""

import time

_MOST_RUNS = 200
# For a contestant's first timing, and for each of its turns against another.
FIRST_SECONDS, TURN_SECONDS = 0.3, 0.05


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def _worth_repeating(times, budget):
    # A first run pays for lazy imports and fresh memory, so it stands alone only if it is long.
    allowed = 3 * budget if len(times) == 1 else budget
    return sum(times) < allowed and len(times) < _MOST_RUNS


def best_time(call, budget):
    """Repeat `call` until `budget` seconds are spent; give the best time and every result."""
    times, results = [], []
    while not times or _worth_repeating(times, budget):
        seconds, result = timed(call)
        times.append(seconds)
        results.append(result)
    return min(times), results


def paced(period):
    """Yield the moment each beat was due. A late beat keeps its moment, so stalls are counted."""
    due = time.perf_counter()
    while True:
        time.sleep(max(0, due - time.perf_counter()))
        yield due
        due += period
