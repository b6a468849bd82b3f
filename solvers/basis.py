"""Powers of a column, fitted about a centre and reported about zero.

x, x², x³ of epoch seconds are collinear to the last bit; the powers of x - centre are not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from math import comb

import numpy as np

from solvers.arrays import Floats
from solvers.compensated import Pair

_DIGITS, _PRECISE_WORK = 200, 200_000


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

    def shortest(self, points: Floats, null: Floats) -> Floats:
        """Add to each column of `points` the mix of `null` that makes the caller's b shortest.

        Far from zero the caller's coefficients are differences of huge, nearly equal numbers, so
        this takes hundreds of digits, where the problem is small enough to afford them.
        """
        entries = [(r - 1, c - 1, factor) for r, c, factor in self._entries() if r]
        touched = np.asarray(null.any(axis=1))
        for row, column, _ in entries:
            touched[row] |= touched[column]
        for row, column, _ in entries:
            touched[column] |= touched[row]
        size, moving = null.shape[1], points[touched].any(axis=0)
        both = np.hstack([null, points[:, moving]])[touched]
        if both.size * size > _PRECISE_WORK:
            metric = self.matrix(len(null))[1:, 1:]
            null = null / np.linalg.norm(metric @ null, axis=0)
            mix: Floats = np.linalg.lstsq(metric @ null, metric @ points, 1e-12)[0]
            return np.asarray(points - null @ mix)
        with localcontext(prec=_DIGITS):
            working = np.vectorize(Decimal, otypes=[object])(both)
            caller, position = working.copy(), np.cumsum(touched) - 1
            for row, column, factor in entries:
                if touched[row]:
                    share = Decimal(factor.numerator) / factor.denominator
                    caller[position[row]] += share * working[position[column]]
            for k in range(size):  # Gram-Schmidt, mirrored on the working coefficients.
                shares = caller[:, k] @ caller[:, k + 1 :] / (caller[:, k] @ caller[:, k])
                for part in (caller, working):
                    part[:, k + 1 :] -= np.outer(part[:, k], shares)
        points = points.copy()
        points[np.ix_(touched, moving)] = working[:, size:].astype(float)
        return points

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
