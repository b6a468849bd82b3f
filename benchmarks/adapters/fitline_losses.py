"""Fitline's other losses. Each call works out the standard errors too."""

import numpy as np

import solvers


def fit(X, y, loss, **options):
    solution = getattr(solvers, f"fit_{loss}")(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def errors(X, y, loss, **options):
    return getattr(solvers, f"fit_{loss}")(X, y, **options).std_errors
