"""One more pass over the training rows, for the figures that describe a fit."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.linalg.threads import reserve
from solvers.losses.fit import Fitted, LossFit
from solvers.losses.line import column_sums
from solvers.losses.logistic import Logistic
from solvers.losses.loss import Likelihood, total
from solvers.losses.ranking import Ranking
from solvers.losses.scores import LossScores
from solvers.rows.source import Block, Rows


@dataclass(frozen=True)
class Measures:
    """All are weighted. NaN marks what the loss does not define."""

    scores: dict[str, float]
    weight: float
    # Of each term, and of the offset.
    means: Floats
    offset: float
    # The deviance and the squared error of the model with no terms. Huber's has only the second.
    null_deviance: float
    null_error: float
    pearson: float
    log_likelihood: float


def measure(rows: Rows, fit: LossFit) -> Measures:
    fitted = fit.fitted
    if isinstance(fitted.loss, Logistic):
        reserve.get()(Ranking.bytes_for(rows.count), "its AUC")
    scores, totals = rows.reduce(
        partial(_measure, fitted, fit.null_level), lambda a, b: (a[0].merge(b[0]), a[1] + b[1])
    )
    offset, null_error, null_deviance, pearson, saturated = totals[:5].tolist()
    metrics, weight = scores.metrics(), float(scores.sums[0])
    return Measures(
        scores=metrics,
        weight=weight,
        means=fitted.line.shift + totals[5:] / weight,
        offset=offset / weight,
        null_deviance=null_deviance,
        null_error=null_error,
        pearson=pearson,
        log_likelihood=saturated - metrics["deviance"] / 2,
    )


@np.errstate(all="ignore")
def _measure(fitted: Fitted, null_level: float, block: Block) -> tuple[LossScores, Floats]:
    loss, y, eta = fitted.loss, block.y, fitted.line.at(block)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    offset = np.zeros(len(block)) if block.offset is None else block.offset
    null = offset + null_level
    figures = [total(block, offset), total(block, (y - loss.mean(null)) ** 2), *[math.nan] * 3]
    if isinstance(loss, Likelihood):
        residuals, variances = loss.terms(y, eta)[1], loss.variance(eta)
        pearson = np.divide(residuals**2, variances, out=np.zeros(len(y)), where=residuals != 0)
        figures[2:] = (
            total(block, each) for each in (loss.deviance(y, null), pearson, loss.saturated(y))
        )
    sums = sum(column_sums(weights[span], X) for span, X in fitted.line.pieces(block))
    return LossScores.of(loss, y, eta, block.weights), np.append(figures, sums)
