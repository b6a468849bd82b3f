"""A cell: what was measured, for whom, and how that stands against the targets."""

from dataclasses import dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Annotated, Any

from pydantic import Field

from benchmarks.harness.wording import number

OURS = "Fitline"
# Two timings of the same work differ by about this much.
NOISE = 0.05
_BARE_COST = 1.2
_LEAST_ROUNDS, _MOST_ROUNDS, _ROUNDS_SECONDS = 3, 5, 1.5
# A slower call is timed once: drift matters less to it, and repeats would take much of the run.
_SLOW_SECONDS = 3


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
    # A function that measures the value once more, or gives None if it no longer can.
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

    def _take_turns(self, name):
        """Pairs of values, ours and theirs. The side that goes first alternates."""
        sides, pairs = {OURS: self.ours, name: self.figures[name]}, []
        slow = self.unit == "s" and max(side.value for side in sides.values()) > _SLOW_SECONDS
        if slow or not all(side.again for side in sides.values()):
            return []
        until = perf_counter() + _ROUNDS_SECONDS
        while len(pairs) < (_MOST_ROUNDS if perf_counter() < until else _LEAST_ROUNDS):
            order = [OURS, name] if len(pairs) % 2 else [name, OURS]
            values = {who: sides[who].again() for who in order}
            if None in values.values():
                return []
            pairs.append((values[OURS], values[name]))
        return pairs

    def _contest(self, name):
        """Our median speed-up over `name`, and the rounds. Both figures become their medians."""
        if name not in self._contests:
            turns = self._take_turns(name)
            pairs = turns or [(self.ours.value, self.figures[name].value)]
            for who, values in zip((OURS, name), zip(*pairs, strict=True), strict=True):
                self.figures[who] = replace(self.figures[who], value=median(values))
            self._contests[name] = median(self._speedup(*pair) for pair in pairs), len(turns)
        return self._contests[name]

    def _fastest(self, names):
        """Of those that ran and answered rightly, the one that we lead least, after its turns.

        First timings are rough, so another gets turns too if its own looks clearly faster.
        """

        def lead(name):
            margin = 1 if name in self._contests else 1 + 2 * NOISE
            return margin * self._speedup(1, self.figures[name].value)

        right = [name for name in names if name in self.figures and self.figures[name].value]
        while right and (name := min(right, key=lead)) not in self._contests:
            self._contest(name)
        return min(filter(self._contests.get, right), key=self._contests.get, default="")

    def finish(self):
        """Find the ratio to the fastest peer, target or none, and let go of the cell's data."""
        self.peer = self._fastest([name for name, each in self.figures.items() if each.is_peer])
        self.ratio, self.rounds = self._contests.get(self.peer, (None, 0))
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
        if variant in self.figures:
            cost, target = 1 / self._contest(variant)[0], f"time beside {variant}"
            self.expect_under(target, cost, times, "x")
        return self

    def expect_speedup_or_cost(self, times, bare, *peers):
        """The speed-up, unless a `bare` call that both sides make is most of the peer's time."""
        fastest, figure = self._fastest(peers), self.figures.get(bare)
        if fastest and figure and (figure.value or 0) > self.figures[fastest].value / 2:
            return self.expect_speedup(1, *peers).expect_cost(_BARE_COST, bare)
        return self.expect_speedup(times, *peers)

    def expect_under(self, what, value, limit, unit):
        target = f"{what} under {number(limit)}{unit}"
        self.verdicts.append(Verdict(target, number(value) + unit, bool(value < limit)))
        return self
