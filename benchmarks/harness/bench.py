"""One group's run: its options, its folder, and what its cells share."""

import inspect
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np

from benchmarks.harness.answers import RefusedError, WrongAnswerError
from benchmarks.harness.cells import Figure
from benchmarks.harness.timing import FIRST_SECONDS, TURN_SECONDS, best_time


class Bench(ExitStack):
    """Leaving it stops the servers that were entered into it, and removes its folder."""

    def __init__(self, seed, quick, with_peers):
        super().__init__()
        self.seed, self.quick, self.with_peers = seed, quick, with_peers
        self.memo = {}
        self.start_afresh()

    def start_afresh(self):
        self.close()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        self.callback(self.memo.clear)

    def size(self, full, quick=2000):
        return min(full, quick) if self.quick else full

    def rng(self, *key):
        """Keyed, so that a cell's data does not depend on which cells ran before it."""
        return np.random.default_rng([self.seed, *key])

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def time(self, call, check, budget=FIRST_SECONDS):
        """The best time of `call`, with every result passed to `check` off the clock.

        With no budget it is called once, and takes no turns against another contestant.
        """

        def measure(budget):
            seconds, answers = best_time(call, 0 if self.quick else budget)
            return Figure(seconds, error=max(map(check, answers)))

        figure = measure(budget)
        figure.again = (lambda: measure(TURN_SECONDS).value) if budget else None
        return figure

    def peers(self, measures):
        """Each peer's figure. One that refuses or is wrong gets a note in place of a value."""
        figures = self.yardsticks(measures)
        return {name: replace(figure, is_peer=True) for name, figure in figures.items()}

    def yardsticks(self, measures):
        """The same for what does only a part of the work, and so is no peer."""
        return {name: _or_note(measure) for name, measure in measures.items() if self.with_peers}


def _or_note(measure):
    try:
        return measure()
    except (RefusedError, WrongAnswerError) as error:
        print(f"A peer is left out: {error}", flush=True)
        return Figure(None, note=error.brief)


def loosest(measure, tolerances):
    """The figure and the `tol` of the first of a peer's tolerances that gives a right answer."""
    for tol in tolerances:
        with suppress(WrongAnswerError):
            return replace(measure(tol=tol), note=f"tol {tol:.0e}"), tol
    raise WrongAnswerError("at every tolerance")


def shared(make):
    """Make `make(bench, ...)` once in a group, when a cell first needs it."""

    @wraps(make)
    def get(bench, *arguments):
        given = inspect.signature(make).bind(bench, *arguments)
        given.apply_defaults()
        if (key := (make, given.args[1:])) not in bench.memo:
            bench.memo[key] = make(*given.args)
        return bench.memo[key]

    return get
