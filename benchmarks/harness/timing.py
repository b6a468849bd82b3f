"""Timing calls. Imported in the peers' environments too, so it needs only the standard library."""

import time

_MOST_RUNS = 200


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def best_time(call, budget):
    """Repeat `call` until `budget` seconds are spent; give the best time and every result."""
    times, results = [], []
    while not times or (sum(times) < budget and len(times) < _MOST_RUNS):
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
