"""A linear predictor, measured from a point near the rows so that epoch times lose no digits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats, Matrix, dot
from solvers.rows.centring import shifted_slices
from solvers.rows.source import SLICE_CELLS, Block


@dataclass(frozen=True)
class Line:
    """level + (x - shift) @ slopes. A step from one line to another is a line too."""

    shift: Floats
    level: float
    slopes: Floats

    @property
    def theta(self) -> Floats:
        """The intercept followed by the coefficients."""
        return np.append(self.level - self.shift @ self.slopes, self.slopes)

    def plus(self, step: "Line", share: float = 1.0) -> "Line":
        return Line(self.shift, self.level + share * step.level, self.slopes + share * step.slopes)

    def pieces(self, block: Block) -> Iterator[tuple[slice, Matrix]]:
        """The block's X - shift. Only a copy gains by being cut to fit in the cache."""
        rows = max(256, 4 * SLICE_CELLS // len(self.shift)) if self.shift.any() else len(block)
        return shifted_slices(block.X, self.shift, rows)

    def times(self, shifted: Matrix) -> Floats:
        values = dot(shifted, self.slopes)
        values += self.level
        return values

    def at(self, block: Block) -> Floats:
        """Each row's linear predictor, with its offset."""
        eta = np.concatenate([self.times(shifted) for _, shifted in self.pieces(block)])
        return eta if block.offset is None else eta + block.offset
