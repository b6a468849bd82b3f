"""Reading a remote file in a few large requests, however small the reader's own reads are."""

import io
import threading
import weakref
from typing import Any

from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.table import Source

_BLOCK_BYTES = 8 * MIB
_HELD_BLOCKS = 3


class BlockFile:
    def __init__(self, remote: Source, workspace: Workspace) -> None:
        self._remote, self.size = remote, remote.size
        self._held: dict[int, bytes] = {}
        # Parquet reads a little of every column in turn, so it returns to each block many times.
        self._revisits = False
        self._spooled_at: dict[int, int] = {}
        workspace.reserve_at_least(min(self.size, _HELD_BLOCKS * _BLOCK_BYTES), "Reading from S3")
        # Its own, since a request may go through thousands of files.
        own = workspace.apart()
        self._spool, self._lock = own.spool(), threading.Lock()
        weakref.finalize(self, own.close)

    def read(self, offset: int, length: int) -> bytes:
        pieces, end = [], min(offset + length, self.size)
        with self._lock:
            while offset < end:
                block, skip = divmod(offset, _BLOCK_BYTES)
                length = min(end - offset, _BLOCK_BYTES - skip)
                if block in self._spooled_at:
                    pieces.append(self._spool.read(self._spooled_at[block] + skip, length))
                else:
                    pieces.append(self._fetch(block)[skip : skip + length])
                offset += length
        return b"".join(pieces)

    def _fetch(self, block: int) -> bytes:
        if block not in self._held:
            if len(self._held) == _HELD_BLOCKS:
                oldest, at = next(iter(self._held)), self._spool.size
                if self._revisits:
                    self._spool.write_to_disk([self._held[oldest]])
                    self._spooled_at[oldest] = at
                del self._held[oldest]
            self._held[block] = self._remote.read(block * _BLOCK_BYTES, _BLOCK_BYTES)
        return self._held[block]

    def arrow_file(self) -> Any:
        import pyarrow as pa

        self._revisits = True
        return pa.PythonFile(_Cursor(self), "r")

    def drop_pages(self) -> None:
        pass


class _Cursor(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source, self._at = source, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._source.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(self._at, self._source.size if size < 0 else size)
        self._at += len(data)
        return data
