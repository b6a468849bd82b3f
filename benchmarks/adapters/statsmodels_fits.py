"""statsmodels' OLS."""

import numpy as np
from statsmodels.regression.linear_model import OLS


def _with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def ols(X, y):
    # The default pseudo-inverse is faster than its QR. `hasconst` spares a search for the ones.
    return OLS(y, _with_ones(X), hasconst=True).fit()


def fit(X, y):
    return ols(X, y).params


def intervals(result, X):
    return result.get_prediction(_with_ones(X)).conf_int(obs=True)


intervals.prepare = lambda X, y: (ols(X, y), X)
