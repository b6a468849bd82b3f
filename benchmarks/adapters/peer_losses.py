"""The peers' logistic, Poisson and Huber fits. Each imports only what its environment has."""

from functools import cache

import numpy as np


@cache
def _pools():
    """Looking for the libraries takes milliseconds, so it is done once, in the warm-up."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _theta(model, X, y, threads):
    with _pools().limit(limits=threads, user_api="blas"):
        model.fit(X, y)
    return np.append(model.intercept_, model.coef_)


def sklearn(X, y, loss, solver, tol, threads):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    if loss == "logistic":
        return _theta(LogisticRegression(C=np.inf, solver=solver, tol=tol), X, y, threads)
    return _theta(PoissonRegressor(alpha=0, solver=solver, tol=tol), X, y, threads)


def glum(X, y, loss, solver, tol, threads):
    from glum import GeneralizedLinearRegressor

    family = "binomial" if loss == "logistic" else loss
    model = GeneralizedLinearRegressor(family=family, alpha=0, solver=solver, gradient_tol=tol)
    return _theta(model, X, y, threads)


def huber_regressor(X, y, threads):
    from sklearn.linear_model import HuberRegressor

    return _theta(HuberRegressor(alpha=0), X, y, threads)


def rlm(X, y):
    from statsmodels.robust.robust_linear_model import RLM

    # By default it waits for the deviance, a sum over every row, to settle to 1e-8.
    return RLM(y, np.column_stack([np.ones(len(X)), X])).fit(conv="coefs", tol=1e-8).params
