"""A block's rows sorted by group, and stacked in batches of groups of like size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from solvers.groups.stacks import STACK_CELLS
from solvers.linalg.arrays import Floats, Indices, Mask, densify
from solvers.linalg.threads import blas_threads, ordered_map, spans
from solvers.rows.fading import Fading
from solvers.rows.source import Block

# The largest group in a batch has at most this many times the rows of the smallest.
_PADDING = 1.2
_TASK_BATCHES = 8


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


class SortedBlock:
    """`codes` has the block's groups, ascending. `members` are positions in it, smallest first."""

    def __init__(self, block: Block) -> None:
        self._block, bits = replace(block, keys=(), offset=None), len(block).bit_length()
        # Sorting plain integers is vectorised, and several times as fast as `argsort`.
        self._order = np.left_shift(block.keys[0], bits, dtype=np.intp)
        for span in spans(len(block), STACK_CELLS):
            self._order[span] |= np.arange(span.start, span.stop)
        self._order.sort()
        self._starts = np.concatenate([[0], *_changes(self._order, bits)])
        self._row_bits, self.codes = (1 << bits) - 1, self._order[self._starts] >> bits
        self.sizes, self.columns = np.diff(self._starts, append=len(block)), block.X.shape[1] + 1

    def map(self, task: Callable[[Indices], Floats]) -> Floats:
        """The row of numbers that `task` gives for each group. It gets many members at a time."""
        order = self.sizes.astype(np.min_scalar_type(self.sizes.max())).argsort(kind="stable")
        work = np.cumsum(np.maximum(self.sizes[order], _TASK_BATCHES * self.columns)) * self.columns
        parts = np.split(order, np.flatnonzero(np.diff(work // (_TASK_BATCHES * STACK_CELLS))) + 1)
        table = np.empty((0, 0))
        with blas_threads(1):
            for members, part in zip(parts, ordered_map(task, parts), strict=True):
                table = table if table.size else np.empty((len(order), part.shape[1]))
                table[members] = part
        return table

    def batches(self, members: Indices) -> Iterator[Batch]:
        ascending, first = self.sizes[members], 0
        while first < len(members):
            rows = int(_PADDING * ascending[first])
            room = max(1, STACK_CELLS // (self.columns * rows))
            end = min(first + room, int(ascending.searchsorted(rows, side="right")))
            yield self._batch(members[first:end])
            first = end

    def _batch(self, members: Indices) -> Batch:
        starts, sizes = self._starts[members, None], self.sizes[members]
        index = starts + np.arange(sizes[-1])
        # Only the last few columns can have padding.
        ends = index[:, sizes[0] :]
        np.copyto(ends, starts, where=ends >= starts + sizes[:, None])
        index = self._order.take(index)
        index &= self._row_bits
        rows = self._block.take(index.ravel())
        X = densify(rows.X).reshape(*index.shape, -1)
        weights = None if rows.weights is None else rows.weights.reshape(index.shape)
        return Batch(self.codes[members], sizes, X, rows.y.reshape(index.shape), weights)


def _changes(order: Indices, bits: int) -> Iterator[Indices]:
    """The positions at which what lies above the low `bits` differs from the one before."""
    for span in spans(len(order) - 1, STACK_CELLS):
        keys = order[span.start : span.stop + 1] >> bits
        yield np.flatnonzero(keys[1:] != keys[:-1]) + (span.start + 1)
