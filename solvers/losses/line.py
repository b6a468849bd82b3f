"""A linear predictor, measured from a point near the rows so that epoch times lose no digits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats, Matrix, crossed, dot, is_sparse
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

    def pieces(self, block: Block, rows: int = 0) -> Iterator[tuple[slice, Matrix]]:
        """The block's X - shift, cut so that a second look at a piece finds it in the cache."""
        if not rows:
            by_row = not is_sparse(block.X) and block.X.flags.c_contiguous
            rows = self.piece_rows if by_row or self.shift.any() else len(block)
        return shifted_slices(block.X, self.shift, rows)

    @property
    def piece_rows(self) -> int:
        return max(256, 8 * SLICE_CELLS // max(len(self.shift), 1))

    def along(self, block: Block, rows: int = 0) -> Iterator[tuple[slice, Matrix, Floats]]:
        """The pieces, with each row's linear predictor and offset added up."""
        for span, X in self.pieces(block, rows):
            yield span, X, self.of_piece(block, span, X)

    def of_piece(self, block: Block, span: slice, shifted: Matrix) -> Floats:
        eta = self.times(shifted)
        return eta if block.offset is None else eta + block.offset[span]

    def times(self, shifted: Matrix) -> Floats:
        # BLAS is slow to fetch rows of 17 to 32 terms from memory, and `@` is slow for one term.
        dense = isinstance(shifted, np.ndarray)
        slow = dense and (128 < shifted.strides[0] <= 256 or len(self.slopes) == 1)
        # `dot` would copy a slice of Fortran-ordered rows.
        values: Floats = np.einsum("ij,j", shifted, self.slopes) if slow else shifted @ self.slopes
        values += self.level
        return values

    def at(self, block: Block) -> Floats:
        """Each row's linear predictor, with its offset."""
        parts = [eta for _, _, eta in self.along(block)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def column_sums(factors: Floats, X: Matrix) -> Floats:
    """factors @ X, with no copy of X, and without holding the GIL."""
    return dot(factors, X) if is_sparse(X) or X.flags.forc else crossed(factors[:, None], X)[0]
