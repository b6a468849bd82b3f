"""Choosing between models with pandas and scikit-learn, starting from a file."""

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

_METRICS = (
    metrics.root_mean_squared_error,
    metrics.mean_absolute_error,
    metrics.median_absolute_error,
    metrics.max_error,
    metrics.r2_score,
    metrics.explained_variance_score,
    metrics.mean_absolute_percentage_error,
)


def _read(path):
    return pd.read_csv(path, engine="pyarrow") if path.endswith("csv") else pd.read_parquet(path)


def _fit(X, y):
    return Ridge(alpha=0.0, solver="cholesky").fit(X, y)


def forward_folds(path, folds):
    frame = _read(path)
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


forward_folds.prepare = lambda *inputs: inputs


def rank(path, models):
    frame = _read(path)
    actual, scores = frame["y"].to_numpy(), []
    for features, model in models:
        predicted = model.predict(frame[features].to_numpy())
        scores.append([score(actual, predicted) for score in _METRICS])
    return np.array(sorted(scores))[:, :3]


def _fit_each(path, feature_lists):
    frame = _read(path)
    return path, [(each, _fit(frame[each].to_numpy(), frame["y"])) for each in feature_lists]


rank.prepare = _fit_each
