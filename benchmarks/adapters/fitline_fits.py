"""Fitline's solvers."""

import numpy as np

import solvers


def fit(X, y, **options):
    solution = solvers.fit(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def fit_every_step(X, y, **options):
    return fit(X, y, solver="gradient_descent", tolerance=0, **options)
