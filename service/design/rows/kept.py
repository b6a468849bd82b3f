"""Chunks kept for later passes: in memory or, past a bound, in a spool file."""

import pickle
from collections.abc import Iterator
from dataclasses import replace

from service.design.rows.chunks import Chunk
from service.runtime.workspace import Workspace


class KeptChunks:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._spool = workspace, workspace.spool()
        # A spooled chunk's extents, and the labels that it shares with the one before.
        self._entries: list[Chunk | tuple[list[tuple[int, int]], dict[int, list[str]]]] = []
        self._latest_levels: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Chunk:
        if isinstance(entry := self._entries[index], Chunk):
            return entry
        extents, shared = entry
        frame, *buffers = (self._spool.read(*extent) for extent in extents)
        chunk: Chunk = pickle.loads(frame, buffers=buffers)
        chunk.levels |= shared
        return chunk

    def try_hold(self, chunk: Chunk) -> bool:
        if held := self._workspace.try_hold(8 * chunk.cells):
            self._entries.append(chunk)
        return held

    def add(self, chunk: Chunk) -> None:
        if self.try_hold(chunk):
            return
        earlier, self._latest_levels = self._latest_levels, chunk.levels
        shared = {j: labels for j, labels in chunk.levels.items() if labels is earlier.get(j)}
        chunk = replace(chunk, levels=chunk.levels | {j: [] for j in shared})
        # Only this request writes and reads these bytes. Protocol 5 leaves arrays uncopied.
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append)
        extents = []
        for piece in (memoryview(frame), *(buffer.raw() for buffer in buffers)):
            extents.append((self._spool.size, len(piece)))
            self._spool.write_to_disk([piece])
        self._entries.append((extents, shared))
