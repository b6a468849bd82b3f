"""A cell: what was measured, for whom, and how that stands against the targets."""

from dataclasses import dataclass, field

from benchmarks.harness.wording import number

OURS = "Fitline"
# Two timings of the same work differ by about this much.
NOISE = 0.05


@dataclass
class Figure:
    value: float | None
    p99_ms: float | None = None
    peak_mib: float | None = None
    extra_mib: float | None = None
    # The largest distance of any answer from the right one, relative to its length.
    error: float | None = None
    note: str = ""


@dataclass
class Verdict:
    target: str
    reached: str
    met: bool
    # Set only against a peer, which is what the chart shows.
    peer_ratio: float | None = None


@dataclass
class Cell:
    unit: str
    figures: dict[str, Figure]
    verdicts: list[Verdict] = field(default_factory=list)
    failure: str = ""

    @property
    def ours(self):
        return self.figures[OURS]

    def _speedup(self, name):
        ratio = self.ours.value / self.figures[name].value
        return ratio if self.unit.endswith("/s") else 1 / ratio

    def expect_speedup(self, times, *peers):
        """Against the fastest of those `peers` that ran and answered rightly, if any did."""
        right = [name for name in peers if name in self.figures and self.figures[name].value]
        if right:
            fastest = min(right, key=self._speedup)
            ratio = self._speedup(fastest)
            whom = fastest if len(peers) == 1 else f"the fastest peer ({fastest})"
            self.verdicts.append(
                Verdict(f"{times:g}x {whom}", f"{ratio:.2f}x", ratio >= times, ratio)
            )
        return self

    def expect_own_speedup(self, times, variant):
        """Against another way of using Fitline."""
        ratio = self._speedup(variant)
        self.verdicts.append(Verdict(f"{times:g}x {variant}", f"{ratio:.2f}x", ratio >= times))
        return self

    def expect_under(self, what, value, limit, unit):

        target = f"{what} under {number(limit)}{unit}"
        self.verdicts.append(Verdict(target, number(value) + unit, bool(value < limit)))
        return self
