"""Chunks kept for later passes: in memory or, past a bound, in a spool file."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from service.design.rows.chunks import Chunk
from service.runtime.workspace import Workspace
from service.tables.cells.labels import size_of

Levels: TypeAlias = Mapping[int, Sequence[str]]


class KeptChunks:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._spool = workspace, workspace.spool()
        # A spooled chunk's extents, and the labels that it shares with the one before.
        self._entries: list[Chunk | tuple[list[tuple[int, int]], Levels]] = []
        # Of the latest chunk in each place.
        self._held_levels: Levels = {}
        self._spooled_levels: Levels = {}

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
        chunk.levels = {**chunk.levels, **shared}
        return chunk

    def try_hold(self, chunk: Chunk) -> bool:
        shared = _shared(self._held_levels, chunk)
        labels = sum(size_of(each) for j, each in chunk.levels.items() if j not in shared)
        if held := self._workspace.try_hold(8 * chunk.cells + labels):
            self._entries.append(chunk)
            self._held_levels = chunk.levels
        return held

    def add(self, chunk: Chunk) -> None:
        if self.try_hold(chunk):
            return
        shared, self._spooled_levels = _shared(self._spooled_levels, chunk), chunk.levels
        chunk = replace(chunk, levels={**chunk.levels, **{j: [] for j in shared}})
        # Only this request writes and reads these bytes. Protocol 5 leaves arrays uncopied.
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append)
        extents = []
        for piece in (memoryview(frame), *(buffer.raw() for buffer in buffers)):
            extents.append((self._spool.size, len(piece)))
            self._spool.write_to_disk([piece])
        self._entries.append((extents, shared))


def _shared(earlier: Levels, chunk: Chunk) -> Levels:
    return {j: labels for j, labels in chunk.levels.items() if labels is earlier.get(j)}
