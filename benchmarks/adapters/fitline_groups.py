"""Fitline's fit for each group."""

from solvers import fit_groups


def fit(X, y, keys, **options):
    return fit_groups(X, y, keys, **options).fits.theta


fit.prepare = lambda *inputs: inputs
