"""scikit-learn's estimators."""

import numpy as np
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, Ridge


def theta(model):
    return np.append(model.intercept_, model.coef_)


def ridge(X, y, alpha=0.0, solver="cholesky", **options):
    return theta(Ridge(alpha=alpha, solver=solver, **options).fit(X, y))


def linear_regression(X, y, **options):
    # The default tolerance drops small singular values, and with them the right answer.
    return theta(LinearRegression(tol=1e-12, **options).fit(X, y))


def tuned_lasso(X, y, **options):
    return theta(LassoCV(cv=5, precompute=True, **options).fit(X, y))


def non_negative_lasso(X, y, tol):
    """With next to no penalty, this is least squares by descent on the Gram matrix."""
    return theta(Lasso(alpha=1e-12, positive=True, precompute=True, tol=tol).fit(X, y))
