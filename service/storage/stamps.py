"""How the processes of one machine learn at once that a name has changed.

They share a small memory-mapped file with a slot for each hash of a name. A writer puts a random
value there; a reader trusts its cache while the slot holds what it held before the read.
"""

import mmap
import os
import zlib
from functools import partial
from pathlib import Path

_SLOTS = 1 << 16


class Stamps:
    def __init__(self, path: Path | None, mode: int = 0o600) -> None:
        """Without a path, they serve this process alone."""
        if path is None:
            shared = mmap.mmap(-1, 8 * _SLOTS)
        else:
            with open(path, "a+b", opener=partial(os.open, mode=mode)) as file:
                # Real bytes, not a hole: on a full disk, storing into a hole is a SIGBUS.
                file.write(bytes(max(0, 8 * _SLOTS - file.tell())))
                file.flush()
                shared = mmap.mmap(file.fileno(), 8 * _SLOTS)
        self.values = memoryview(shared).cast("Q")

    @staticmethod
    def slot(name: str) -> int:
        return zlib.crc32(name.encode()) % _SLOTS

    def touch(self, name: str) -> None:
        self.values[self.slot(name)] = int.from_bytes(os.urandom(8))
