"""Counts. `eta` is the logarithm of the expected count."""

import numpy as np

from solvers.linalg.arrays import Floats, Mask
from solvers.losses.loss import Likelihood


class Poisson(Likelihood):
    domain = "zero or more"
    one_sided = "Every count is zero. Send some rows with a count above zero."

    def terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return mean - y * eta, y - mean

    def variance(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        # In terms of log(mean / y), so that large counts do not cancel.
        zeros = np.flatnonzero(y == 0)
        counts = y.copy()
        counts[zeros] = 1.0
        gap = eta - np.log(counts)
        halves: Floats = y * (np.expm1(gap) - gap)
        halves[zeros] = np.exp(gap[zeros])
        return 2 * halves

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mean = np.exp(eta)
        # Where both are 0, the row adds nothing.
        return np.asarray((y - mean) ** 2 / (mean + (y == mean)))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def saturated(self, y: Floats) -> Floats:
        from scipy import special

        # Counts repeat, and the gamma function is slow.
        tabled = y.max() < len(y) and (y == y.round()).all()
        counts = np.arange(y.max() + 1) if tabled else y
        values: Floats = special.xlogy(counts, counts) - counts - special.gammaln(counts + 1)
        return values[y.astype(np.intp)] if tabled else values

    def link(self, mean: float) -> float:
        return float(np.log(mean))

    def allows(self, y: Floats) -> Mask:
        return y >= 0

    def sides(self, y: Floats) -> Floats:
        return np.where(y > 0, 0.0, -1.0)
