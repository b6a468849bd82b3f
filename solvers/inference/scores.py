"""Prediction errors, as scikit-learn defines them, added up block by block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.linalg.arrays import EPSILON, Floats


class _Spread(NamedTuple):
    """Of some weighted values. Their mean is `shift + offset`, whose sum would lose digits."""

    weight: float
    shift: float
    offset: float
    # About the mean.
    squares: float

    @staticmethod
    def of(values: Floats, weights: Floats | None) -> "_Spread":
        # One of the values, so that equal values have no spread at all.
        shift = values[0 if weights is None else weights.argmax()]
        weight = len(values) if weights is None else weights.sum()
        moved = values - shift
        offset = _total(moved, weights) / (weight or 1.0)
        moved -= offset
        return _Spread(weight, shift, offset, _total(np.square(moved, out=moved), weights))


def _total(values: Floats, weights: Floats | None) -> float:
    return float(values.sum() if weights is None else values @ weights)


def _variance(spreads: Sequence[_Spread]) -> float:
    weights, shifts, offsets, squares = np.array(spreads).T
    between = _Spread.of(shifts - shifts[weights.argmax()] + offsets, weights)
    return float((squares.sum() + between.squares) / between.weight)


@dataclass(frozen=True)
class Scores:
    """`sums` holds NaN for a metric once any row is outside its domain."""

    # For each block: of its errors, and of its targets.
    spreads: list[tuple[_Spread, _Spread]]
    sums: Floats
    # The median alone needs every row: its absolute error and its weight.
    errors: list[tuple[Floats, Floats | None]]

    @staticmethod
    def of(actual: Floats, predicted: Floats, weights: Floats | None) -> "Scores":
        total = partial(_total, weights=weights)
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
                # From the same rounded ratio as `logs`, or that rounding would swamp small errors.
                excess = np.subtract(ratio, 1, out=ratio)
                poisson = 2 * total(actual * logs - predicted * excess)
                gamma = 2 * total(excess - logs) if least > 0 else math.nan
            sums = [total(errors**2), total(sizes), msle, poisson, gamma, total(errors), mape]
            spreads = _Spread.of(errors, weights), _Spread.of(actual, weights)
        return Scores([spreads], np.array(sums), [(sizes, weights)])

    def merge(self, other: "Scores") -> "Scores":
        self.errors.extend(other.errors)
        self.spreads.extend(other.spreads)
        return Scores(self.spreads, self.sums + other.sums, self.errors)

    def metrics(self) -> dict[str, float]:
        """NaN marks what is undefined."""
        weight = sum(spread.weight for spread, _ in self.spreads)
        mse, mae, msle, poisson, gamma, mean_error, mape = (self.sums / weight).tolist()
        error_variance, variance = map(_variance, zip(*self.spreads, strict=True))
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
