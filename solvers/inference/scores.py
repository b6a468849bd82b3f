"""Prediction errors, as scikit-learn defines them, added up block by block."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import EPSILON, Floats
from solvers.rows.source import Block
from solvers.summary.moments import Moments, block_moments


@dataclass(frozen=True)
class Scores:
    """`sums` holds NaN for a metric once any row is outside its domain."""

    moments: Moments
    sums: Floats
    # The median alone needs every row: its absolute error and its weight.
    errors: list[tuple[Floats, Floats | None]]

    @staticmethod
    def of(actual: Floats, predicted: Floats, weights: Floats | None) -> "Scores":
        def total(losses: Floats) -> float:
            return float(losses.sum() if weights is None else losses @ weights)

        with np.errstate(all="ignore"):
            errors = actual - predicted
            sizes, least, least_predicted = np.abs(errors), actual.min(), predicted.min()
            msle = poisson = gamma = mape = math.nan
            if least > 0 or actual.all():
                mape = total(sizes / (actual if least > 0 else np.abs(actual)))
            if min(least, least_predicted) > -1:
                msle = total((np.log1p(actual) - np.log1p(predicted)) ** 2)
            if least >= 0 and least_predicted > 0:
                ratio = actual / predicted
                logs = np.log(ratio if least > 0 else np.where(actual > 0, ratio, 1.0))
                poisson = 2 * total(actual * logs - errors)
                gamma = 2 * total(ratio - logs - 1) if least > 0 else math.nan
            sums = [total(errors**2), total(sizes), msle, poisson, gamma, total(errors), mape]
        moments = block_moments(Block(errors[:, None], actual, weights), diagonal=True)
        return Scores(moments, np.array(sums), [(sizes, weights)])

    def merge(self, other: "Scores") -> "Scores":
        self.errors.extend(other.errors)
        return Scores(self.moments.merge(other.moments), self.sums + other.sums, self.errors)

    def metrics(self) -> dict[str, float]:
        """NaN marks what is undefined."""
        weight = self.moments.centre.weight
        mse, mae, msle, poisson, gamma, mean_error, mape = (self.sums / weight).tolist()
        error_variance, variance = (self.moments.squares / weight).tolist()
        variance = variance if variance > 0 else math.nan
        return {
            "mse": mse,
            "rmse": math.sqrt(mse),
            "mae": mae,
            "median_absolute_error": self._median(),
            "max_error": max(float(errors.max()) for errors, _ in self.errors),
            "msle": msle,
            "r2": 1 - mse / variance,
            "explained_variance": 1 - error_variance / variance,
            "mean_poisson_deviance": poisson,
            "mean_gamma_deviance": gamma,
            "bias": 0.0 - mean_error,
            "mape": mape,
        }

    def _median(self) -> float:
        errors = np.concatenate([errors for errors, _ in self.errors])
        given = [weights for _, weights in self.errors if weights is not None]
        if not given:
            # NumPy is four times as quick to find one rank as the three that `median` wants.
            errors.partition(half := len(errors) // 2)
            below = errors[: half + len(errors) % 2].max()
            return math.nan if np.isnan(errors[half:]).any() else float(below + errors[half]) / 2
        order = errors.argsort()
        running = np.concatenate(given)[order].cumsum()
        middle = int(np.searchsorted(running, running[-1] / 2))
        # When half the weight ends exactly at a row, the median lies between it and the next.
        tie = running[middle] - running[-1] / 2 <= EPSILON * running[-1]
        return float(errors[order[middle : middle + 1 + tie]].mean())
