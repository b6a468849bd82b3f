"""statsmodels' OLS."""

import numpy as np
from statsmodels.regression.linear_model import OLS


def _with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def _ols(X, y):
    # The default pseudo-inverse is faster than its QR. `hasconst` spares a search for the ones.
    return OLS(y, _with_ones(X), hasconst=True).fit()


def fit(X, y):
    return _ols(X, y).params


def fit_and_summary(X, y):
    """Only the figures that Fitline's summary has: `summary()` would add residual tests."""
    result = _ols(X, y)
    _ = result.pvalues, result.conf_int(), result.rsquared_adj, result.f_pvalue, result.aic
    return result.tvalues


def intervals(result, X):
    return result.get_prediction(_with_ones(X)).conf_int(obs=True)


intervals.prepare = lambda X, y: (_ols(X, y), X)
