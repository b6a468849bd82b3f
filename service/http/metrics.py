"""Prometheus metrics, summed over workers. No label comes from what a caller sent."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import prometheus_client as prometheus
from prometheus_client import multiprocess

from service.services import Services

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}
_BATCH = 256
_BUCKETS = (0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300)


class Metrics:
    def __init__(self, services: Services) -> None:
        self._services = services
        registry = self._registry = prometheus.CollectorRegistry()
        labels = ["route", "method", "status"]
        self._requests = prometheus.Counter(
            "fitline_requests", "Requests answered.", labels, registry=registry
        )
        self._seconds = prometheus.Histogram(
            "fitline_request_duration_seconds",
            "Time from a request's headers to its last reply byte.",
            labels[:2],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._pending, self._bytes = (
            prometheus.Gauge(name, text, [label], registry=registry, multiprocess_mode="livesum")
            for name, text, label in [
                ("fitline_pending", "Work running or queued.", "pool"),
                ("fitline_held_bytes", "Bytes in use, by budget.", "budget"),
            ]
        )
        self._unrecorded: defaultdict[tuple[str, str, int], list[float]] = defaultdict(list)

    def record(self, route: str, method: str, status: int, seconds: float) -> None:
        """In batches, since updating the series each time would slow a prediction by 10%."""
        times = self._unrecorded[route, method if method in _METHODS else "other", status]
        times.append(seconds)
        if len(times) >= _BATCH:
            self.sample()

    def sample(self) -> None:
        while self._unrecorded:
            (route, method, status), times = self._unrecorded.popitem()
            self._requests.labels(route, method, status).inc(len(times))
            observe = self._seconds.labels(route, method).observe
            for seconds in times:
                observe(seconds)
        services = self._services
        for pool in (services.fits, services.reads, services.lookups):
            self._pending.labels(pool.name).set(pool.pending)
        self._bytes.labels("memory").set(services.resources.memory.used)
        self._bytes.labels("spool").set(services.resources.disk.used)
        self._bytes.labels("cache").set(services.cache.size + services.replies.size)

    def render(self) -> bytes:
        self.sample()
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if folder is None:
            return prometheus.generate_latest(self._registry)
        for file in Path(folder).glob("gauge_livesum_*.db"):
            process = int(file.stem.rpartition("_")[2])
            try:
                os.kill(process, 0)  # Signal 0 only asks whether it exists.
            except OSError:
                with suppress(FileNotFoundError):  # Another worker came first.
                    multiprocess.mark_process_dead(process)  # type: ignore[no-untyped-call]
        registry = prometheus.CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return prometheus.generate_latest(registry)
