"""Predictions that are probabilities, expected counts or robust means."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.terms.term import Codes, Effect
from service.model.predictor import Predictor
from service.model.stored import Parameters
from solvers.inference.scores import Scores
from solvers.linalg.arrays import Floats, Matrix
from solvers.losses.huber import Huber
from solvers.losses.logistic import Logistic
from solvers.losses.loss import Likelihood, Loss
from solvers.losses.poisson import Poisson
from solvers.losses.scores import LossScores

LIKELIHOODS: dict[str, Likelihood] = {"logistic": Logistic(), "poisson": Poisson()}
# Metrics of amounts, which say nothing of counts; and those that say nothing of outcomes either.
_NOT_OF_COUNTS = ("r2", "explained_variance", "mean_gamma_deviance")
_NOT_OF = {
    "poisson": _NOT_OF_COUNTS,
    "logistic": (*_NOT_OF_COUNTS, "msle", "mape", "mean_poisson_deviance"),
}
# No exposure gives a prediction of 0. A finite logarithm lets it be explained.
_LOG_OF_ZERO = -1e4


class LossPredictor(Predictor):
    def __init__(self, name: str, version: int, parameters: Parameters) -> None:
        super().__init__(name, version, parameters)
        stored = parameters.loss
        assert stored is not None
        self.loss: Loss = LIKELIHOODS.get(parameters.spec.loss) or Huber(stored.scale or 0.0)
        self._offset, self._exposure = stored.offset, None
        for position in self.schema.positions("exposure_column"):
            self._exposure, self.fitted = position, partial(_exposed, self.fitted, position)
            self.explained = list(dict.fromkeys([*self.explained, self.schema.columns[position]]))

    @property
    def baseline(self) -> float:
        return super().baseline + self._offset

    def contributions(self, values: Floats, codes: Codes) -> Floats:
        parts = super().contributions(values, codes)
        if self._exposure is not None:
            parts = np.pad(parts, ((0, 0), (0, len(self.explained) - parts.shape[1])))
            place = self.explained.index(self.schema.columns[self._exposure])
            parts[:, place] += _logarithm(values[:, self._exposure]) - self._offset
        return parts

    def in_target_units(self, fitted: Floats) -> Floats:
        if isinstance(self.loss, Huber):
            return super().in_target_units(fitted)
        return self.loss.mean(fitted)

    def in_target_shares(self, parts: Floats, fitted: Floats) -> Floats:
        if not isinstance(self.loss, Likelihood):
            return super().in_target_shares(parts, fitted)
        baseline, gap = np.array([self.baseline]), fitted - self.baseline
        # Very near the baseline the difference would be rounding, and the slope is as good.
        stretch = np.where(
            np.abs(gap) < 1e-5,
            self.loss.variance(baseline + gap / 2),
            (self.loss.mean(fitted) - self.loss.mean(baseline)) / gap,
        )
        return np.asarray(parts * stretch[:, None])

    def scores(self, chunk: Chunk, fitted: Floats) -> Scores:
        own = LossScores.of(self.loss, self.design.target(chunk), fitted, chunk.weights)
        usual, absent = super().scores(chunk, fitted), _NOT_OF.get(self.parameters.spec.loss, ())
        return _WithLoss(**vars(usual), own=own, absent=absent)


def _logarithm(exposure: Floats) -> Floats:
    return np.maximum(np.log(exposure), _LOG_OF_ZERO)


def _exposed(rate: Effect, position: int, values: Matrix, codes: Codes) -> Floats:
    return rate(values, codes) + _logarithm(values[:, position])


@dataclass(frozen=True)
class _WithLoss(Scores):
    own: LossScores
    absent: tuple[str, ...]

    def merge(self, other: Any) -> Scores:
        usual = super().merge(other)
        return _WithLoss(**vars(usual), own=self.own.merge(other.own), absent=self.absent)

    def metrics(self) -> dict[str, float]:
        usual = super().metrics()
        return self.own.metrics() | usual | dict.fromkeys(usual.keys() & self.absent, np.nan)
