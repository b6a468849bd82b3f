"""The summary of the rows under a loss's curvature or squared scores, as a factor."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from solvers.linalg.arrays import Floats, add_gram, dot
from solvers.linalg.compensated import Pair
from solvers.losses.line import Line
from solvers.rows.source import Block, MappedRows, Rows
from solvers.summary.moments import Centre, Moments
from solvers.summary.summarize import (
    CHOLESKY_CONDITION,
    LARGEST_SQUARE,
    GramFactor,
    summarize,
)
from solvers.summary.summary import Summary
from solvers.summary.system import System

# The gradient is taken apart, so any target will do. One that a line fits would be polished.
_NOISE = np.array([1.0, -1.0, -1.0, 0.5, 2.0])
_FEW_TERMS = 8
# Gives the weights of rows from their targets, their linear predictors and their own weights.
Weigh: TypeAlias = Callable[[Floats, Floats, Floats | float], Floats]


def weighted_summary(rows: Rows, weigh: Weigh, line: Line, earlier: System | None) -> Summary:
    """Unless an `earlier` system was ill-conditioned, it first tries a way twice as fast."""
    hopeful = earlier is None or (
        earlier.dependence is None and earlier.condition <= CHOLESKY_CONDITION
    )
    if hopeful and not rows.sparse and rows.count > rows.terms:
        totals = rows.reduce(partial(_gram, weigh, line), operator.iadd)
        if (summary := _factored(totals, line.shift, rows.count)) is not None:
            return summary
    return summarize(MappedRows(rows, partial(_weighed, weigh, line)))[0]


@np.errstate(all="ignore")
def _weighed(weigh: Weigh, line: Line, block: Block) -> Block:
    weights = weigh(block.y, line.at(block), 1.0 if block.weights is None else block.weights)
    return replace(block, weights=weights, y=np.resize(_NOISE, len(block)))


@np.errstate(all="ignore")
def _gram(weigh: Weigh, line: Line, block: Block) -> Floats:
    """The upper half of that of [X - shift, 1]."""
    terms = len(line.shift)
    totals = np.zeros((terms + 1, terms + 1))
    narrow = terms <= _FEW_TERMS
    rows = line.piece_rows // 2 if narrow else max(line.piece_rows, 4 * terms)
    for span, X, eta in line.along(block, rows):
        own = 1.0 if block.weights is None else block.weights[span]
        roots = np.sqrt(weigh(block.y[span], eta, own))
        if narrow:
            # BLAS would spend most of so narrow a matrix product on copying.
            scaled = np.multiply(X.T, roots, order="C").T
            for term, column in enumerate(scaled.T):
                totals[: term + 1, term] += dot(column, scaled[:, : term + 1])
        else:
            scaled = _scaled(X, roots)
            add_gram(totals[:-1, :-1], scaled)
        totals[:-1, -1] += dot(roots, scaled)
        totals[-1, -1] += roots.dot(roots)
    return totals


def _scaled(X: Floats, factors: Floats) -> Floats:
    if not X.flags.c_contiguous:
        return X * factors[:, None]
    # NumPy's inner loop covers one short row unless both operands have the same shape.
    scaled = factors.repeat(X.shape[1]).reshape(X.shape)
    scaled *= X
    return scaled


@np.errstate(all="ignore")
def _factored(totals: Floats, shift: Floats, count: int) -> Summary | None:
    """None if centring and factoring it would together lose more than `summarize` allows."""
    weight, raw = totals[-1, -1], totals.diagonal()[:-1].copy()
    means = np.append(totals[:-1, -1] / weight, 0.0)
    totals -= np.outer(means * weight, means)
    totals[:, -1] = 0.0
    centred = totals.diagonal()[:-1]
    inflation = (raw / centred).max(initial=1.0)
    if not (weight > 0 and ((centred > 1 / LARGEST_SQUARE) & (raw < LARGEST_SQUARE)).all()):
        return None
    centre = Centre(count, float(weight), 0.0, Pair.sum(np.append(shift, 0.0), means))
    factor = GramFactor(Moments(centre, totals))
    return factor.summary() if factor.condition * inflation**0.5 <= CHOLESKY_CONDITION else None
