"""The area under the ROC curve, gathered block by block in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats

# An outcome with more log odds than this is thinned to half as many of its quantiles. That moves
# the AUC by under 1 / EXACT_ROWS, in any units and with any ties, and mostly by far less.
EXACT_ROWS = 1 << 21
_BYTES_FOR_A_ROW = 96
# BLAS rounds a row by its place in the block, so equal rows may differ by this share.
_TIE = 1e-13


@dataclass
class _Outcome:
    """Pieces that have two lines: the log odds of rows with one outcome, and their weights."""

    pieces: list[Floats]
    size: int

    def merge(self, other: "_Outcome") -> "_Outcome":
        self.pieces.extend(other.pieces)
        self.size += other.size
        if self.size > EXACT_ROWS:
            self.pieces = [_thinned(self.ordered(), EXACT_ROWS // 2)]
            self.size = self.pieces[0].shape[1]
        return self

    def ordered(self) -> Floats:
        """In ascending order, with equal log odds joined."""
        lines = np.hstack(self.pieces)
        lines = np.asarray(lines.take(lines[0].argsort(), axis=1))
        starts = np.flatnonzero(np.diff(lines[0], prepend=np.nan))
        if len(starts) == lines.shape[1]:
            return lines
        return np.stack([lines[0, starts], np.add.reduceat(lines[1], starts)])


def _thinned(ordered: Floats, count: int) -> Floats:
    if ordered.shape[1] <= count:
        return ordered
    running = ordered[1].cumsum()
    share = running[-1] / count
    chosen = running.searchsorted((np.arange(count) + 0.5) * share)
    return np.stack([ordered[0, chosen], np.full(count, share)])


@dataclass(frozen=True)
class Ranking:
    no: _Outcome
    yes: _Outcome

    @staticmethod
    def of(y: Floats, eta: Floats, weights: Floats) -> "Ranking":
        lines = np.stack([eta, weights])
        pieces = (lines.compress(y == outcome, axis=1) for outcome in (0, 1))
        return Ranking(*(_Outcome([piece], piece.shape[1]) for piece in pieces))

    @staticmethod
    def bytes_for(rows: int) -> int:
        return _BYTES_FOR_A_ROW * min(rows, EXACT_ROWS)

    def merge(self, other: "Ranking") -> "Ranking":
        return Ranking(self.no.merge(other.no), self.yes.merge(other.yes))

    def auc(self) -> float:
        """The chance that a yes row outranks a no row, where a tie counts as half."""
        no, yes = self.no.ordered(), self.yes.ordered()
        running = np.append(0.0, no[1].cumsum())
        if not (running[-1] and yes[1].sum()):
            return math.nan
        sizes = np.abs(np.nan_to_num(yes[0]))
        slack = _TIE * np.maximum(sizes, np.median(np.abs(no[0])))
        first, last = (
            no[0].searchsorted(yes[0] - slack),
            no[0].searchsorted(yes[0] + slack, "right"),
        )
        below = running[first] + running[last]
        return float(np.average(below / running[-1], weights=yes[1])) / 2
