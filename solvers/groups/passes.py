"""A pass over the rows that gives a result for each group.

A block has only a few rows of each group, too few to be worth a result. So blocks wait until
they are about twice the size of the results so far, which keeps memory in step with those.
"""

from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from solvers.linalg.arrays import Matrix, is_sparse
from solvers.rows.source import Block, Merge, Rows

Result = TypeVar("Result", bound=Sized)

WAITING_CELLS = 1 << 22


@dataclass
class _Progress(Generic[Result]):
    """The result for some rows, and the later blocks that are still waiting."""

    task: Callable[[Block], Result]
    merge: Merge[Result]
    waiting: list[Block] = field(default_factory=list)
    result: Result | None = None

    def add(self, later: "_Progress[Result]") -> "_Progress[Result]":
        if later.result is not None:
            self.settle()
            self._include(later.result)
        self.waiting += later.waiting
        if sum(len(block) for block in self.waiting) >= self._room():
            self.settle()
        return self

    def _room(self) -> int:
        """In rows."""
        columns = self.waiting[0].X.shape[1] + 1 if self.waiting else 1
        groups = 0 if self.result is None else len(self.result)
        return max(WAITING_CELLS // columns, 2 * columns * max(groups, 2))

    def _include(self, later: Result) -> None:
        self.result = later if self.result is None else self.merge(self.result, later)

    def settle(self) -> None:
        if self.waiting:
            room, block = self._room(), _joined(self.waiting)
            self.waiting = []
            # Sparse rows are made dense a group at a time, and one group may have them all.
            for piece in block.slices(2 * room) if is_sparse(block.X) else [block]:
                self._include(self.task(piece))

    def __getstate__(self) -> dict[str, Any]:
        """Between machines, send results rather than rows."""
        self.settle()
        return vars(self)


def reduce_groups(rows: Rows, task: Callable[[Block], Result], merge: Merge[Result]) -> Result:
    """`rows.reduce` on larger blocks. `task` may use the threads; its result's length is groups."""
    progress = rows.reduce(partial(_wait, task, merge), _Progress.add)
    progress.settle()
    assert progress.result is not None
    return progress.result


def _wait(task: Callable[[Block], Result], merge: Merge[Result], block: Block) -> _Progress[Result]:
    return _Progress(task, merge, [block])


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    X: Matrix
    if any(is_sparse(block.X) for block in blocks):
        from scipy import sparse

        X = sparse.vstack([sparse.csr_array(block.X) for block in blocks], format="csr")
    else:
        # Row by row, whatever the blocks' order: gathering a row then costs one miss of the cache.
        X = np.empty((sum(map(len, blocks)), blocks[0].X.shape[1]))
        np.concatenate([block.X for block in blocks], out=X)
    y, keys = (
        np.concatenate(parts) for parts in zip(*((b.y, b.keys[0]) for b in blocks), strict=True)
    )
    weights = [block.weights for block in blocks if block.weights is not None]
    return Block(X, y, np.concatenate(weights) if weights else None, keys=(keys,))
