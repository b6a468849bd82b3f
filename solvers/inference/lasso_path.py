"""Choosing the lasso by k-fold cross-validation, from the folds' summaries alone."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from solvers.algorithms.penalized import penalized_terms
from solvers.inference.fold import Fold
from solvers.linalg.arrays import Floats, column_norms
from solvers.linalg.threads import ordered_map
from solvers.solution import LassoPath, Options
from solvers.summary.lasso import Lasso
from solvers.summary.moments import Centre
from solvers.summary.summary import Summary

# As scikit-learn's LassoCV.
_POINTS, _LEAST_SHARE = 100, 1e-3
# With fewer, threads would only wait for the GIL.
_THREADED_TERMS = 200


def lasso_path(whole: Summary, folds: Iterable[Fold], options: Options) -> LassoPath:
    largest = _lasso(whole, options).largest() or 1.0
    lassos = np.geomspace(largest, _LEAST_SHARE * largest, _POINTS)
    mapped = ordered_map if whole.terms >= _THREADED_TERMS else map
    errors, weight = np.zeros(_POINTS), 0.0
    for fold, training, slopes in mapped(partial(_solved, lassos), folds):
        errors += _errors(fold, training, slopes)
        weight += fold.held.centre.weight
    return LassoPath(lassos, errors / weight)


def _lasso(summary: Summary, options: Options) -> Lasso:
    system, limits = options.system(summary), options.limits(summary.terms)
    return Lasso(system, penalized_terms(system, options), options.ridge, limits)


def _solved(lassos: Floats, fold: Fold) -> tuple[Fold, Centre, Floats]:
    """With the centre of its training rows, and a column of slopes for each lasso."""
    training = fold.changed(fold.training)
    lasso = _lasso(training, fold.options)
    return fold, training.centre, lasso.terms.to_working @ lasso.path(lassos * fold.share).T


def _errors(fold: Fold, training: Centre, slopes: Floats) -> Floats:
    lines, centred = np.vstack([-slopes, np.ones(_POINTS)]), fold.options.fit_intercept
    if fold.errors_of is not None:
        return fold.errors_of(
            fold.unchanged(np.vstack([training.mean.high @ lines * centred, slopes]))
        )
    held = fold.changed(fold.held)
    mean = held.centre.mean
    biases = (mean.minus(training.mean) if centred else mean.high) @ lines
    errors: Floats = column_norms(held.factor @ lines) ** 2 + held.centre.weight * biases**2
    return errors
