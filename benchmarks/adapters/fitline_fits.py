"""Fitline's solvers."""

import numpy as np

import solvers
from solvers.inference import Inference


def fit(X, y, **options):
    solution = solvers.fit(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def fit_every_step(X, y, **options):
    return fit(X, y, solver="gradient_descent", tolerance=0, **options)


def intervals(solution, X):
    widths = Inference(solution.system, solution.squared_error).half_widths(X, 0.95, True)
    return (solution.intercept + X @ solution.coefficients)[:, None] + np.outer(widths, [-1, 1])


intervals.prepare = lambda X, y: (solvers.fit(X, y), X)
