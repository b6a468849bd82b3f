"""Choosing the lasso by k-fold cross-validation, from the folds' summaries alone."""

from collections.abc import Callable, Sequence

import numpy as np

from solvers.algorithms.penalized import penalized_terms
from solvers.linalg.arrays import Floats, column_norms
from solvers.linalg.threads import ordered_map
from solvers.solution import LassoPath, Options
from solvers.summary.lasso import Lasso
from solvers.summary.summary import Summary

# As scikit-learn's LassoCV.
_POINTS, _LEAST_SHARE = 100, 1e-3
# With fewer, threads would only wait for the GIL.
_THREADED_TERMS = 200


def lasso_path(
    whole: Summary,
    folds: Sequence[int],
    split: Callable[[int], tuple[Summary, Summary]],
    options: Options,
) -> LassoPath:
    """`split` gives a fold's training rows and its own. Folds keep lasso / weight the same."""
    largest = _lasso(whole, options).largest() or 1.0
    lassos = np.geomspace(largest, _LEAST_SHARE * largest, _POINTS)

    def scored(fold: int) -> tuple[Floats, float]:
        training, held = split(fold)
        share = training.centre.weight / whole.centre.weight
        return _errors(training, held, lassos * share, options), held.centre.weight

    each = ordered_map(scored, folds) if whole.terms >= _THREADED_TERMS else map(scored, folds)
    errors, weights = zip(*each, strict=True)
    return LassoPath(lassos, np.sum(errors, axis=0) / sum(weights))


def _lasso(summary: Summary, options: Options) -> Lasso:
    system, limits = options.system(summary), options.limits(summary.terms)
    return Lasso(system, penalized_terms(system, options), options.ridge, limits)


def _errors(training: Summary, held: Summary, lassos: Floats, options: Options) -> Floats:
    lasso = _lasso(training, options)
    slopes = lasso.terms.to_working @ lasso.path(lassos).T
    lines = np.vstack([-slopes, np.ones(len(lassos))])
    mean = held.centre.mean
    biases = (mean.minus(training.centre.mean) if options.fit_intercept else mean.high) @ lines
    errors: Floats = column_norms(held.factor @ lines) ** 2 + held.centre.weight * biases**2
    return errors
