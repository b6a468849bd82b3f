"""Huber's loss: squared for small residuals, and linear beyond 1.345 times their scale."""

from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.losses.loss import Loss

TUNING = 1.345


@dataclass(frozen=True)
class Huber(Loss):
    scale: float
    # An outlier has no curvature. A little keeps a term that only outliers hold in the system.
    outlier_curvature: float = 1e-3

    @property
    def cutoff(self) -> float:
        return TUNING * self.scale

    @property
    def cautious(self) -> "Huber":
        """Its step is that of reweighted least squares, which always goes downhill."""
        return Huber(self.scale, outlier_curvature=1.0)

    def terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        residuals = y - eta
        clipped = residuals.clip(-self.cutoff, self.cutoff)
        return clipped * (residuals - clipped / 2), clipped

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        trust = self.trust(y - eta)
        return np.where(trust < 1, self.outlier_curvature * trust, 1.0)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * self.terms(y, eta)[0]

    def mean(self, eta: Floats) -> Floats:
        return eta

    def resolution(self, eta: Floats) -> Floats:
        return self.scale + 1e-4 * np.abs(eta)

    def trust(self, residuals: Floats) -> Floats:
        """The weights under which least squares gives the same fit."""
        return self.cutoff / np.maximum(np.abs(residuals), self.cutoff)
