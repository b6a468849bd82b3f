"""How well a loss's predictions fit, added up block by block."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.losses.logistic import Logistic
from solvers.losses.loss import Loss

# Beyond so many rows, log odds are rounded to this step, which leaves the AUC five digits.
EXACT_ROWS, _STEP = 1 << 21, 2.0**-14
RANKING_BYTES = 80


@dataclass
class Ranking:
    """Pieces that have three lines: log odds, and the weight of the no and the yes rows there."""

    pieces: list[Floats]
    size: int

    def merge(self, other: "Ranking") -> "Ranking":
        self.pieces.extend(other.pieces)
        self.size += other.size
        if self.size > EXACT_ROWS:
            joined = np.hstack(self.pieces)
            joined[0] = np.rint(joined[0].clip(-32, 32) / _STEP) * _STEP
            self.pieces = [_grouped(joined)]
            self.size = self.pieces[0].shape[1]
        return self

    def auc(self) -> float:
        """The chance that a yes row outranks a no row, where a tie counts as half."""
        _, no, yes = _grouped(np.hstack(self.pieces))
        pairs = float(no.sum() * yes.sum())
        return float(yes @ (no.cumsum() - no / 2)) / pairs if pairs else math.nan


def _grouped(lines: Floats) -> Floats:
    """In ascending order, with equal log odds joined."""
    lines = np.asarray(lines.take(lines[0].argsort(), axis=1))
    starts = np.flatnonzero(np.append(True, lines[0, 1:] != lines[0, :-1]))
    if len(starts) == lines.shape[1]:
        return lines
    return np.vstack([lines[:1, starts], np.add.reduceat(lines[1:], starts, axis=1)], dtype=float)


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
        ranking = None
        if isinstance(loss, Logistic):
            ranking = Ranking([np.stack([eta, weights * (1 - y), weights * y])], len(y))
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
