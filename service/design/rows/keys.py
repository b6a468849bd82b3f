"""Key columns: groups, absorbed levels and clusters, which may have a million values."""

from dataclasses import dataclass, field

import numpy as np

from service.design.rows.chunks import Chunk
from service.tables.cells.level_names import LevelIndex
from solvers.linalg.arrays import Indices


@dataclass
class SeenKeys:
    """The values of one key column, as the rows spell them."""

    labels: set[str] = field(default_factory=set)

    def see(self, chunk: Chunk, position: int) -> None:
        self.labels.update(chunk.present_levels(position).values())

    def add(self, other: "SeenKeys") -> None:
        self.labels |= other.labels


class KeyIndex(LevelIndex):
    """Numbers the values of the key column at `position`."""

    def __init__(self, position: int, labels: list[str], *, coded: bool) -> None:
        super().__init__(labels, coded=coded)
        self.position = position
        self._latest: tuple[list[str], Indices] | None = None

    def extended(self, seen: SeenKeys) -> "KeyIndex":
        """With the values that it lacks at the end, so that the others keep their codes."""
        new = sorted(self.added(seen.labels, keep_zeros=True))
        return KeyIndex(self.position, self.labels + new, coded=self._coded)

    def __call__(self, chunk: Chunk) -> Indices:
        """Each row's code. A value that it lacks gets the code after the last."""
        labels, latest = chunk.levels[self.position], self._latest
        if latest is None or latest[0] is not labels:  # A chunk's slices share its labels.
            latest = self._latest = labels, np.array(self.codes(labels), np.intp)
        codes: Indices = latest[1].take(chunk.values[:, self.position].astype(np.intp))
        return codes
