"""A cell: what was measured, for whom, and how that stands against the targets."""

from dataclasses import dataclass, field, replace
from math import inf
from statistics import median
from time import perf_counter
from typing import Annotated, Any

from pydantic import Field

from benchmarks.harness.wording import number

OURS = "Fitline"
# Two timings of the same work differ by about this much.
NOISE = 0.05
USUAL_SPEEDUP, _BARE_COST = 2, 1.2
_LEAST_ROUNDS, _MOST_ROUNDS, _ROUNDS_SECONDS = 3, 5, 1.5
# A slower call is timed once: drift matters less to it, and repeats would take much of the run.
_SLOW_SECONDS = 4.5


@dataclass
class Figure:
    value: float | None
    p99_ms: float | None = None
    peak_mib: float | None = None
    extra_mib: float | None = None
    # The largest distance of any answer from the right one, relative to its length.
    error: float | None = None
    note: str = ""
    is_peer: bool = False
    # A function that measures the value once more, if it can take turns.
    again: Annotated[Any, Field(exclude=True)] = None


@dataclass
class Verdict:
    target: str
    reached: str
    met: bool
    # Set only against a peer.
    peer: str = ""


@dataclass
class Cell:
    unit: str
    figures: dict[str, Figure]
    verdicts: list[Verdict] = field(default_factory=list)
    failure: str = ""
    # The fastest peer, our speed-up over it, and how many times the two took turns.
    peer: str = ""
    ratio: float | None = None
    rounds: int = 0

    def __post_init__(self):
        self._contests = {}

    @property
    def ours(self):
        return self.figures[OURS]

    def _speedup(self, ours, theirs):
        return ours / theirs if self.unit.endswith("/s") else theirs / ours

    def _can_take_turns(self, name):
        figure = self.figures[name]
        return figure.again and not (self.unit == "s" and figure.value > _SLOW_SECONDS)

    def _right(self, names):
        """Those that ran and answered rightly."""
        return [name for name in names if name in self.figures and self.figures[name].value]

    def _rounds(self, names):
        """Each side's value in each round. The order of the sides alternates."""
        # With nobody to choose between, the first timings are already a round.
        first = {name: self.figures[name].value for name in names}
        rounds, until = [first] if len(self.figures) == 2 else [], perf_counter() + _ROUNDS_SECONDS
        while len(rounds) < (_MOST_ROUNDS if perf_counter() < until else _LEAST_ROUNDS):
            order = names[::-1] if len(rounds) % 2 else names
            rounds.append({name: self.figures[name].again() for name in order})
        return rounds

    def take_turns(self, *rivals):
        """With several at once, which spares Fitline a set of turns for each.

        A rival is a list of names, of which the one that looks fastest takes part.
        """
        fastest = [
            min(names, key=lambda name: self._speedup(1, self.figures[name].value))
            for names in map(self._right, rivals)
            if names
        ]
        names = [each for each in dict.fromkeys(fastest) if each not in self._contests]
        if (names := list(filter(self._can_take_turns, names))) and self._can_take_turns(OURS):
            rounds = self._rounds([OURS, *names])
            for name in rounds[0]:
                value = median(each[name] for each in rounds)
                self.figures[name] = replace(self.figures[name], value=value)
            for name in names:
                ratio = median(self._speedup(each[OURS], each[name]) for each in rounds)
                self._contests[name] = ratio, len(rounds)
        return self

    def _contest(self, name):
        """Our median speed-up over `name`, and the rounds."""
        self.take_turns([name])
        once = self._speedup(self.ours.value, self.figures[name].value), 0
        return self._contests.setdefault(name, once)

    def _fastest(self, names):
        """Of those that ran and answered rightly, the one that we lead least, after its turns.

        First timings are rough, so another gets turns too if its own looks clearly faster.
        """

        def lead(name):
            margin = 1 if name in self._contests else 1 + 2 * NOISE
            return margin * self._speedup(1, self.figures[name].value)

        right = self._right(names)
        while right and (name := min(right, key=lead)) not in self._contests:
            self._contest(name)
        return min(filter(self._contests.get, right), key=self._contests.get, default="")

    def finish(self):
        """Find the ratio to the fastest peer, see that it has a target, and let go of the data."""
        self.peer = self._fastest([name for name, each in self.figures.items() if each.is_peer])
        self.ratio, self.rounds = self._contests.get(self.peer, (None, 0))
        if not any(verdict.peer == self.peer for verdict in self.verdicts):
            self.expect_speedup(USUAL_SPEEDUP, self.peer)
        self.figures = {name: replace(each, again=None) for name, each in self.figures.items()}
        return self

    def expect_speedup(self, times, *peers):
        if fastest := self._fastest(peers):
            ratio, _ = self._contests[fastest]
            target = f"{times:g}x {fastest}"
            self.verdicts.append(Verdict(target, f"{ratio:.2f}x", ratio >= times, fastest))
        return self

    def expect_own_speedup(self, times, variant):
        """Against another way of using Fitline."""
        ratio, _ = self._contest(variant)
        self.verdicts.append(Verdict(f"{times:g}x {variant}", f"{ratio:.2f}x", ratio >= times))
        return self

    def expect_cost(self, times, variant):
        """To take less than `times` as long as a bare call, or another way of using Fitline."""
        if self._right([variant]):
            cost, target = 1 / self._contest(variant)[0], f"time beside {variant}"
            self.expect_under(target, cost, times, "x")
        return self

    def expect_speedup_or_cost(self, times, bare, *peers):
        """The speed-up, unless a `bare` call that both sides make is most of the peer's time."""

        def is_most():
            quickest = min((self.figures[name].value for name in self._right(peers)), default=inf)
            return self._right([bare]) and self.figures[bare].value > quickest / 2

        self.take_turns(peers, [bare] if is_most() else [])
        self._fastest(peers)
        if is_most():
            return self.expect_speedup(1, *peers).expect_cost(_BARE_COST, bare)
        return self.expect_speedup(times, *peers)

    def expect_under(self, what, value, limit, unit):
        target = f"{what} under {number(limit)}{unit}"
        self.verdicts.append(Verdict(target, number(value) + unit, bool(value < limit)))
        return self
