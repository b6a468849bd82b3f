"""Training rows as blocks that can be read again, and reduced in parallel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np

from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, is_sparse, row_view, take_rows
from solvers.linalg.threads import ordered_map, spans

Result = TypeVar("Result")

BLOCK_CELLS = 1 << 20
# Wider data gets no Gram matrix, and is reduced to vectors.
MAX_SUMMARY_TERMS = 8000
# A slice and its shifted copy fit in a core's L2 cache.
SLICE_CELLS = 1 << 15


@dataclass(frozen=True, slots=True)
class Block:
    """Consecutive rows. `start` is the position of the first among all the rows."""

    X: Matrix
    y: Floats
    weights: Floats | None = None
    start: int = 0
    # A code from 0 up for each row, in each key column: groups, clusters or absorbed levels.
    keys: tuple[Indices, ...] = ()
    # Added to each row's linear predictor, as the logarithm of an exposure is.
    offset: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: Any, start: int = 0) -> "Block":
        weights = None if self.weights is None else self.weights[index]
        keys = tuple(key[index] for key in self.keys)
        offset = None if self.offset is None else self.offset[index]
        return Block(take_rows(self.X, index), self.y[index], weights, start, keys, offset)

    def slices(self, rows: int) -> Iterator["Block"]:
        if len(self) <= rows:
            yield self
            return
        for span in spans(len(self), rows):
            yield self.take(span, self.start + span.start)

    def split(self, keys: Indices) -> Iterator[tuple[int, "Block"]]:
        """Each key with its rows, which keep their order but not their `start`."""
        if (keys[1:] >= keys[:-1]).all():  # Runs need no copy.
            ends = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1), len(keys)]
            yield from ((int(keys[a]), self.take(slice(a, b))) for a, b in pairwise(ends))
            return
        offsets = keys - keys.min()
        # NumPy sorts integers of up to 16 bits in linear time.
        offsets = offsets.astype(np.min_scalar_type(offsets.max()))
        order = offsets.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(offsets[order])) + 1):
            yield int(keys[members[0]]), self.take(members)

    def scaled(self, factors: Floats) -> "Block":
        """The same rows with their weights multiplied by `factors`."""
        weights = factors if self.weights is None else self.weights * factors
        return replace(self, weights=weights)

    @property
    def weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())


Task: TypeAlias = Callable[[Block], Result]
Merge: TypeAlias = Callable[[Result, Result], Result]


def block_rows(terms: int, cells_per_row: float, cells: int = BLOCK_CELLS) -> int:
    """Rows in a block: enough that its terms-by-terms result is cheap beside making it."""
    rows = int(cells / (cells_per_row + 1))
    if terms > MAX_SUMMARY_TERMS:
        return max(1, rows, 8 * terms // int(cells_per_row + 1))
    return max(1, rows, min(4 * terms, int(16 * BLOCK_CELLS / (cells_per_row + 1))))


@dataclass(eq=False)
class Shape:
    """All that a plan needs to know about some rows."""

    count: int
    terms: int
    # The most blocks that a pass can have.
    blocks: int = 1
    sparse: bool = False
    # Whether a pass costs so much that one summary beats several cheaper passes.
    costly_to_read: bool = False
    device: str = "cpu"


class Rows(Shape, ABC):
    """At least one row, all with positive weight. Memory, a spool file or a cluster holds them."""

    @abstractmethod
    def reduce(self, task: Task[Result], merge: Merge[Result]) -> Result:
        """Run `task` on every block and merge the results, in row order."""

    def reduce_products(self, task: Task[Result], merge: Merge[Result]) -> Result:
        """`reduce`, for tasks that only multiply and so could run on a GPU."""
        return self.reduce(task, merge)

    def coded(self) -> "Rows":
        """The same rows, for tasks that need no keys and can take a `CodedMatrix` too."""
        return self

    def reduce_by(
        self, key: Callable[[Block], Indices], task: Task[Result], merge: Merge[Result]
    ) -> dict[int, Result]:
        """`reduce`, apart for each key, in ascending order. `key` gives each row an integer."""

        def run(block: Block) -> dict[int, Result]:
            return {label: task(rows) for label, rows in block.split(key(block))}

        def merge_each(left: dict[int, Result], right: dict[int, Result]) -> dict[int, Result]:
            for label, result in right.items():
                left[label] = merge(left[label], result) if label in left else result
            return left

        return dict(sorted(self.reduce(run, merge_each).items()))

    def reweighted(self, factors: Callable[[Block], Floats]) -> "Rows":
        return MappedRows(self, lambda block: block.scaled(factors(block)))


class MappedRows(Rows):
    """Other rows, with each block changed as it is read."""

    def __init__(self, rows: Rows, change: Callable[[Block], Block] = lambda block: block) -> None:
        super().__init__(*(getattr(rows, field.name) for field in fields(Shape)))
        self._rows, self._change = rows, change

    def reduce(self, task: Task[Result], merge: Merge[Result]) -> Result:
        change = self._change  # The task may travel to another machine; `self` must not.
        return self._rows.reduce(lambda block: task(change(block)), merge)


class AgedRows(MappedRows):
    """Other rows, whose weights are multiplied by factors that depend on their positions alone."""

    def __init__(self, rows: Rows, factors: Callable[[int, int], Floats]) -> None:
        """`factors` gives those of the rows from one position up to another."""
        super().__init__(rows, lambda b: b.scaled(factors(b.start, b.start + len(b))))
        self._factors = factors

    def coded(self) -> Rows:
        return AgedRows(self._rows.coded(), self._factors)


class ChosenRows(Rows):
    """The `count` rows that `choose` marks by their positions. They lose their `start`."""

    def __init__(self, rows: Rows, choose: Callable[[Block], Mask], count: int) -> None:
        super().__init__(*(getattr(rows, field.name) for field in fields(Shape)))
        self._rows, self._choose, self.count = rows, choose, count

    def coded(self) -> Rows:
        return ChosenRows(self._rows.coded(), self._choose, self.count)

    def reduce(self, task: Task[Result], merge: Merge[Result]) -> Result:
        choose = self._choose  # The task may travel to another machine; `self` must not.

        def run(block: Block) -> list[Result]:
            chosen = np.flatnonzero(choose(block))
            return [task(block.take(chosen))] if len(chosen) else []

        def merge_any(left: list[Result], right: list[Result]) -> list[Result]:
            return [merge(left[0], right[0])] if left and right else left or right

        return self._rows.reduce(run, merge_any)[0]


class ArrayRows(Rows):
    """Rows in memory. Dense ones are never copied whole."""

    def __init__(
        self,
        X: Matrix,
        y: Floats,
        weights: Floats | None = None,
        cells: int = BLOCK_CELLS,
        *,
        keys: tuple[Indices, ...] = (),
        offset: Floats | None = None,
    ) -> None:
        self._all = Block(X, y, weights, 0, keys, offset)
        self.count = len(y) if weights is None else int(np.count_nonzero(weights))
        self.terms, self.sparse = X.shape[1], is_sparse(X)
        if self.sparse:  # A block is only a view, and its result has a number for every term.
            cells = max(cells, 32 * self.terms)
        self._step = block_rows(self.terms, X.nnz / len(y) if self.sparse else self.terms, cells)
        self.blocks = -(-len(y) // self._step)

    @cached_property
    def _blocks(self) -> list[Block]:
        X, y, weights = self._all.X, self._all.y, self._all.weights
        # An even number of equal blocks keeps the last thread from working alone.
        step = -(-len(y) // max(1, self.blocks - self.blocks % 2))
        blocks, start = [], 0
        for first in range(0, len(y), step):
            span = slice(first, first + step)
            kept = None if weights is None else weights[span]
            rows = len(y[span]) if kept is None else int(np.count_nonzero(kept))
            if rows:
                keys = tuple(key[span] for key in self._all.keys)
                offset = None if self._all.offset is None else self._all.offset[span]
                blocks.append(Block(row_view(X, span), y[span], kept, start, keys, offset))
            start += rows
        return blocks

    def reduce(self, task: Task[Result], merge: Merge[Result]) -> Result:
        def run(block: Block) -> Result:
            if block.weights is not None and not block.weights.all():
                block = block.take(block.weights > 0, block.start)
            if block.X.dtype != np.float64:
                block = replace(block, X=block.X.astype(np.float64))
            return task(block)

        return reduce(merge, ordered_map(run, self._blocks))
