"""A yes/no target, as 1 and 0. `eta` is the log odds."""

import numpy as np

from solvers.linalg.arrays import Floats, Mask
from solvers.losses.loss import Likelihood


class Logistic(Likelihood):
    domain = "0 or 1"
    one_sided = "Every row has the same outcome. Send rows of both kinds."

    def terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        # From the odds against each row's own outcome: 1 - p would round to 0 beyond eta = 37.
        sides = self.sides(y)
        against = -sides * eta
        odds = np.exp(np.minimum(against, 700.0))
        values = np.log1p(odds)
        sides *= odds
        odds += 1
        return np.maximum(values, against, out=values), np.divide(sides, odds, out=sides)

    def variance(self, eta: Floats) -> Floats:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / (1 + odds) ** 2)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * self.terms(y, eta)[0]

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(np.minimum(-eta, 700.0))))

    def saturated(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    def link(self, mean: float) -> float:
        return float(np.log(mean) - np.log1p(-mean))

    def allows(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def sides(self, y: Floats) -> Floats:
        return 2 * y - 1
