"""Cross-validation of least squares, from one summary for each fold."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.model.scoring import defined, fit_metrics, row_weights
from solvers.inference.cross_validation import FoldSummaries
from solvers.linalg.arrays import Floats, Mask
from solvers.rows.fading import Fading
from solvers.rows.splits import Folds
from solvers.solution import Options
from solvers.summary.moments import Moments

# A level with a smaller share of the weight than this is absent, up to rounding.
_NO_SHARE = 1e-13


@dataclass(frozen=True)
class FoldFit:
    """The line through a fold's training rows."""

    design: Design
    theta: Floats
    # For each category, the levels that those rows lack. They get the average.
    absent: dict[int, Mask]

    def residuals(self, chunk: Chunk) -> Floats:
        codes = self.design.codes(chunk)
        for j, levels in self.absent.items():
            codes[j][levels[codes[j]]] = len(levels)
        return self.design.target(chunk) - self.design.times(self.theta)(chunk.values, codes)


def fold_fits(rows: Dataset, summaries: FoldSummaries, options: Options) -> dict[int, FoldFit]:
    fits = {}
    for fold in summaries.split.scored:
        solution = summaries.leave_out(fold, options)
        design = Design(rows.design.formula, solution.means)
        absent = {j: shares < _NO_SHARE for j, shares in design.levels.shares.items()}
        fits[fold] = FoldFit(design, solution.working, {j: a for j, a in absent.items() if a.any()})
    return fits


def out_of_fold(
    folds: Folds,
    fits: dict[int, FoldFit],
    fading: Fading | None,
    start: int,
    chunk: Chunk,
    among: Mask | bool = True,
) -> Iterator[tuple[int, Floats, Floats]]:
    """Each of those folds, with the residuals and weights of its rows in this chunk."""
    labels = folds.labels(start, start + len(chunk))
    weights = row_weights(chunk, fading, folds.count, start)
    for fold, fit in fits.items():
        if (members := (labels == fold) & among).any():
            yield fold, fit.residuals(chunk.take(members)), weights[members]


def cross_validated_error(
    rows: Dataset, summaries: FoldSummaries, fits: dict[int, FoldFit], fading: Fading | None
) -> dict[str, Any]:
    """The metrics of all the out-of-fold predictions together, and each fold's RMSE."""
    folds, parts = summaries.split, [summaries.folds[fold] for fold in fits]
    errors = np.zeros(folds.parts)
    if lacking := {fold: fit for fold, fit in fits.items() if fit.absent}:
        errors += rows.reduce_chunks(partial(_errors, folds, lacking, fading), operator.add)
    for (fold, fit), part in zip(fits.items(), parts, strict=True):
        errors[fold] += 0 if fit.absent else part.squared_error(fit.theta[0], fit.theta[1:])
    scored = reduce(Moments.merge, (Moments(p.centre, (p.factor**2).sum(axis=0)) for p in parts))
    error, total = float(errors.sum()), float(scored.squares[-1])
    with np.errstate(all="ignore"):
        each = np.sqrt(errors[folds.scored] / [part.centre.weight for part in parts])
    pooled = fit_metrics(error / scored.centre.weight, 1 - error / total if total else None)
    return pooled | {"folds": list(map(defined, each))}


def _errors(
    folds: Folds, fits: dict[int, FoldFit], fading: Fading | None, start: int, chunk: Chunk
) -> Floats:
    errors = np.zeros(folds.parts)
    for fold, residuals, weights in out_of_fold(folds, fits, fading, start, chunk):
        errors[fold] = residuals**2 @ weights
    return errors
