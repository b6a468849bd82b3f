"""Where a request's time went."""

from time import gmtime, perf_counter_ns, strftime


class Stopwatch:
    """Starts with the work on a body. `lap` charges the time since the last lap to a phase."""

    def __init__(self) -> None:
        self._start = self._last = perf_counter_ns() // 1000
        self._microseconds = {"parse_ms": 0, "compute_ms": 0}

    def lap(self, phase: str) -> None:
        last, self._last = self._last, perf_counter_ns() // 1000
        self._microseconds[phase] = self._microseconds.get(phase, 0) + self._last - last

    def report(self) -> dict[str, float]:
        report: dict[str, float] = {}
        for phase, microseconds in self._microseconds.items():
            report[phase] = microseconds / 1000
        report["total_ms"] = (perf_counter_ns() // 1000 - self._start) / 1000
        return report


def timestamp() -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
