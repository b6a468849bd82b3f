"""The exact median of the residuals' sizes, in a pass that keeps only those near a sample's."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.linalg.threads import reserve
from solvers.losses.line import Line
from solvers.losses.sample import Sample
from solvers.rows.source import Block, Rows

# Sums of weights that differ by less than this share are equal but for rounding.
_TIE = 1e-13


@dataclass
class _Window:
    # The weight of the rows below it, and of all the rows.
    weights: Floats
    # The sizes within it, above their weights.
    within: list[Floats]

    def merge(self, other: "_Window") -> "_Window":
        self.within.extend(other.within)
        return _Window(self.weights + other.weights, self.within)


def median_residual(rows: Rows, line: Line, sample: Sample) -> float:
    """A row counts as often as its weight says."""
    guide = np.abs(sample.block.y - line.at(sample.block))
    # Four standard errors of a sample's median, as a share of the rows.
    reach = 2 / len(guide) ** 0.5
    while True:
        low, high = -np.inf, np.inf
        if reach < 0.5 and sample.stride > 1:
            shares, weights = [0.5 - reach, 0.5 + reach], sample.block.weights
            even = weights is None or weights.min() == weights.max()
            low, high = np.quantile(
                guide, shares, weights=None if even else weights, method="inverted_cdf"
            )
        reserve.get()(int(64 * rows.count * min(2 * reach, 1)), "its median residual")
        window = rows.reduce(partial(_window, line, low, high), _Window.merge)
        if (median := _median_in(window)) is not None:
            return median
        if low == -np.inf:
            return np.nan
        reach *= 4


def _window(line: Line, low: float, high: float, block: Block) -> _Window:
    sizes = np.abs(block.y - line.at(block))
    below = sizes < low
    inside = np.flatnonzero(~below & (sizes <= high))
    if block.weights is None:
        lighter, weights = np.count_nonzero(below), np.ones(len(inside))
    else:
        lighter, weights = block.weights.dot(below), block.weights[inside]
    return _Window(np.array([lighter, block.weight]), [np.stack([sizes[inside], weights])])


def _median_in(window: _Window) -> float | None:
    """When half the weight ends exactly at a row, the median lies between it and the next."""
    sizes, weights = np.hstack(window.within)
    order, (below, whole) = sizes.argsort(), window.weights
    running = below + weights[order].cumsum()
    ends = running.searchsorted(whole * np.array([0.5 - _TIE, 0.5 + _TIE]))
    if below >= whole * (0.5 - _TIE) or ends[1] == len(running):
        return None
    return float(sizes[order[ends]].mean())
