"""Coefficients, then their errors, with unit and period absorbed and clusters by unit."""

import numpy as np

from solvers.absorbing.in_memory import fit_panel


def fit(X, y, unit, period):
    found = fit_panel(X, y, absorb=[unit, period], cluster=[unit])
    return np.append(found.coefficients, found.std_errors)


fit.prepare = lambda *columns: columns
