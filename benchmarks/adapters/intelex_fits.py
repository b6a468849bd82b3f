"""scikit-learn-intelex."""

from sklearnex.linear_model import LinearRegression

from benchmarks.adapters.sklearn_fits import theta


def fit(X, y):
    return theta(LinearRegression().fit(X, y))
