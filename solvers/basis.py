"""Powers of a column, fitted about a centre and reported about zero.

x, x², x³ of epoch seconds are collinear to the last bit; the powers of x - centre are not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import comb

import numpy as np

from solvers.arrays import Floats
from solvers.compensated import Pair


@dataclass(frozen=True)
class PowerBasis:
    """Each group is (first term, centre), and takes `degree` consecutive terms.

    With an intercept the k-th term is (x - centre)^k. Without one it is x (x - centre)^(k-1),
    which keeps the curve through the origin.
    """

    groups: tuple[tuple[int, float], ...]
    degree: int
    fit_intercept: bool

    def _entries(self) -> Iterator[tuple[int, int, Fraction]]:
        """(caller's parameter, working parameter, factor) off the diagonal; 0 is the intercept."""
        lead = 0 if self.fit_intercept else 1
        for first, centre in self.groups:
            for k in range(1, self.degree + 1):
                for power in range(lead, k):
                    factor = comb(k - lead, power - lead) * Fraction(-centre) ** (k - power)
                    yield first + power if power else 0, first + k, factor

    def matrix(self, terms: int) -> Floats:
        """M such that the caller's θ is M @ (the working θ)."""
        matrix = np.eye(terms + 1)
        for row, column, factor in self._entries():
            matrix[row, column] = _nearest_float(factor)
        return matrix

    def to_caller(self, theta: Pair) -> Floats:
        """Convert in exact arithmetic, since the binomial sums cancel heavily."""
        working = [Fraction(a) + Fraction(b) for a, b in zip(theta.high, theta.low, strict=True)]
        caller = list(working)
        for row, column, factor in self._entries():
            caller[row] += factor * working[column]
        return np.array([_nearest_float(value) for value in caller])


def _nearest_float(value: Fraction) -> float:
    return float(value) if abs(value) < 2**1023 else np.inf


def working_powers(x: Floats, centre: Floats, degree: int, fit_intercept: bool) -> Floats:
    """The working terms of the columns of x, each column's powers side by side."""
    powers = np.empty((*x.shape, degree))
    shifted = x - centre
    powers[..., 0] = shifted if fit_intercept else x
    for k in range(1, degree):
        np.multiply(powers[..., k - 1], shifted, out=powers[..., k])
    return powers.reshape(len(x), x.shape[1] * degree)
