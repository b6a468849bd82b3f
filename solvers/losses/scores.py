"""How well a loss's predictions fit, added up block by block."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.losses.logistic import Logistic
from solvers.losses.loss import Loss
from solvers.losses.ranking import Ranking


@dataclass
class LossScores:
    # The weight, and the weighted sums of the deviance and of the squared error.
    sums: Floats
    ranking: Ranking | None

    @staticmethod
    @np.errstate(all="ignore")
    def of(loss: Loss, y: Floats, eta: Floats, weights: Floats | None) -> "LossScores":
        weights = np.ones(len(y)) if weights is None else weights
        sums = [weights.sum(), weights @ loss.deviance(y, eta), weights @ (y - loss.mean(eta)) ** 2]
        ranking = Ranking.of(y, eta, weights) if isinstance(loss, Logistic) else None
        return LossScores(np.array(sums), ranking)

    def merge(self, other: "LossScores") -> "LossScores":
        ranking = self.ranking and other.ranking and self.ranking.merge(other.ranking)
        return LossScores(self.sums + other.sums, ranking)

    def metrics(self) -> dict[str, float]:
        """NaN marks what is undefined."""
        weight, deviance, squares = self.sums.tolist()
        mse = squares / weight
        metrics = {"mse": mse, "rmse": math.sqrt(mse), "deviance": deviance}
        if self.ranking is not None:
            metrics |= {"log_loss": deviance / weight / 2, "brier": mse, "auc": self.ranking.auc()}
        return metrics
