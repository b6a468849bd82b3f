"""scikit-learn's estimators."""

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge


def theta(model):
    return np.append(model.intercept_, model.coef_)


def ridge(X, y, alpha=0.0, solver="cholesky", **options):
    return theta(Ridge(alpha=alpha, solver=solver, **options).fit(X, y))


def linear_regression(X, y):
    # The default tolerance drops small singular values, and with them the right answer.
    return theta(LinearRegression(tol=1e-12).fit(X, y))
