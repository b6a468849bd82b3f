"""Each kind of model as a few lines of NumPy, for Triton and for the library app.

A model is a dict of arrays. Keys are whole numbers from 0, so they index those arrays directly.
"""

from functools import cache

import numpy as np

_MEANS = {"logistic": lambda line: 1 / (1 + np.exp(-line)), "poisson": np.exp}


def natural_spline(x, knots):
    cubes = np.maximum(x[:, None] - knots, 0)
    cubes = cubes * cubes * cubes
    bends = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, (bends[:, :-1] - bends[:, -1:]) / 100]) / 10


def _line(theta, loss="squared"):
    intercept, slopes, mean = theta[0], theta[1:], _MEANS.get(str(loss))
    if mean:
        return lambda X: mean(X @ slopes + intercept)
    return lambda X: X @ slopes + intercept


def _groups(lines):
    def predict(X):
        own = lines.take(X[:, -1].astype(int), axis=0)
        return own[:, 0] + np.einsum("ij,ij->i", X[:, :-1], own[:, 1:])

    return predict


def _panel(slopes, units, periods):
    return lambda X: (
        X[:, :-2] @ slopes + units[X[:, -2].astype(int)] + periods[X[:, -1].astype(int)]
    )


def _demand(stores, elasticities, levels, knots, curve, hours, months):
    codes = {name.encode(): code for code, name in enumerate(stores.tolist())}

    def predict(price, store, temp, t):
        price, store, temp, t = price.ravel(), store.ravel(), temp.ravel(), t.ravel()
        if store.dtype == object:  # Triton's text.
            store, t = [codes[name] for name in store], t.astype("S").astype("datetime64[s]")
        # The first hour of 1970 is hour 72 of its week.
        calendar = hours[(t.astype("datetime64[h]").astype(int) + 72) % 168]
        calendar += months[t.astype("datetime64[M]").astype(int) % 12]
        weather = natural_spline(temp, knots) @ curve
        return np.exp(elasticities[store] * np.log(price) + levels[store] + weather + calendar)

    return predict


@cache
def load(path):
    """The model's arrays, and a function from its inputs to predictions."""
    arrays = dict(np.load(path))
    make = {"line": _line, "groups": _groups, "panel": _panel, "demand": _demand}
    return arrays, make[str(arrays.pop("kind"))](**arrays)


def predict_table(table, path):
    import pyarrow as pa
    from pyarrow import compute

    arrays, predict = load(path)
    if "stores" not in arrays:
        return predict(table.to_pandas().to_numpy(float))
    store = compute.index_in(table["store"], pa.array(arrays["stores"]))
    return predict(
        *(each.to_numpy() for each in (table["price"], store, table["temp"], table["t"]))
    )


def _read_stream(body):
    import pyarrow as pa

    return (pa.ipc.open_stream(body).read_all(),)


predict_table.read = _read_stream
