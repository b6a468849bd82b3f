"""Cross-validation of least squares, from one summary for each fold."""

import operator
from functools import partial

import numpy as np

from service.design.matrix import Design
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from solvers.inference.cross_validation import FoldSummaries
from solvers.linalg.arrays import Floats, Mask
from solvers.rows.fading import Fading
from solvers.rows.splits import Folds
from solvers.solution import Options

# A level with a smaller share of the weight than this is absent, up to rounding.
_NO_SHARE = 1e-13


def cross_validated_error(
    rows: Dataset, summaries: FoldSummaries, folds: Folds, options: Options, fading: Fading | None
) -> tuple[float, float | None]:
    """The mean squared error and R² of all the out-of-fold predictions, pooled."""
    error, lacking = 0.0, {}
    for fold, summary in enumerate(summaries.folds):
        solution = summaries.leave_out(fold, options)
        design = Design(rows.design.formula, solution.means)
        absent = {j: shares < _NO_SHARE for j, shares in design.levels.shares.items()}
        if any(levels.any() for levels in absent.values()):
            lacking[fold] = design, solution.working, absent
        else:
            error += summary.squared_error(solution.working[0], solution.working[1:])
    if lacking:
        task = partial(_averaged_error, folds, lacking, fading)
        error += rows.reduce_chunks(task, operator.add)
    whole, _ = summaries.whole
    total = float(whole.factor[:, -1] @ whole.factor[:, -1])
    return error / whole.centre.weight, 1 - error / total if total else None


def _averaged_error(
    folds: Folds,
    lacking: dict[int, tuple[Design, Floats, dict[int, Mask]]],
    fading: Fading | None,
    start: int,
    chunk: Chunk,
) -> float:
    """Score the folds that hold every row of some level, which a refit would not have seen."""
    error, labels = 0.0, folds.labels(start, start + len(chunk))
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    if fading is not None:
        weights = weights * fading.weights(folds.count, start, start + len(chunk))
    for fold, (design, theta, absent) in lacking.items():
        rows = chunk.take(labels == fold)
        codes = design.codes(rows)
        for j, levels in absent.items():
            codes[j][levels[codes[j]]] = len(levels)
        residuals = design.target(rows) - design.times(theta)(rows.values, codes)
        error += float(residuals**2 @ weights[labels == fold])
    return error
