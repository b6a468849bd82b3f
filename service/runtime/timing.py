"""Where a request's time went."""

from datetime import UTC, datetime
from time import perf_counter


class Stopwatch:
    """Starts once the body has arrived. `lap` charges the time since the last lap to a phase."""

    def __init__(self) -> None:
        self._start = self._last = perf_counter()
        self._phases = {"parse_ms": 0.0, "compute_ms": 0.0}

    def lap(self, phase: str) -> None:
        now = perf_counter()
        self._phases[phase] = self._phases.get(phase, 0.0) + now - self._last
        self._last = now

    def report(self) -> dict[str, float]:
        self._phases["total_ms"] = perf_counter() - self._start
        return {phase: int(seconds * 1e6) / 1000 for phase, seconds in self._phases.items()}


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
