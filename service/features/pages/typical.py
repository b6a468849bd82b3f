"""Where a model's number columns lay in training, and how widely."""

from typing import NamedTuple

import numpy as np

from service.model.predictor import Predictor
from service.model.stored_spread import Spread
from solvers.linalg.arrays import Floats


class Typical(NamedTuple):
    """For each column: its mean and standard deviation, or else its range's middle and NaN."""

    values: Floats
    deviations: Floats

    @staticmethod
    def of(predictor: Predictor, spread: Spread | None = None) -> "Typical":
        parameters = predictor.parameters
        low, high = parameters.low, parameters.high
        deviations = np.full(len(low), np.nan)
        values = parameters.means.copy() if predictor.design.plain else low / 2 + high / 2
        if spread is not None:
            means, count = spread.means, len(spread.means)
            # A spread need not cover a date, and then holds zeros for it.
            known = np.flatnonzero(np.isclose(means.clip(low[:count], high[:count]), means, atol=0))
            values[known], deviations[known] = means[known], spread.deviations[known]
        return Typical(values, deviations)

    def usual_values(self, position: int, low: float, high: float, count: int) -> Floats:
        """A stratified sample of the beta distribution that has this range, mean and deviation."""
        from scipy.special import betaincinv

        deviation, mean = self.deviations[position], (self.values[position] - low) / (high - low)
        total = mean * (1 - mean) * ((high - low) / deviation) ** 2 - 1
        # Even steps could fall in time with a cycle.
        chances = (np.arange(count) + np.random.default_rng(0).random(count)) / count
        shares = betaincinv(mean * total, (1 - mean) * total, chances)
        # Not if the deviation is unknown, or nearly all of it comes from a few rows.
        shares = shares if (high - low) * shares.std() > deviation / 2 else chances
        return np.asarray(low + (high - low) * shares)
