"""The memory and disk that one request borrows, all returned when it ends."""

from service.runtime.budgets import TRIVIAL_BYTES, Resources
from service.runtime.errors import AbandonedError
from service.runtime.settings import MIB
from service.runtime.spool import Spool

# What a request may keep in memory that could as well be on disk.
_HELD_BYTES = 384 * MIB
# Once it has this much on disk, holding a little in memory would save next to nothing.
_MOSTLY_ON_DISK_BYTES = 512 * MIB
_LARGE_BYTES = 4 * MIB


class Workspace:
    def __init__(self, resources: Resources, within: "Workspace | None" = None) -> None:
        self._within = within
        self._resources, self.settings = resources, resources.settings
        self._memory = self._held = self._disk = 0
        self._spools: list[Spool] = []
        self._by_purpose: dict[str, int] = {}
        self.abandoned = False
        self.progress = 0.0

    def apart(self) -> "Workspace":
        """For one step of the request, such as one file of many. Close it when the step ends."""
        return Workspace(self._resources, self)

    @property
    def _claimed(self) -> int:
        """By the whole request. A retry would claim it again, so it cannot be waited out."""
        return self._memory + (self._within._claimed if self._within else 0)

    def check(self) -> None:
        if self.abandoned:
            raise AbandonedError
        if self._within is not None:
            self._within.check()

    def advance(self, progress: float) -> None:
        self.progress = max(self.progress, progress)

    def reserve(self, amount: int, purpose: str) -> None:
        """Claim memory that the request cannot do without."""
        if amount > TRIVIAL_BYTES:
            self._resources.memory.take(amount, self._claimed, purpose)
            self._memory += amount

    def reserve_at_least(self, amount: int, purpose: str) -> None:
        """For memory that is used again: claim what this purpose has not claimed before."""
        if (more := amount - self._by_purpose.get(purpose, 0)) > TRIVIAL_BYTES:
            self.reserve(more, purpose)
            self._by_purpose[purpose] = amount

    def try_hold(self, amount: int, limit: int | None = None) -> bool:
        """Claim memory that only saves time, if there is plenty."""
        if limit is None:
            limit = _HELD_BYTES if self._disk < _MOSTLY_ON_DISK_BYTES else 16 * MIB
        if self._held + amount > limit or not self._resources.memory.try_take(amount, 0.4):
            return False
        self._held += amount
        self._memory += amount
        return True

    def reserve_disk(self, amount: int) -> None:
        self._resources.disk.take(amount, self._disk, "This request")
        self._disk += amount

    @property
    def is_large(self) -> bool:
        return self._disk > 0 or self._held > 64 * MIB

    def spool(self) -> Spool:
        self._spools.append(Spool(self.try_hold, self.reserve_disk, self.settings.spool_dir))
        return self._spools[-1]

    def close(self) -> None:
        for spool in self._spools:
            spool.close()
        self._spools.clear()
        if self._memory or self._disk:
            if self._memory + self._disk > _LARGE_BYTES:
                self._resources.note_large_request()
            self._resources.memory.give_back(self._memory)
            self._resources.disk.give_back(self._disk)
            self._memory = self._held = self._disk = 0
