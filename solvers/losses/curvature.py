"""The summary of the rows under a loss's curvature: the Hessian, as a factor."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.linalg.arrays import Floats, add_gram, dot
from solvers.linalg.compensated import Pair
from solvers.losses.line import Line
from solvers.losses.loss import Loss, weighted
from solvers.rows.source import Block, MappedRows, Rows
from solvers.summary.moments import Centre, Moments
from solvers.summary.summarize import (
    CHOLESKY_CONDITION,
    LARGEST_SQUARE,
    GramFactor,
    summarize,
)
from solvers.summary.summary import Summary

# The gradient is taken apart, so any target will do. One that a line fits would be polished.
_NOISE = np.array([1.0, -1.0, -1.0, 0.5, 2.0])


def curvature_summary(rows: Rows, loss: Loss, line: Line, *, hopeful: bool) -> Summary:
    """If `hopeful` of well-conditioned terms, it first tries a way that takes half the time."""
    if hopeful and not rows.sparse and rows.count > rows.terms:
        totals = rows.reduce(partial(_gram, loss, line), operator.iadd)
        if (summary := _factored(totals, line.shift, rows.count)) is not None:
            return summary
    return summarize(MappedRows(rows, partial(_curved, loss, line)))[0]


@np.errstate(all="ignore")
def _curved(loss: Loss, line: Line, block: Block) -> Block:
    curved = block.scaled(loss.curvature(block.y, line.at(block)))
    return replace(curved, y=np.resize(_NOISE, len(block)))


@np.errstate(all="ignore")
def _gram(loss: Loss, line: Line, block: Block) -> Floats:
    """The upper half of that of [X - shift, 1]."""
    terms = len(line.shift)
    totals = np.zeros((terms + 1, terms + 1))
    for span, X, eta in line.along(block, max(line.piece_rows, 4 * terms)):
        roots = np.sqrt(weighted(block, loss.curvature(block.y[span], eta), span))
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
    if not ((centred > 1 / LARGEST_SQUARE) & (raw < LARGEST_SQUARE)).all():
        return None
    centre = Centre(count, float(weight), 0.0, Pair.sum(np.append(shift, 0.0), means))
    factor = GramFactor(Moments(centre, totals))
    return factor.summary() if factor.condition * inflation**0.5 <= CHOLESKY_CONDITION else None
