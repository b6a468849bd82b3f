"""scikit-learn's cross-validated lasso."""

from sklearn.linear_model import LassoCV

from benchmarks.adapters.sklearn_fits import theta


def tuned(X, y, **options):
    return theta(LassoCV(cv=5, precompute=True, **options).fit(X, y))
