"""Tables with groups, and each group's fit by statsmodels."""

import io

import numpy as np
import pandas as pd
import statsmodels.api as sm

from fitline import media
from tests.servers import expect
from tests.tables import send

FEATURES = ["a", "b"]


def stores(sizes, seed=0, first=0):
    """Shuffled rows. Each store has its own line and its own noise, whatever the seed."""
    rng = np.random.default_rng(seed)
    store = rng.permutation(first + np.repeat(np.arange(len(sizes)), sizes))
    a, b = rng.normal(size=(2, len(store))) * [[1], [20]] + [[5], [300]]
    y = 10 * np.sin(store) + (2 + np.cos(store)) * a + 0.1 * np.sin(3 * store) * b
    noise = (1 + store % 3) * rng.normal(size=len(store))
    return pd.DataFrame({"store": store, "a": a, "b": b, "y": y + noise})


def post(server, path, frame, form="parquet", **query):
    table = frame.astype(object).where(frame.notna(), None).to_dict("list")
    return send(server, path, table, form, **query)


def fit(server, frame, form="parquet", **options):
    return expect(
        post(server, "/fit", frame, form, **{"target": "y", "group_by": "store"} | options), 201
    )


def append(server, name, frame, form="parquet", **options):
    return expect(post(server, f"/models/{name}/append", frame, form, **options), 201)


def predict(server, model, frame, form="parquet", **options):
    return expect(post(server, "/predict", frame, form, model=model, **options), 200)


def coefficients(server, model, **query):
    headers = {"Accept": media.PARQUET}
    reply = server.http.get(f"/models/{model}/coefficients", params=query, headers=headers)
    assert reply.status_code == 200, reply.text
    return pd.read_parquet(io.BytesIO(reply.content))


def with_ones(frame, features=FEATURES):
    return frame.assign(const=1.0)[["const", *features]]


def alone(rows, weights=1.0):
    return sm.WLS(rows.y, with_ones(rows), weights=weights).fit()


def fitted_alone(training, rows):
    """Each row's prediction by the least-squares line of its store."""
    X, y, keys = with_ones(training).to_numpy(), training.y.to_numpy(), training.store.to_numpy()
    lines = {key: np.linalg.lstsq(X[keys == key], y[keys == key])[0] for key in set(rows.store)}
    return np.vecdot(with_ones(rows).to_numpy(), np.array([lines[key] for key in rows.store]))


def assert_close(actual, expected, rtol=1e-9):
    actual, expected = (np.array(each, float) for each in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)


def summary(server, model, **query):
    return expect(server.http.get(f"/models/{model}/summary", params=query), 200)


def column(summary, name):
    return [row[name] for row in summary["estimates"]]


def assert_same_tables(actual, expected, rtol=1e-9):
    pd.testing.assert_frame_equal(actual, expected, rtol=rtol, atol=rtol)
