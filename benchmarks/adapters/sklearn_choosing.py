"""Choosing between models with pandas and scikit-learn."""

import numpy as np
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

from benchmarks.adapters.library_app import read_frame

_METRICS = (
    metrics.root_mean_squared_error,
    metrics.mean_absolute_error,
    metrics.median_absolute_error,
    metrics.max_error,
    metrics.r2_score,
    metrics.explained_variance_score,
    metrics.mean_absolute_percentage_error,
)
# Pairs of features and estimator.
_models = []


def _fit(X, y):
    return Ridge(alpha=0.0, solver="cholesky").fit(X, y)


def forward_folds(frame, folds):
    if not frame["t"].is_monotonic_increasing:
        frame = frame.sort_values("t", kind="stable")
    X, y = frame.drop(columns=["t", "y"]).to_numpy(), frame["y"].to_numpy()
    errors = []
    for _, test in TimeSeriesSplit(folds).split(X):
        # Slices, since `cross_val_score` would copy each fold's rows first.
        held = slice(test[0], test[-1] + 1)
        model = _fit(X[: held.start], y[: held.start])
        errors.append(metrics.root_mean_squared_error(y[held], model.predict(X[held])))
    return np.append(errors, _fit(X, y).coef_)


def fit_each(frame, feature_lists):
    _models[:] = [(each, _fit(frame[each].to_numpy(), frame["y"])) for each in feature_lists]
    return len(_models)


def rank(frame):
    actual, scores = frame["y"].to_numpy(), []
    for features, model in _models:
        predicted = model.predict(frame[features].to_numpy())
        scores.append([score(actual, predicted) for score in _METRICS])
    return np.array(sorted(scores))[:, :3]


forward_folds.read = fit_each.read = rank.read = lambda body: (read_frame(body),)
