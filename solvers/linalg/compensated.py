"""Double-double arithmetic: a number is the unevaluated sum of two floats.

`longdouble` is plain double on some platforms, and has no BLAS on any.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.linalg.arrays import Floats


@dataclass(frozen=True, slots=True)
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

    def __add__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            total = Pair.sum(self.high, other.high)
            return Pair.sum(total.high, total.low + (self.low + other.low))
        total = Pair.sum(self.high, other)
        return Pair.sum(total.high, total.low + self.low)

    def __neg__(self) -> "Pair":
        return Pair(-self.high, -self.low)

    def __sub__(self, other: Any) -> "Pair":
        return self.__add__(-other)

    def __mul__(self, factor: Any) -> "Pair":
        """Dekker's error-free product with a plain float."""
        (a1, a2), (b1, b2) = _halves(self.high), _halves(factor)
        high = self.high * factor
        low = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2
        return Pair.sum(high, low + self.low * factor)

    def __getitem__(self, index: Any) -> "Pair":
        return Pair(self.high[index], self.low[index])

    def minus(self, other: "Pair") -> Any:
        """The difference as a plain float."""
        return (self.high - other.high) + (self.low - other.low)


def _halves(value: Any) -> tuple[Any, Any]:
    spread = value * (2.0**27 + 1)
    top = spread - (spread - value)
    return top, value - top


def _power_of_two_above(magnitude: Any) -> Any:
    return np.ldexp(1.0, np.maximum(np.frexp(magnitude)[1], -1000))


def _cut(values: Floats, bits: int) -> Floats:
    """Split values below 1 into two fixed-point slices of `bits` bits and a remainder."""
    slices = np.empty((3, *values.shape))
    for level in (0, 1):
        magnet = 1.5 * 2.0 ** (52 - bits * (level + 1))
        np.add(values, magnet, out=slices[level])
        slices[level] -= magnet
        values = np.subtract(values, slices[level], out=slices[2])
    return slices


class SlicedMatrix:
    """Matrix-vector products to about 90 bits, at BLAS speed (Ozaki's splitting).

    Products of two short fixed-point slices, and their sums, are exact in float64. Each row
    is scaled on its own.
    """

    def __init__(self, matrix: Floats) -> None:
        self._bits = (53 - math.ceil(math.log2(max(*matrix.shape, 2)))) // 2
        self._scale = _power_of_two_above(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)))
        self._slices = _cut(matrix * (1 / self._scale[:, None]), self._bits)

    def times(self, vector: Pair) -> Pair:
        return self._product(self._slices.transpose(0, 2, 1), vector, self._scale)

    def transposed_times(self, vector: Pair) -> Pair:
        scaled = Pair(vector.high * self._scale, vector.low * self._scale)
        return self._product(self._slices, scaled, 1.0)

    def _product(self, slices: Floats, vector: Pair, scale: Any) -> Pair:
        size = _power_of_two_above(np.abs(vector.high).max())
        parts = _cut(vector.high / size, self._bits)
        parts[2] += vector.low / size
        first, second = parts.dot(slices[0]), parts.dot(slices[1])
        small = first[2] + second[1] + second[2] + (vector.high / size).dot(slices[2])
        total = Pair.sum(first[0], first[1]) + Pair.sum(second[0], small)
        return Pair(total.high * (size * scale), total.low * (size * scale))
