"""One more pass over the training rows, for the figures that describe a fit."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.linalg.threads import reserve
from solvers.losses.fit import Fitted, LossFit
from solvers.losses.line import column_sums
from solvers.losses.logistic import Logistic
from solvers.losses.loss import Likelihood, total
from solvers.losses.poisson import Poisson
from solvers.losses.ranking import Ranking
from solvers.losses.scores import LossScores
from solvers.rows.source import Block, Rows

_Found: TypeAlias = tuple[LossScores, Floats]
# For each expected count: the deviance that rounding leaves of a constant rate.
_NO_DEVIANCE = 1e-26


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
    scores, totals = rows.reduce(partial(_measure, fitted, fit.null_level), _merge)
    offset, null_error, null_deviance, saturated, pearson = totals[:5].tolist()
    if null_deviance <= _NO_DEVIANCE * fit.system.summary.centre.weight:
        null_deviance = 0.0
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
def _measure(fitted: Fitted, null_level: float, block: Block) -> _Found:
    loss, found = fitted.loss, []
    for span, X, eta in fitted.line.along(block):
        piece = Block(X, block.y[span], None if block.weights is None else block.weights[span])
        offset = np.zeros(1) if block.offset is None else block.offset[span]
        y, null = piece.y, offset + null_level
        figures = [0.0, total(piece, (y - loss.mean(null)) ** 2), *[math.nan] * 3]
        if block.offset is not None:
            figures[0] = total(piece, offset)
        if isinstance(loss, Likelihood):
            figures[2:4] = total(piece, loss.deviance(y, null)), total(piece, loss.saturated(y))
        if isinstance(loss, Poisson):
            figures[4] = total(piece, loss.pearson(y, eta))
        sums = column_sums(np.ones(len(y)) if piece.weights is None else piece.weights, X)
        found.append((LossScores.of(loss, y, eta, piece.weights), np.append(figures, sums)))
    return reduce(_merge, found)


def _merge(left: _Found, right: _Found) -> _Found:
    return left[0].merge(right[0]), left[1] + right[1]
