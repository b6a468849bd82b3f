"""Every so many rows, held in memory: a cheap first guess at what all of them will say."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solvers.linalg.arrays import Floats, is_sparse
from solvers.losses.line import Line
from solvers.rows.centring import far_from_zero
from solvers.rows.source import ArrayRows, Block, Rows
from solvers.summary.moments import block_moments

SAMPLE_CELLS = 1 << 21
# Primes, so that they do not keep time with hours or weekdays.
_SHORT_STRIDE, _STRIDE = 13, 31
_ROWS_FOR_A_TERM = 50
_FEW_ROWS, _MANY_ROWS = 20_000, 100_000


def stride_for(rows: Rows) -> int:
    least = -(-rows.count * rows.terms // SAMPLE_CELLS)
    stride = _SHORT_STRIDE if rows.count <= _MANY_ROWS else _STRIDE
    return max(least, 1 if rows.count <= _FEW_ROWS else stride)


def sampled(stride: int, block: Block) -> list[Block]:
    chosen = np.arange(-block.start % stride, len(block), stride)
    return [replace(block, keys=()).take(chosen)] if len(chosen) else []


@dataclass(frozen=True)
class Sample:
    """Its weights are scaled up, so that it stands for all the rows."""

    block: Block
    stride: int

    @staticmethod
    def of(pieces: list[Block], stride: int) -> "Sample":
        def joined(name: str) -> Any:
            parts = [getattr(piece, name) for piece in pieces]
            if is_sparse(parts[0]):
                from scipy import sparse

                return sparse.vstack(parts, format="csr")
            return None if parts[0] is None else np.concatenate(parts)

        block = Block(joined("X"), joined("y"), joined("weights"), offset=joined("offset"))
        return Sample(block.scaled(np.full(len(block), float(stride))), stride)

    @property
    def rows(self) -> Rows:
        block = self.block
        return ArrayRows(block.X, block.y, block.weights, SAMPLE_CELLS // 8, offset=block.offset)

    @property
    def is_worth_fitting(self) -> bool:
        return self.stride > 3 and len(self.block) >= _ROWS_FOR_A_TERM * self.block.X.shape[1]

    @np.errstate(all="ignore")
    def flat_line(self, level: float, fit_intercept: bool) -> Line:
        zeros: Floats = np.zeros(self.block.X.shape[1])
        if not fit_intercept:
            return Line(zeros, 0.0, zeros)
        moments = block_moments(replace(self.block, weights=None), diagonal=True)
        shift = far_from_zero(moments.centre.mean.high, moments.squares / len(self.block))[:-1]
        return Line(np.nan_to_num(shift, posinf=0.0, neginf=0.0), level, zeros)
