"""The memory and disk that one worker's requests share."""

import math
import threading
import time

from service.runtime.errors import TooLargeError, UnavailableError
from service.runtime.settings import MIB, Settings

# Amounts this small are not worth counting.
TRIVIAL_BYTES = 64 * 1024
_QUIET_SECONDS = 10


class Budget:
    def __init__(self, total: int, resource: str, setting: str) -> None:
        self.total, self.used = total, 0
        self._resource, self._setting = resource, setting
        self._lock = threading.Lock()

    def try_take(self, amount: int, ceiling: float = 1.0) -> bool:
        with self._lock:
            fits = self.used + amount <= self.total * ceiling
            self.used += amount if fits else 0
        return fits

    def take(self, amount: int, already: int, purpose: str) -> None:
        if already + amount > self.total:
            raise TooLargeError(
                f"{self._resource}_limit",
                f"{purpose} needs {(already + amount) / MIB:,.0f} MiB of {self._resource}, and "
                f"the limit is {self.total / MIB:,.0f} MiB. Send less, or raise {self._setting}.",
            )
        if not self.try_take(amount):
            raise UnavailableError(
                "busy", f"Other requests hold the {self._resource} this one needs. Retry shortly."
            )

    def give_back(self, amount: int) -> None:
        with self._lock:
            self.used -= amount


class Resources:
    """One worker's budgets."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.memory = Budget(settings.memory_budget, "memory", "FITLINE_MEMORY_BYTES")
        disk = settings.max_spool_bytes // settings.workers
        self.disk = Budget(disk, "spool", "FITLINE_MAX_SPOOL_BYTES")
        self._quiet_at = math.inf

    def note_large_request(self) -> None:
        self._quiet_at = time.monotonic() + _QUIET_SECONDS

    def has_gone_quiet(self) -> bool:
        """True once, some seconds after the last of a run of large requests."""
        quiet = self._quiet_at < time.monotonic()
        self._quiet_at = math.inf if quiet else self._quiet_at
        return quiet
