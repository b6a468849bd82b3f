"""Fitline's solvers."""

import numpy as np

import solvers
from solvers.inference.intervals import Inference
from solvers.linalg.threads import blas_threads


def fit(X, y, **options):
    solution = solvers.fit(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def fit_every_step(X, y, **options):
    return fit(X, y, solver="gradient_descent", tolerance=0, **options)


def intervals(solution, X):
    with blas_threads(1):  # As in the server.
        widths = Inference(solution.system, solution.squared_error).half_widths(X, 0.95, True)
        fitted = solution.intercept + X @ solution.coefficients
    return np.column_stack([fitted - widths, fitted + widths])


intervals.prepare = lambda X, y: (solvers.fit(X, y), X)
