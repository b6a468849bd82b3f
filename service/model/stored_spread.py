"""The means and standard deviations of columns that may have gaps, in a form that merges."""

import numpy as np

from service.design.columns.schema import Stored
from service.model.packed import Packed
from solvers.linalg.arrays import Floats, Matrix, is_sparse
from solvers.rows.source import Block
from solvers.summary.moments import block_moments


class Spread(Stored):
    # For each column: the weight of the rows that have a value, and their mean and scatter.
    weights: Packed
    means: Packed
    squares: Packed

    @staticmethod
    @np.errstate(all="ignore")
    def of(values: Matrix, weights: Floats | None) -> "Spread":
        moments = block_moments(Block(values, np.zeros(values.shape[0]), weights), diagonal=True)
        means, squares = moments.centre.mean.high[:-1].copy(), moments.squares[:-1]
        totals = np.full(len(means), moments.centre.weight)
        for j in () if is_sparse(values) else np.flatnonzero(np.isnan(means)):
            present = ~np.isnan(values[:, j])
            column = values[present, j]
            shares = np.ones(len(column)) if weights is None else weights[present]
            totals[j] = shares.sum()
            means[j] = shares @ column / (totals[j] or 1.0)
            squares[j] = shares @ (column - means[j]) ** 2
        return _finite(totals, means, squares)

    @property
    @np.errstate(all="ignore")
    def deviations(self) -> Floats:
        return np.sqrt(np.maximum(self.squares, 0) / np.where(self.weights > 0, self.weights, 1))

    def faded(self, share: float) -> "Spread":
        return _finite(self.weights * share, self.means, self.squares * share)

    @np.errstate(all="ignore")
    def merge(self, other: "Spread") -> "Spread":
        weights, gap = self.weights + other.weights, other.means - self.means
        share = other.weights / np.where(weights > 0, weights, 1)
        squares = self.squares + other.squares + gap * share * gap * self.weights
        return _finite(weights, self.means + gap * share, squares)


def _finite(weights: Floats, means: Floats, squares: Floats) -> Spread:
    """What has overflowed is stored as the largest float."""
    weights, means, squares = np.nan_to_num([weights, means, squares])
    return Spread(weights=weights, means=means, squares=squares)
