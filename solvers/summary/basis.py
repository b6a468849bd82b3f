"""Powers of a column, fitted about a centre and reported about zero.

x, x², x³ of epoch seconds are collinear to the last bit; the powers of x - centre are not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from fractions import Fraction
from math import comb
from typing import NamedTuple

import numpy as np

from solvers.linalg.arrays import Floats, Indices, Mask, Matrix
from solvers.linalg.compensated import Pair

_DIGITS = 200


class MultipliedPowers(NamedTuple):
    """Powers that multiply something else, which then takes the place of the constant."""

    terms: Sequence[int]
    centre: float
    constant: Sequence[int]
    # The group that has the same powers on their own, if one does.
    group: int | None


@dataclass(frozen=True)
class PowerBasis:
    """Each group is (first term, centre), and takes `degree` consecutive terms.

    The k-th term is (x - centre)^k, and `constant` lists the parameters that together supply its
    constant part: the intercept, 0, or the indicators of all a category's levels. If there are
    none it is x (x - centre)^(k-1), which keeps the curve through the origin.
    """

    groups: tuple[tuple[int, float], ...]
    # One for all the groups, or one for each.
    degree: int | tuple[int, ...]
    constant: range
    products: tuple[MultipliedPowers, ...] = ()

    @property
    def runs(self) -> list[range]:
        """Each group's terms."""
        degrees = np.broadcast_to(self.degree, len(self.groups)).tolist()
        return [range(j, j + k) for (j, _), k in zip(self.groups, degrees, strict=True)]

    @property
    def inverse(self) -> "PowerBasis":
        groups = tuple((first, -centre) for first, centre in self.groups)
        products = tuple(each._replace(centre=-each.centre) for each in self.products)
        return replace(self, groups=groups, products=products)

    def _entries(self) -> Iterator[tuple[int, int, Fraction]]:
        """(caller's parameter, working parameter, factor) off the diagonal; 0 is the intercept."""
        runs = zip(self.runs, self.groups, strict=True)
        own = [(run, centre, self.constant) for run, (_, centre) in runs]
        for terms, centre, constant in (*own, *(each[:3] for each in self.products)):
            lead = 0 if constant else 1
            for k in range(1, len(terms) + 1 if centre else 0):
                for power in range(lead, k):
                    factor = comb(k - lead, power - lead) * Fraction(-centre) ** (k - power)
                    for row in [terms[power - 1] + 1] if power else constant:
                        yield row, terms[k - 1] + 1, factor

    def matrix(self, terms: int) -> Matrix:
        """The sparse M such that the caller's θ is M @ (the working θ)."""
        from scipy import sparse

        entries = [(row, column, _nearest_float(f)) for row, column, f in self._entries()]
        rows, columns, values = zip(*entries, *((j, j, 1.0) for j in range(terms + 1)), strict=True)
        return sparse.csr_array((values, (rows, columns)))

    def _term_entries(self) -> list[tuple[int, int, Fraction]]:
        return [(row - 1, column - 1, factor) for row, column, factor in self._entries() if row]

    def linked(self, terms: Mask) -> Mask:
        """These terms, the caller's that they change, and whatever else changes those."""
        entries, linked = self._term_entries(), terms.copy()
        for row, column, _ in entries:
            linked[row] |= terms[column]
        for row, column, _ in entries:
            linked[column] |= linked[row]
        return linked

    def changes(self, terms: Mask) -> bool:
        return any(terms[column] for _, column, _ in self._term_entries())

    def shortest(self, points: Floats, null: Floats, terms: Indices) -> Floats:
        """Add to each column of `points` the mix of `null` that makes the caller's b shortest.

        Their rows stand for `terms`. Far from zero the caller's coefficients are differences of
        huge, nearly equal numbers, so this takes hundreds of digits.
        """
        size, position = null.shape[1], {term: at for at, term in enumerate(terms.tolist())}
        with localcontext(prec=_DIGITS):
            working = np.vectorize(Decimal, otypes=[object])(np.hstack([null, points]))
            caller = working.copy()
            for row, column, factor in self._term_entries():
                if row in position and column in position:
                    share = Decimal(factor.numerator) / factor.denominator
                    caller[position[row]] += share * working[position[column]]
            for k in range(size):  # Gram-Schmidt, mirrored on the working coefficients.
                shares = caller[:, k] @ caller[:, k + 1 :] / (caller[:, k] @ caller[:, k])
                for part in (caller, working):
                    part[:, k + 1 :] -= np.outer(part[:, k], shares)
        return np.asarray(working[:, size:], float)

    def to_caller(self, theta: Pair) -> Floats:
        """Convert in exact arithmetic, since the binomial sums cancel heavily."""
        working = [Fraction(a) + Fraction(b) for a, b in zip(theta.high, theta.low, strict=True)]
        caller = list(working)
        for row, column, factor in self._entries():
            caller[row] += factor * working[column]
        return np.array([_nearest_float(value) for value in caller])


def _nearest_float(value: Fraction) -> float:
    return float(value) if abs(value) < 2**1023 else np.inf


def working_powers(x: Floats, centre: Floats, degree: int, has_constant: bool) -> Floats:
    """The working terms of the columns of x, each column's powers side by side."""
    powers = np.empty((*x.shape, degree))
    shifted = x - centre
    powers[..., 0] = shifted if has_constant else x
    for k in range(1, degree):
        np.multiply(powers[..., k - 1], shifted, out=powers[..., k])
    return powers.reshape(len(x), x.shape[1] * degree)
