"""The memory and disk that one request borrows, all returned when it ends."""

import math
import mmap
import os
import tempfile
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from service.runtime.errors import AbandonedError, TooLargeError, UnavailableError
from service.runtime.settings import MIB, Settings

# What a request may keep in memory that could as well be on disk.
_HELD_BYTES = 384 * MIB
SPOOL_MEMORY_BYTES = 192 * MIB
# Once it has this much on disk, holding a little in memory would save next to nothing.
_MOSTLY_ON_DISK_BYTES = 512 * MIB
# Amounts this small are not worth counting.
_TRIVIAL_BYTES = 64 * 1024
_LARGE_BYTES, _QUIET_SECONDS = 4 * MIB, 10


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


class Scratch:
    def __init__(self, resources: Resources) -> None:
        self._resources, self.settings = resources, resources.settings
        self._memory = self._held = self._disk = 0
        self._spools: list[Spool] = []
        self.abandoned = False
        self.progress = 0.0

    def check(self) -> None:
        if self.abandoned:
            raise AbandonedError

    def advance(self, progress: float) -> None:
        self.progress = max(self.progress, progress)

    def reserve(self, amount: int, purpose: str) -> None:
        """Claim memory that the request cannot do without."""
        if amount > _TRIVIAL_BYTES:
            self._resources.memory.take(amount, self._memory - self._held, purpose)
            self._memory += amount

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

    def spool(self) -> "Spool":
        self._spools.append(Spool(self))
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


class Spool:
    """Bytes written once and read at will: in memory while few, then in a file.

    The file has no name, so it cannot outlive the process, however that ends.
    """

    def __init__(self, scratch: Scratch) -> None:
        self.size = 0
        self._scratch = scratch
        self._pieces: list[bytes] = []
        self._starts: list[int] = []
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    def try_keep(self, data: bytes) -> bool:
        """Append without touching the disk, if that is possible."""
        size = self.size + len(data)
        if size > _TRIVIAL_BYTES or self._file is not None:
            small = self._file is None and size <= SPOOL_MEMORY_BYTES
            if not (small and self._scratch.try_hold(len(data))):
                return False
        self._pieces.append(data)
        self._starts.append(self.size)
        self.size = size
        return True

    def write(self, data: Any) -> int:
        if self._file is not None or not self.try_keep(bytes(data)):
            self.write_to_disk([data])
        return len(data)

    def write_to_disk(self, pieces: list[Any]) -> None:
        pieces, self._pieces = self._pieces + pieces, []
        size = sum(memoryview(piece).nbytes for piece in pieces)
        self._scratch.reserve_disk(size)
        try:
            if self._file is None:
                folder = self._scratch.settings.spool_dir
                self._file, self.size = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115
            self._file.writelines(pieces)
            self._file.flush()
        except OSError as error:
            raise UnavailableError(
                "spool_failed", f"The spool folder cannot take this request: {error.strerror}."
            ) from None
        self.size += size

    def read(self, offset: int, length: int) -> bytes:
        length = max(0, min(length, self.size - offset))
        if self._file is not None:
            return os.pread(self._file.fileno(), length, offset)
        if len(self._pieces) == 1:
            return self._pieces[0][offset : offset + length]
        return b"".join(self._views(offset, length))

    def _views(self, offset: int, length: int) -> Iterator[memoryview]:
        index = bisect_right(self._starts, offset) - 1
        while length:
            skip = offset - self._starts[index]
            view = memoryview(self._pieces[index])[skip : skip + length]
            yield view
            offset, length, index = offset + len(view), length - len(view), index + 1

    def pieces(self, length: int = MIB) -> Iterator[bytes]:
        for offset in range(0, self.size, length):
            yield self.read(offset, length)

    def buffer(self) -> bytes | mmap.mmap:
        """Everything, addressable at once. Call `drop_pages` after reading each part."""
        if self._file is None:
            self._pieces, self._starts = [b"".join(self._pieces)], [0]
            return self._pieces[0]
        if self._map is None:
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._map

    def arrow_file(self) -> Any:
        import pyarrow as pa

        return pa.BufferReader(pa.py_buffer(self.buffer()))

    def drop_pages(self) -> None:
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        # Arrow may still point into the map, so it is left for the last reference to unmap.
        self._pieces, self._map = [], None
        if self._file is not None:
            with suppress(OSError):  # A full disk fails the last flush too.
                self._file.close()
