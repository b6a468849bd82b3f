"""Times adapters' functions on request: pickles in on stdin, pickles out on stdout."""

import ctypes
import os
import pickle
import sys
from functools import partial
from pathlib import Path

from benchmarks.adapters import find
from benchmarks.harness import memory
from benchmarks.harness.timing import best_time

_WARMING_ROWS, _WARMING_TERMS = 500, 5
_warmed = set()
# The last function and its inputs, which its next turn is likely to need.
_latest = {}


def _warm_up(function, inputs, options):
    """Keep lazy imports and thread pools out of the first cell's time and memory."""
    if function not in _warmed:
        X, y = inputs
        function(X[:_WARMING_ROWS, :_WARMING_TERMS], y[:_WARMING_ROWS], **options)
        _warmed.add(function)


def _set_up(name, path, options):
    function = find(name)
    with Path(path).open("rb") as file:
        inputs = pickle.load(file)
    # A function with `prepare` sets itself up off the clock. The others take X and y.
    if prepare := getattr(function, "prepare", None):
        inputs = prepare(*inputs)
    else:
        _warm_up(function, inputs, options)
    # Memory freed by earlier cells would otherwise be reused here without being counted.
    ctypes.CDLL(None).malloc_trim(0)
    return function, inputs


def measure(name, path, options, budget):
    if (name, path) not in _latest:
        _latest.clear()
        _latest[name, path] = _set_up(name, path, options)
    function, inputs = _latest[name, path]
    memory.reset_peak()
    before = memory.resident_mib()
    seconds, results = best_time(partial(function, *inputs, **options), budget)
    return seconds, results, memory.peak_mib(), max(0, memory.peak_mib() - before)


def main():
    # Whatever a library prints goes to the log, not into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek():
        pickle.dump(measure(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()


if __name__ == "__main__":
    main()
