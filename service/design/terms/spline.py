"""A natural cubic spline: cubic between its knots, and straight beyond the outer ones."""

import math
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field

from service.design.terms.numeric import Numeric
from service.design.terms.term import Codes, Effect, Graph, Levels
from solvers.linalg.arrays import Floats, Matrix
from solvers.linalg.threads import spans
from solvers.rows.source import SLICE_CELLS

MAX_DF = 100
_TIED = 1e-13


class Spline(Numeric):
    """Its columns are those of R's `ns`, which are all zero at the first knot."""

    kind: Literal["spline"] = "spline"
    knots: list[float] = Field(min_length=2, max_length=MAX_DF + 1)
    # The columns that were asked for. Tied knots leave it fewer.
    df: int

    @property
    def merged(self) -> bool:
        return len(self.knots) <= self.df

    @property
    def suffixes(self) -> list[str]:
        return [f"[{k}]" for k in range(1, len(self.knots))]

    @cached_property
    def pieces(self) -> "_Pieces":
        return _pieces(self.knots)

    def suits(self, levels: Levels) -> bool:
        return super().suits(levels) and distinct_knots(np.array(self.knots)) == self.knots

    def transform(self, raw: Matrix) -> Matrix:
        pieces, result = self.pieces, np.empty((len(self.knots) - 1, len(raw)))
        for span in spans(len(raw), max(256, SLICE_CELLS // len(pieces.starts))):
            along = (raw[span, 0] - pieces.starts) / pieces.lengths
            along = np.minimum(np.maximum(along, pieces.low), pieces.high)
            squares = along[1:-1] * along[1:-1]
            result[:, span] = pieces.rises @ np.concatenate([along, squares, squares * along[1:-1]])
        return result.T

    def effect(self, levels: Levels, coefficients: Floats) -> Effect:
        """By Horner's rule on each row's own piece. Columns are built only to fill gaps."""
        filled, knots, pieces = super().effect(levels, coefficients), self.knots, self.pieces
        first, higher = np.split(coefficients @ pieces.rises, [len(knots) + 1])
        second, third = np.pad(higher.reshape(2, -1), ((0, 0), (1, 1)))
        heights = np.append([0.0, 0.0], (first + second + third)[1:-1].cumsum())
        table = np.column_stack([pieces.starts, pieces.lengths, heights, first, second, third])
        cubics, by_part, edges = table.tolist(), table.T.copy(), np.array(knots)

        def curve(values: Floats, codes: Codes) -> Floats:
            x: Any
            # One row, as most predictions have, is quicker without NumPy.
            if one := len(values) == 1 and math.isfinite(x := values.item(self.first)):
                start, length, a, b, c, d = cubics[bisect(knots, x)]
            elif self.fill:
                return filled(values, codes)
            else:
                x = values[:, self.first]
                start, length, a, b, c, d = by_part.take(edges.searchsorted(x, "right"), axis=1)
            along = (x - start) / length
            height: Floats = a + along * (b + along * (c + along * d))
            return np.array([height]) if one else height

        return curve

    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        pieces = self.pieces
        along = graph("Div", graph("Sub", graph.feature(position), pieces.starts), pieces.lengths)
        along = graph("Min", graph("Max", along, pieces.low), pieces.high)
        inner = graph("Gather", along, np.arange(1, len(self.knots)), axis=0)
        squares = graph("Mul", inner, inner)
        powers = graph("Concat", along, squares, graph("Mul", squares, inner), axis=0)
        # A runtime's Min and Max may drop a NaN.
        spread = graph("Mul", graph.feature(position), 0.0)
        return (graph("Add", graph("MatMul", rise, powers), spread) for rise in pieces.rises)


@np.errstate(all="ignore")
def distinct_knots(knots: Floats) -> list[float]:
    """Without those that only rounding tells from the one before."""
    least = _TIED * np.maximum(np.abs(knots[1:]), np.abs(knots[1:] - knots[0]))
    apart = np.diff(knots) > np.maximum(least, 1e-50 * np.ptp(knots))
    kept: list[float] = knots[np.append(True, apart)].tolist()
    return kept


@dataclass(eq=False)
class _Pieces:
    """The line before the first knot, each cubic, and the line after the last, down a column."""

    starts: Floats
    lengths: Floats
    low: Floats
    high: Floats
    # What each column gains for each power of the share of each piece that x has covered.
    rises: Floats


@np.errstate(all="ignore")
def _pieces(knots: list[float]) -> _Pieces:
    """Adding up the pieces' rises needs no search, and cancels less than truncated powers do."""
    from scipy.interpolate import BSpline

    lengths, count = np.diff(knots), len(knots) - 1
    at = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    padded, shares = np.pad(at, 3, mode="edge"), np.diff(at)[:, None]
    # All the B-splines but the first, mixed so that they do not bend at either end.
    kept = np.eye(count + 3)[:, 1:]
    bends = BSpline(padded, kept, 3)(at[[0, -1]], nu=2)
    basis = BSpline(padded, kept @ np.linalg.qr(bends.T, mode="complete")[0][:, 2:], 3)
    first, second, third = (basis(at[:-1], nu=k) * shares**k / math.factorial(k) for k in (1, 2, 3))
    return _Pieces(
        starts=np.array([knots[0], *knots])[:, None],
        lengths=np.array([lengths[0], *lengths, lengths[-1]])[:, None],
        low=np.array([-np.inf, *[0.0] * (count + 1)])[:, None],
        high=np.array([0.0, *[1.0] * count, np.inf])[:, None],
        rises=np.vstack([first[0], first, basis(1.0, nu=1) * shares[-1], second, third]).T.copy(),
    )
