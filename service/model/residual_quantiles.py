"""Prediction intervals for a model that has no standard errors, from its out-of-fold residuals."""

import operator
from functools import partial

import numpy as np

from fitline.options import PredictOptions
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms.term import Codes
from service.model.bad_export import require
from service.model.fold_errors import out_of_fold
from service.model.fold_fits import FoldFit
from service.model.intervals import Intervals
from service.model.predictor import Predictor
from service.runtime.errors import ConflictError
from solvers.linalg.arrays import Floats, Matrix
from solvers.rows.fading import Fading
from solvers.rows.splits import Folds, Holdout

_LEVELS = np.linspace(0, 1, 1001)
# So many rows fix an interval's coverage to about 0.1%.
_MOST_ROWS = 100_000


def residual_quantiles(
    rows: Dataset, folds: Folds, fits: dict[int, FoldFit], fading: Fading | None
) -> Floats | None:
    # Of faded rows, the last ones count. Otherwise it is a random choice.
    chosen = Holdout(folds.count, min(folds.count, _MOST_ROWS), None if fading else 0)
    pieces = rows.reduce_chunks(partial(_residuals, chosen, folds, fits, fading), operator.iadd)
    return _size_quantiles(*np.hstack([np.empty((2, 0)), *pieces]))


def _size_quantiles(sizes: Floats, weights: Floats) -> Floats | None:
    """Of the residuals' sizes, weighted. With equal weights they are R's type 7."""
    order = np.flatnonzero(weights)[sizes[weights > 0].argsort()]
    if not len(order) or not np.isfinite(sizes[order[-1]]):
        return None
    middles = weights[order].cumsum() - weights[order] / 2
    places = np.linspace(middles[0], middles[-1], len(_LEVELS))
    return np.maximum.accumulate(np.interp(places, middles, sizes[order]))


def _residuals(
    chosen: Holdout,
    folds: Folds,
    fits: dict[int, FoldFit],
    fading: Fading | None,
    start: int,
    chunk: Chunk,
) -> list[Floats]:
    among = chosen.mask(start, start + len(chunk))
    found = out_of_fold(folds, fits, fading, start, chunk, among)
    return [np.stack([np.abs(residuals), weights]) for _, residuals, weights in found]


def check_quantiles(quantiles: Floats, *, expected: bool) -> None:
    rising = bool((np.diff(quantiles, prepend=0.0) >= 0).all())
    require(expected and rising and len(quantiles) == len(_LEVELS), "its intervals are wrong")


class QuantileIntervals(Intervals):
    """Every row's is as wide as the next."""

    def __init__(self, quantiles: Floats) -> None:
        self._quantiles, self.nbytes = quantiles, quantiles.nbytes

    def check(self, options: PredictOptions) -> None:
        if options.interval == "confidence":
            raise ConflictError(
                "no_intervals",
                "A penalised or bounded model has no standard errors, and so no "
                "interval=confidence. Use interval=prediction.",
            )

    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        return np.full(values.shape[0], np.interp(options.level, _LEVELS, self._quantiles))
