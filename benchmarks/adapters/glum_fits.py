"""glum."""

from glum import GeneralizedLinearRegressor

from benchmarks.adapters.sklearn_fits import theta


def fit(X, y):
    return theta(GeneralizedLinearRegressor(family="normal", alpha=0, solver="irls-ls").fit(X, y))
