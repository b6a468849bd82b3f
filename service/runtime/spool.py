"""Bytes kept for one request: its body, its parsed rows or its reply."""

import mmap
import os
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from service.runtime.budgets import TRIVIAL_BYTES
from service.runtime.errors import UnavailableError
from service.runtime.settings import MIB

SPOOL_MEMORY_BYTES = 192 * MIB


class Spool:
    """Bytes written once and read at will: in memory while few, then in a file.

    The file has no name, so it cannot outlive the process, however that ends.
    """

    def __init__(
        self,
        try_hold: Callable[[int], bool],
        reserve_disk: Callable[[int], None],
        folder: Path | None,
    ) -> None:
        self.size = 0
        self._try_hold, self._reserve_disk, self._folder = try_hold, reserve_disk, folder
        self._pieces: list[bytes] = []
        self._starts: list[int] = []
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    def try_keep(self, data: bytes) -> bool:
        """Append without touching the disk, if that is possible."""
        size = self.size + len(data)
        if size > TRIVIAL_BYTES or self._file is not None:
            small = self._file is None and size <= SPOOL_MEMORY_BYTES
            if not (small and self._try_hold(len(data))):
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
        self._reserve_disk(size)
        try:
            if self._file is None:
                self._file, self.size = tempfile.TemporaryFile(dir=self._folder), 0  # noqa: SIM115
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

    def _buffer(self) -> bytes | mmap.mmap:
        """Everything, addressable at once. Call `drop_pages` after reading each part."""
        if self._file is None:
            self._pieces, self._starts = [b"".join(self._pieces)], [0]
            return self._pieces[0]
        if self._map is None:
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._map

    def arrow_file(self) -> Any:
        import pyarrow as pa

        return pa.BufferReader(pa.py_buffer(self._buffer()))

    def drop_pages(self) -> None:
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        # Arrow may still point into the map, so it is left for the last reference to unmap.
        self._pieces, self._map = [], None
        if self._file is not None:
            with suppress(OSError):  # A full disk fails the last flush too.
                self._file.close()
