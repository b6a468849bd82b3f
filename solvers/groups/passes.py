"""A pass over the rows that gives a result for each group.

A block has only a few rows of each group, too few to be worth a result. So blocks wait until
they are about twice the size of the results so far, which keeps memory in step with those.
"""

from collections import deque
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from solvers.linalg.arrays import Floats, is_sparse
from solvers.linalg.threads import ordered_map, spans, thread_count
from solvers.rows.source import Block, Merge, Rows

Result = TypeVar("Result", bound=Sized)

WAITING_CELLS = 10 << 20
# Besides its terms, a waiting row has a target, a weight, a key and a place in the order.
OTHER_CELLS = 4
_CACHED_CELLS = 1 << 15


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
        if sum(map(_dense_rows, self.waiting)) >= self._room():
            self.settle()
        return self

    def _room(self) -> int:
        """In dense rows."""
        terms = self.waiting[0].X.shape[1] if self.waiting else 0
        groups = 0 if self.result is None else len(self.result)
        return max(WAITING_CELLS // (terms + OTHER_CELLS), 2 * (terms + 1) * max(groups, 2))

    def _include(self, later: Result) -> None:
        self.result = later if self.result is None else self.merge(self.result, later)

    def settle(self) -> None:
        if self.waiting:
            room, block = self._room(), _joined(self.waiting)
            self.waiting = []
            # Each thread makes sparse rows dense a group at a time, and one may have them all.
            most = np.bincount(block.keys[0]).max(initial=0) if is_sparse(block.X) else 0
            for piece in block.slices(2 * room) if most * thread_count() > 2 * room else [block]:
                self._include(self.task(piece))

    def __getstate__(self) -> dict[str, Any]:
        """Between machines, send results rather than rows."""
        self.settle()
        return vars(self)


def _dense_rows(block: Block) -> float:
    """How many would take as much memory. A sparse entry is a number and its column."""
    if not is_sparse(block.X):
        return len(block)
    return float(2 * block.X.nnz + OTHER_CELLS * len(block)) / int(block.X.shape[1] + OTHER_CELLS)


def reduce_groups(rows: Rows, task: Callable[[Block], Result], merge: Merge[Result]) -> Result:
    """`rows.reduce` on larger blocks. `task` may use the threads; its result's length is groups."""
    progress = rows.reduce(partial(_wait, task, merge), _Progress.add)
    progress.settle()
    assert progress.result is not None
    return progress.result


def _wait(task: Callable[[Block], Result], merge: Merge[Result], block: Block) -> _Progress[Result]:
    return _Progress(task, merge, [block])


@dataclass(frozen=True, kw_only=True)
class _PackedBlock(Block):
    """X and y are views of `cells`, so that gathering a row costs one miss of the cache."""

    cells: Floats

    def take(self, index: Any, start: int = 0) -> Block:
        rows, terms = self.cells.take(index, axis=0), self.X.shape[1]
        weights = None if self.weights is None else self.weights[index]
        keys = tuple(key[index] for key in self.keys)
        return Block(rows[:, :terms], rows[:, terms], weights, start, keys)


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    keys = (np.concatenate([block.keys[0] for block in blocks]),)
    given = [block.weights for block in blocks if block.weights is not None]
    weights = np.concatenate(given) if given else None
    if any(is_sparse(block.X) for block in blocks):
        from scipy import sparse

        X = sparse.vstack([sparse.csr_array(block.X) for block in blocks], format="csr")
        return Block(X, np.concatenate([block.y for block in blocks]), weights, keys=keys)
    terms = blocks[0].X.shape[1]
    # NumPy has a loop of its own for rows of four numbers, which gathers twice as fast as three.
    cells = np.empty((len(keys[0]), 4 if terms == 2 else terms + 1))
    parts = np.split(cells, np.cumsum([len(block) for block in blocks[:-1]]))
    deque(ordered_map(_pack, zip(blocks, parts, strict=True)), 0)
    return _PackedBlock(cells[:, :terms], cells[:, terms], weights, keys=keys, cells=cells)


def _pack(pair: tuple[Block, Floats]) -> None:
    block, cells = pair
    terms = block.X.shape[1]
    for span in spans(len(block), _CACHED_CELLS // cells.shape[1]):
        cells[span, :terms], cells[span, terms] = block.X[span], block.y[span]
