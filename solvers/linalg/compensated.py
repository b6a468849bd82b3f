"""Double-double arithmetic: a number is the unevaluated sum of two floats.

`longdouble` is plain double on some platforms, and has no BLAS on any.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas

from solvers.linalg.arrays import Floats

_LEAST_PEAK = 2.0**-1000
# Adds up the nine products of slices by size: the largest, the next two, and the inexact rest.
_LEVELS = np.eye(3)[:, [min(i + j, 2) for i in range(3) for j in range(3)]]


@dataclass(slots=True)  # Not frozen, which would triple the cost of making one.
class Pair:
    """`high + low`, elementwise, where `high` is the nearest float."""

    high: Any
    low: Any

    @staticmethod
    def of(value: Any) -> "Pair":
        return Pair(value, value * 0.0)

    @staticmethod
    def sum(a: Any, b: Any) -> "Pair":
        """Knuth's error-free sum."""
        high = a + b
        part = high - a
        return Pair(high, (a - (high - part)) + (b - part))

    @staticmethod
    def quick_sum(a: Any, b: Any) -> "Pair":
        """Dekker's, in half the steps. Error-free if `a` has no bits finer than the last of `b`."""
        high = a + b
        return Pair(high, (a - high) + b)

    def __add__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            total = Pair.sum(self.high, other.high)
            return Pair.sum(total.high, total.low + (self.low + other.low))
        total = Pair.sum(self.high, other)
        return Pair.quick_sum(total.high, total.low + self.low)

    def __mul__(self, factor: Any) -> "Pair":
        """Dekker's error-free product with a plain float."""
        (a1, a2), (b1, b2) = _halves(self.high), _halves(factor)
        high = self.high * factor
        low = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2
        return Pair.quick_sum(high, low + self.low * factor)

    def __getitem__(self, index: Any) -> "Pair":
        return Pair(self.high[index], self.low[index])

    def minus(self, other: "Pair") -> Any:
        """The difference as a plain float."""
        return (self.high - other.high) + (self.low - other.low)


def _halves(value: Any) -> tuple[Any, Any]:
    spread = value * (2.0**27 + 1)
    top = spread - (spread - value)
    return top, value - top


def _cut(values: Floats, bits: int, bound: float) -> Floats:
    """Two fixed-point slices of `bits` bits, and a remainder. `bound` is a power of two."""
    slices = np.empty((3, *values.shape))
    for level in (0, 1):
        # Adding this rounds away all that is finer than the slice.
        rounder, piece = bound * 1.5 * 2.0 ** (52 - bits * (level + 1)), slices[level]
        np.subtract(np.add(values, rounder, piece), rounder, piece)
        values = np.subtract(values, piece, slices[2])
    return slices


class SlicedMatrix:
    """Matrix-vector products to about 90 bits, at BLAS speed (Ozaki's splitting).

    Products of two short fixed-point slices, and their sums, are exact in float64. Each row
    is scaled on its own.
    """

    def __init__(self, matrix: Floats) -> None:
        """Overwrites `matrix`."""
        self._bits = (53 - max(matrix.shape).bit_length()) // 2
        peaks = np.abs(matrix).max(axis=1, initial=_LEAST_PEAK)
        self._scale = np.ldexp(1.0, np.frexp(peaks)[1])
        matrix *= 1 / self._scale[:, None]
        self._slices = _cut(matrix, self._bits, 1.0)

    def times(self, vector: Pair) -> Pair:
        product = self._product(vector.high, vector.low, self._slices.mT)
        return Pair(product.high * self._scale, product.low * self._scale)

    def transposed_times(self, vector: Pair) -> Pair:
        return self._product(vector.high * self._scale, vector.low * self._scale, self._slices)

    def _product(self, high: Floats, low: Floats, slices: Floats) -> Pair:
        exponent = math.frexp(high[blas.idamax(high)])[1]
        parts = _cut(high, self._bits, 2.0 ** min(exponent, 1023))
        parts[2] += low
        levels = _LEVELS.dot((parts @ slices).reshape(9, -1))
        exact = Pair.quick_sum(levels[0], levels[1])
        return Pair.quick_sum(exact.high, exact.low + levels[2])
