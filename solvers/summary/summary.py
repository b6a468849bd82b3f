"""All that least squares needs to know about some rows, in a form that merges."""

from dataclasses import dataclass, replace

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Indices, Matrix, densify
from solvers.linalg.compensated import Pair
from solvers.rows.source import Block
from solvers.summary.moments import Centre

_STIFF = 1e-10


@dataclass(slots=True)
class Summary:
    """`factor` is upper triangular, and factorᵀ factor is the centred Gram matrix of [X y].

    With fewer rows than terms it is trapezoidal, so it is never larger than the data.
    """

    centre: Centre
    factor: Floats
    # Whether its rows' weights differ by many orders of magnitude, as faded ones do.
    stiff: bool = False

    @staticmethod
    @np.errstate(all="ignore")
    def by_qr(block: Block) -> "Summary":
        """Slower than a Gram matrix on many rows, but loses log10(condition) digits, not twice."""
        count, weights, stiff = len(block), block.weights, False
        rows = np.empty((count, block.X.shape[1] + 1), order="F")
        rows[:, :-1], rows[:, -1] = densify(block.X), block.y
        shares = np.full(count, 1 / count) if weights is None else weights / (block.weight or 1.0)
        # Starting from a real row makes constant columns exactly zero.
        start = rows[shares.argmax()].copy()
        rows -= start
        offset = shares.dot(rows)
        rows -= offset
        missed = shares.dot(rows)
        rows -= missed
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
            stiff = bool(weights.min() < _STIFF * weights.max())
        factorize = triangular.pivoted_triangle_of if stiff else triangular.triangle_of
        return Summary(Centre.of(block, Pair.sum(start, offset) + missed), factorize(rows), stiff)

    @property
    def terms(self) -> int:
        return int(self.factor.shape[1]) - 1

    def merge(self, other: "Summary") -> "Summary":
        centre, gap = self.centre.merge(other.centre)
        small, large = sorted((self.factor, other.factor), key=len)
        rows = np.concatenate((small[small.any(axis=1)], gap[None]))
        light, heavy = sorted((self.centre.weight, other.centre.weight))
        stiff = self.stiff or other.stiff or bool(light < _STIFF * heavy)
        return Summary(centre, triangular.stack(large, rows, pivot_rows=stiff), stiff)

    def faded(self, share: float) -> "Summary":
        """The same rows with every weight multiplied by `share`."""
        centre = replace(self.centre, weight=self.centre.weight * share)
        return Summary(centre, self.factor * share**0.5, stiff=True)

    def widened(self, positions: Indices, terms: int) -> "Summary":
        """Move the terms to ascending `positions` among `terms`; the rest are zero in all rows."""
        if terms == self.terms:
            return self
        wide = np.zeros((len(self.factor) + 2, terms + 1))
        mean = self.centre.mean
        wide[:, np.append(positions, terms)] = np.vstack([mean.high, mean.low, self.factor])
        return Summary(replace(self.centre, mean=Pair(wide[0], wide[1])), wide[2:], self.stiff)

    def transformed(self, matrix: Matrix) -> "Summary":
        """The summary of the terms [1 X] @ matrix, for a sparse matrix."""
        mean, factor = self.centre.mean, self.factor.copy()
        high, low = mean.high.copy(), mean.low.copy()
        with np.errstate(all="ignore"):
            for part in (factor, high, low):
                part[..., :-1] = part[..., :-1] @ matrix[1:, 1:]
            moved = Pair.sum(high, low) + np.append(matrix[:1, 1:].toarray(), 0.0)
        if np.tril(factor, -1).any():
            factor = (triangular.pivoted_triangle_of if self.stiff else triangular.triangle_of)(
                factor
            )
        return Summary(replace(self.centre, mean=moved), factor, self.stiff)

    def model_factor(self, fit_intercept: bool) -> Floats:
        """The factor of [X y] as the model sees it: centred, or raw without an intercept."""
        if fit_intercept:
            return self.factor
        mean = self.centre.weight**0.5 * self.centre.mean.high[None]
        return triangular.stack(self.factor, mean, pivot_rows=self.stiff)

    def factor_with_ones(self) -> Floats:
        """A factor of [1 X y]."""
        factor = np.zeros((len(self.factor) + 1, self.terms + 2))
        factor[0] = np.append(1.0, self.centre.mean.high)
        factor[0] *= self.centre.weight**0.5
        factor[1:, 1:] = self.factor
        return factor

    def squared_error(self, intercept: float, coefficients: Floats) -> float:
        """The weighted sum of squared residuals of any line over these rows."""
        spread = self.factor[:, -1] - self.factor[:, :-1] @ coefficients
        bias = intercept_for(self.centre, coefficients) - intercept
        return float(spread.dot(spread) + self.centre.weight * bias**2)


def intercept_for(centre: Centre, coefficients: Floats) -> float:
    """The intercept of the line through the mean."""
    line = np.concatenate((-coefficients, [1.0]))
    return float(centre.mean.high.dot(line) + centre.mean.low.dot(line))
