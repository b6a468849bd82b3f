"""Chunks kept for later passes: in memory or, past a bound, in a spool file."""

import pickle
from collections.abc import Iterator

from service.design.rows.chunks import Chunk
from service.runtime.workspace import Workspace


class KeptChunks:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._spool = workspace, workspace.spool()
        self._entries: list[Chunk | list[tuple[int, int]]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Chunk:
        if isinstance(entry := self._entries[index], Chunk):
            return entry
        frame, *buffers = (self._spool.read(*extent) for extent in entry)
        chunk: Chunk = pickle.loads(frame, buffers=buffers)
        return chunk

    def try_hold(self, chunk: Chunk) -> bool:
        if held := self._workspace.try_hold(8 * chunk.cells):
            self._entries.append(chunk)
        return held

    def add(self, chunk: Chunk) -> None:
        if self.try_hold(chunk):
            return
        # Only this request writes and reads these bytes. Protocol 5 leaves arrays uncopied.
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append)
        extents = []
        for piece in (memoryview(frame), *(buffer.raw() for buffer in buffers)):
            extents.append((self._spool.size, len(piece)))
            self._spool.write_to_disk([piece])
        self._entries.append(extents)
