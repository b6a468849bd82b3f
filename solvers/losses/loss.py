"""What the Newton loop needs to know about a loss."""

import math
from abc import ABC, abstractmethod

import numpy as np

from solvers.linalg.arrays import Floats, Mask
from solvers.rows.source import Block

_LEAST_CURVATURE = 1e-12


class Loss(ABC):
    """A convex function of each row's linear predictor, `eta`."""

    # How far a step may take `eta` against a row's pull, before its curvature is no guide.
    safe_move = math.inf

    @abstractmethod
    def terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Half of each row's deviance, give or take a constant; and minus its derivative."""

    @abstractmethod
    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """The second derivative, but never 0 for a row that still pulls on the line.

        Its terms could otherwise pass for collinear ones, whose gradient is ignored.
        """

    @abstractmethod
    def deviance(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The prediction."""

    @abstractmethod
    def resolution(self, eta: Floats) -> Floats:
        """The unit in which a change of `eta` counts as large or small."""

    @property
    def cautious(self) -> "Loss":
        """The same loss, with a curvature whose steps seldom overshoot."""
        return self

    @property
    def unit(self) -> float:
        """The finest resolution."""
        return float(self.resolution(np.zeros(1))[0])


class Likelihood(Loss):
    """A distribution with its canonical link, which makes `terms` linear in y."""

    safe_move = 5.0
    # What a target must be, and what it means when no row holds the intercept back.
    domain: str
    one_sided: str

    @abstractmethod
    def variance(self, eta: Floats) -> Floats:
        """That of the target, which is also the slope of its mean."""

    @abstractmethod
    def saturated(self, y: Floats) -> Floats:
        """The log likelihood of each row if its mean were its own value."""

    @abstractmethod
    def link(self, mean: float) -> float: ...

    @abstractmethod
    def allows(self, y: Floats) -> Mask: ...

    @abstractmethod
    def sides(self, y: Floats) -> Floats:
        """1 or -1 where a row fits ever better as `eta` grows or falls, and otherwise 0."""

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        variances = self.variance(eta)
        if variances.min() >= _LEAST_CURVATURE:
            return variances
        return np.maximum(variances, _LEAST_CURVATURE * np.abs(self.terms(y, eta)[1]))

    def resolution(self, eta: Floats) -> Floats:
        # An outlier's `eta` may be so large that its rounding alone exceeds any tolerance.
        return np.maximum(np.abs(eta) / 30, 1.0)


def weighted(block: Block, values: Floats, span: slice = slice(None)) -> Floats:
    return values if block.weights is None else values * block.weights[span]


def total(block: Block, values: Floats) -> float:
    return float(values.sum() if block.weights is None else values.dot(block.weights))
