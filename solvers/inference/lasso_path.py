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
from solvers.summary.summary import Summary

# As scikit-learn's LassoCV.
_POINTS, _LEAST_SHARE = 100, 1e-3
# With fewer, threads would only wait for the GIL.
_THREADED_TERMS = 200


def lasso_path(whole: Summary, folds: Iterable[Fold], options: Options) -> LassoPath:
    largest = _lasso(whole, options).largest() or 1.0
    lassos = np.geomspace(largest, _LEAST_SHARE * largest, _POINTS)
    mapped = ordered_map if whole.terms >= _THREADED_TERMS else map
    errors, weights = zip(*mapped(partial(_errors, lassos), folds), strict=True)
    return LassoPath(lassos, np.sum(errors, axis=0) / sum(weights))


def _lasso(summary: Summary, options: Options) -> Lasso:
    system, limits = options.system(summary), options.limits(summary.terms)
    return Lasso(system, penalized_terms(system, options), options.ridge, limits)


def _errors(lassos: Floats, fold: Fold) -> tuple[Floats, float]:
    """The fold's squared error at each lasso, and its weight."""
    training, held, options = fold.changed(fold.training), fold.changed(fold.held), fold.options
    lasso = _lasso(training, options)
    slopes = lasso.terms.to_working @ lasso.path(lassos * fold.share).T
    lines = np.vstack([-slopes, np.ones(len(lassos))])
    mean = held.centre.mean
    biases = (mean.minus(training.centre.mean) if options.fit_intercept else mean.high) @ lines
    weight = held.centre.weight
    return column_norms(held.factor @ lines) ** 2 + weight * biases**2, weight
