"""A pass over rows by group: hold some blocks, sort them, and stack groups of like size.

A block has only a few rows of each group, too few to be worth a result. So blocks wait until
they are several times the size of the results so far, which keeps memory in step with those.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from solvers.groups.stacks import STACK_CELLS
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, densify, is_sparse
from solvers.linalg.threads import blas_threads, ordered_map
from solvers.rows.fading import Fading
from solvers.rows.source import Block, Merge, Rows

Result = TypeVar("Result")

WAITING_CELLS = 1 << 22
# The largest group in a batch has at most this many times the rows of the smallest.
_PADDING = 1.2


@dataclass(frozen=True)
class Batch:
    """Groups side by side. A short one is padded with copies of its first row."""

    codes: Indices
    sizes: Indices
    # (group, row, term) and (group, row).
    X: Floats
    y: Floats
    given_weights: Floats | None

    @property
    def real(self) -> Mask:
        return np.arange(self.y.shape[1]) < self.sizes[:, None]

    def shares(self, fading: Fading | None) -> Floats:
        """What fading leaves of each row. Zero for padding."""
        if fading is None:
            return self.real.astype(float)
        later = self.sizes[:, None] - 1 - np.arange(self.y.shape[1])
        return np.where(later >= 0, np.exp2(-np.abs(later) / fading.half_life), 0.0)

    def weights(self, fading: Fading | None) -> Floats:
        shares = self.shares(fading)
        return shares if self.given_weights is None else shares * self.given_weights


def map_batches(task: Callable[[Batch], Floats], block: Block) -> tuple[Indices, Floats]:
    """The block's groups in ascending order, and the row of numbers that `task` gives each."""
    order, codes, starts = _sorted(block.keys[0])
    sizes = np.diff(starts, append=len(block))

    def run(members: Indices) -> tuple[Indices, Floats]:
        steps = np.arange(sizes[members[-1]])
        index = order.take(starts[members, None] + steps * (steps < sizes[members, None]))
        rows = replace(block, keys=(), offset=None).take(index.ravel())
        X = densify(rows.X).reshape(*index.shape, -1)
        weights = None if rows.weights is None else rows.weights.reshape(index.shape)
        batch = Batch(codes[members], sizes[members], X, rows.y.reshape(index.shape), weights)
        return members, task(batch)

    table = np.empty((0, 0))
    with blas_threads(1):
        for members, part in ordered_map(run, _like_sized(sizes, block.X.shape[1] + 1)):
            table = table if table.size else np.empty((len(codes), part.shape[1]))
            table[members] = part
    return codes, table


def _sorted(keys: Indices) -> tuple[Indices, Indices, Indices]:
    """The rows by key and then by position, the distinct keys, and where each starts."""
    bits = len(keys).bit_length()
    # Sorting plain integers is vectorised, and several times as fast as `argsort`.
    order = np.left_shift(keys, bits, dtype=np.intp)
    order |= np.arange(len(keys))
    order.sort()
    ordered = order >> bits
    order &= (1 << bits) - 1
    starts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    return order, ordered[starts], starts


def _like_sized(sizes: Indices, columns: int) -> Iterator[Indices]:
    order = sizes.astype(np.min_scalar_type(sizes.max())).argsort(kind="stable")
    ascending, first = sizes[order], 0
    while first < len(order):
        rows = int(_PADDING * ascending[first])
        room = max(1, 2 * STACK_CELLS // (columns * max(rows, columns)))
        end = min(first + room, int(ascending.searchsorted(rows, side="right")))
        yield order[first:end]
        first = end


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
        groups = 0 if self.result is None else len(self.result)  # type: ignore[arg-type]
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
        X = np.concatenate([block.X for block in blocks])
    y, keys = (
        np.concatenate(parts) for parts in zip(*((b.y, b.keys[0]) for b in blocks), strict=True)
    )
    weights = [block.weights for block in blocks if block.weights is not None]
    return Block(X, y, np.concatenate(weights) if weights else None, keys=(keys,))
