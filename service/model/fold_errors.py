"""The errors of least squares' folds, each on its own rows."""

import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.model.fold_fits import FoldFit
from service.model.scoring import defined, fit_metrics, row_weights
from solvers.inference.cross_validation import FoldSummaries
from solvers.linalg.arrays import Floats, Mask
from solvers.rows.fading import Fading
from solvers.rows.splits import Folds
from solvers.summary.moments import Moments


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
    if lacking := {fold: fit for fold, fit in fits.items() if fit.squared_error is None}:
        errors += rows.reduce_chunks(partial(_errors, folds, lacking, fading), operator.add)
    errors[list(fits)] += [fit.squared_error or 0.0 for fit in fits.values()]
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
