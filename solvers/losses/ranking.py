"""The area under the ROC curve, gathered block by block in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.linalg.threads import spans
from solvers.rows.source import SLICE_CELLS

# An outcome with more log odds than this is thinned to half as many of its quantiles. That moves
# the AUC by under 1 / EXACT_ROWS, in any units and with any ties, and mostly by far less.
EXACT_ROWS = 1 << 21
_BYTES_FOR_A_ROW = 96
# BLAS rounds a row by its place in the block, so equal rows may differ by this share.
_TIE = 1e-13


@dataclass
class _Outcome:
    """The log odds of the rows with one outcome, and their weights, in pieces."""

    odds: list[Floats]
    weights: list[Floats]
    size: int

    def merge(self, other: "_Outcome") -> "_Outcome":
        self.odds += other.odds
        self.weights += other.weights
        self.size += other.size
        if self.size <= EXACT_ROWS:
            return self
        odds, weights = _thinned(*self.ordered(), EXACT_ROWS // 2)
        return _Outcome([odds], [weights], len(odds))

    def ordered(self) -> tuple[Floats, Floats]:
        """In ascending order, with equal log odds joined."""
        odds, weights = np.concatenate(self.odds), np.concatenate(self.weights)
        if (weights != weights[:1]).any():
            weights = weights[odds.argsort()]
        odds.sort()
        if (rises := odds[1:] != odds[:-1]).all():
            return odds, weights
        starts = np.flatnonzero(np.append(True, rises))
        return odds[starts], np.add.reduceat(weights, starts)


def _thinned(odds: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    if len(odds) <= count:
        return odds, weights
    running = weights.cumsum()
    share = running[-1] / count
    return odds[running.searchsorted((np.arange(count) + 0.5) * share)], np.full(count, share)


@dataclass(frozen=True)
class Ranking:
    no: _Outcome
    yes: _Outcome

    @staticmethod
    def of(y: Floats, eta: Floats, weights: Floats) -> "Ranking":
        outcomes = (np.flatnonzero(y == outcome) for outcome in (0, 1))
        return Ranking(*(_Outcome([eta[rows]], [weights[rows]], len(rows)) for rows in outcomes))

    @staticmethod
    def bytes_for(rows: int) -> int:
        return _BYTES_FOR_A_ROW * min(rows, EXACT_ROWS)

    def merge(self, other: "Ranking") -> "Ranking":
        return Ranking(self.no.merge(other.no), self.yes.merge(other.yes))

    def auc(self) -> float:
        """The chance that a yes row outranks a no row, where a tie counts as half."""
        (no, no_weights), (yes, yes_weights) = self.no.ordered(), self.yes.ordered()
        running = np.append(0.0, no_weights.cumsum())
        if not (running[-1] and yes_weights.sum()):
            return math.nan
        typical = np.median(np.abs(no[:: len(no) // 1000 + 1]))
        padded, total = np.append(no, np.nan), 0.0
        for span in spans(len(yes), SLICE_CELLS // 4):
            odds = yes[span]
            slack = _TIE * np.maximum(np.abs(np.nan_to_num(odds)), typical)
            first = no.searchsorted(odds - slack)
            last, highest = first.copy(), odds + slack
            tied = np.flatnonzero(~(padded[first] > highest))
            last[tied] = no.searchsorted(highest[tied], "right")
            total += (running[first] + running[last]) / running[-1] @ yes_weights[span]
        return float(total / yes_weights.sum()) / 2
