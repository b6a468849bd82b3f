"""The first pass: each level's weight and sums, and the weight that each pair of levels shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations

import numpy as np

from solvers.linalg.arrays import Floats, Matrix, densify
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import reserve, thread_count
from solvers.rows.centring import guess_shift
from solvers.rows.keyed import KeyColumn, KeySums
from solvers.rows.source import (
    BLOCK_CELLS,
    Block,
    MappedRows,
    Merge,
    Result,
    Rows,
    Task,
    block_rows,
)
from solvers.summary.moments import Centre, Moments
from solvers.summary.summarize import check_range

# For each pair of factors: a row's codes and weight, as gathered, joined and then sorted.
_LINK_BYTES = 64


class DenseRows(MappedRows):
    """Taking effects off a sparse column fills it, so sparse blocks are cut to dense size."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self.sparse = False

    def reduce(self, task: Task[Result], merge: Merge[Result]) -> Result:
        if not self._rows.sparse:
            return self._rows.reduce(task, merge)
        step = block_rows(self.terms, self.terms)

        def run(block: Block) -> Result:
            pieces = block.slices(step)
            dense = (Block(densify(b.X), b.y, b.weights, b.start, b.keys) for b in pieces)
            return reduce(merge, map(task, dense))

        return self._rows.reduce(run, merge)


@dataclass
class Totals:
    # With the diagonal of the scatter of [X y].
    moments: Moments
    # For each factor: its levels' weights, and their weighted sums of [X y] less the mean.
    weights: list[Floats]
    sums: list[Floats]
    # By the places of two factors, the earlier first: a sparse table, in which entries may repeat.
    links: dict[tuple[int, int], Matrix]

    @property
    def weight_ratio(self) -> float:
        """Of the heaviest row to the lightest, if there are several factors."""
        weights = self.links[0, 1].data
        return float(weights.max()) / float(weights.min())

    @staticmethod
    def of(rows: Rows, factors: Sequence[KeyColumn]) -> "Totals":
        from scipy import sparse

        pairs = list(combinations(range(len(factors)), 2))
        cells = sum(factor.size for factor in factors) * (rows.terms + 2)
        in_blocks = (thread_count() + 2) * min(cells, 2 * BLOCK_CELLS * len(factors))
        links_bytes = _LINK_BYTES * len(pairs) * rows.count
        reserve.get()(8 * (7 * cells + in_blocks) + links_bytes, "absorb")
        found = rows.reduce(partial(_Sums.of, factors), _Sums.merge)
        centre = found.moments.centre
        check_range(rows, centre, found.moments.squares)
        tables = [each.table() for each in found.levels]
        offset = centre.mean.minus(Pair.of(found.shift))
        columns = [np.concatenate(column) for column in zip(*found.links, strict=True)]
        links = {
            (i, j): sparse.coo_array(
                (columns[-1], (columns[i], columns[j])), (factors[i].size, factors[j].size)
            )
            for i, j in pairs
        }
        sums = [table[:, 1:] - table[:, :1] * offset for table in tables]
        return Totals(found.moments, [table[:, 0].copy() for table in tables], sums, links)


@dataclass
class _Sums:
    moments: Moments
    # The sums are of [1, X - shift, y - shift].
    shift: Floats
    levels: list[KeySums]
    # For each block, if there are several factors: its rows' codes, and then their weights.
    links: list[list[Matrix]]

    @staticmethod
    @np.errstate(all="ignore")
    def of(factors: Sequence[KeyColumn], block: Block) -> "_Sums":
        shift, weights = guess_shift(block), block.weights
        led = np.empty((len(block), len(shift) + 1))
        led[:, 0], led[:, 1:-1], led[:, -1] = 1.0, block.X, block.y - shift[-1]
        if shift[:-1].any():
            led[:, 1:-1] -= shift[:-1]
        weighted = led if weights is None else led * weights[:, None]
        weights = np.ones(len(block)) if weights is None else weights
        sums, squares = weights @ led[:, 1:], np.einsum("ij,ij->j", weighted, led)[1:]
        offset = sums / block.weight
        moments = Moments(Centre.of(block, Pair.sum(shift, offset)), squares - sums * offset)
        levels = [KeySums.of(block.keys[at], size, weights, led) for at, size in factors]
        codes = [block.keys[at].astype(np.int32) for at, _ in factors if len(factors) > 1]
        return _Sums(moments, shift, levels, [[*codes, weights]] if codes else [])

    @np.errstate(all="ignore")
    def merge(self, other: "_Sums") -> "_Sums":
        moved = other.shift - self.shift
        for each in other.levels:
            for column in np.flatnonzero(moved):
                each.sums[:, 1 + column] += moved[column] * each.sums[:, 0]
        levels = list(map(KeySums.merge, self.levels, other.levels))
        return _Sums(
            self.moments.merge(other.moments), self.shift, levels, self.links + other.links
        )
