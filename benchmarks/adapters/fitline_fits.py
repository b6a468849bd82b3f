"""Fitline's solvers. Any standard errors follow the coefficients."""

import numpy as np

import solvers
from solvers.inference.intervals import Inference
from solvers.linalg.threads import blas_threads


def fit(X, y, **options):
    solution = solvers.fit(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def fit_every_step(X, y, **options):
    return fit(X, y, solver="gradient_descent", tolerance=0, **options)


def fit_loss(X, y, loss, **options):
    solution = getattr(solvers, f"fit_{loss}")(X, y, **options)
    return np.r_[solution.intercept, solution.coefficients, solution.std_errors]


def fit_groups(X, y, keys, **options):
    return solvers.fit_groups(X, y, keys, **options).fits.theta


def fit_panel(X, y, unit, period):
    found = solvers.fit_panel(X, y, absorb=[unit, period], cluster=[unit])
    return np.append(found.coefficients, found.std_errors)


fit_groups.prepare = fit_panel.prepare = lambda *inputs: inputs


def intervals(solution, X):
    with blas_threads(1):  # As in the server.
        widths = Inference(solution.system, solution.squared_error).half_widths(X, 0.95, True)
        fitted = solution.intercept + X @ solution.coefficients
    return np.column_stack([fitted - widths, fitted + widths])


intervals.prepare = lambda X, y: (solvers.fit(X, y), X)
