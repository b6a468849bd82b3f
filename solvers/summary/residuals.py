"""One pass over the rows for a line's gradient and squared error, in plain float64."""

import operator
from functools import partial

import numpy as np

from solvers.linalg.arrays import Floats, dot
from solvers.linalg.compensated import Pair
from solvers.rows.centring import far_from_zero, harmless_offset, shifted_slices
from solvers.rows.source import SLICE_CELLS, Block, Rows


class ResidualPass:
    """Products with [X y] measured from `origin`, which is never formed whole."""

    def __init__(self, rows: Rows, origin: Pair, variance: Floats) -> None:
        self._rows = rows
        self._shift = origin.high.copy()
        if rows.sparse:
            self._shift[:-1] = far_from_zero(origin.high[:-1], variance[:-1])
        elif harmless_offset(origin.high[:-1], variance[:-1]):
            self._shift[:-1] = 0.0
        # What the shift leaves of the origin is taken off the products instead.
        self._rest = origin.minus(Pair.of(self._shift))

    def __call__(
        self, coefficients: Floats, *, target: float = 1.0, level: float = 0.0
    ) -> tuple[Floats, float, float]:
        """For r = target * y - level - X @ coefficients: XᵀWr, rᵀWr and the sum of Wr."""
        level += target * self._rest[-1] - self._rest[:-1] @ coefficients
        task = partial(_products, self._shift, coefficients, target, level)
        totals: Floats = self._rows.reduce_products(task, operator.add)
        return totals[:-2] - self._rest[:-1] * totals[-1], float(totals[-2]), float(totals[-1])


def _products(
    shift: Floats, coefficients: Floats, target: float, level: float, block: Block
) -> Floats:
    shift, coefficients = (np.asarray(a, like=block.y) for a in (shift, coefficients))
    residuals = (block.y - shift[-1]) * target - level
    gradient = np.zeros_like(coefficients)
    rows = max(16, 2 * SLICE_CELLS // max(len(coefficients), 1))
    for span, X in shifted_slices(block.X, shift[:-1], rows):
        residuals[span] -= dot(X, coefficients)
        weighted = (
            residuals[span] if block.weights is None else residuals[span] * block.weights[span]
        )
        gradient += dot(weighted, X)
    weighted = residuals if block.weights is None else residuals * block.weights
    return np.concatenate([gradient, np.stack([np.dot(weighted, residuals), weighted.sum()])])
