"""A demand curve for each store, with a spline of the weather and the calendar: 205 terms."""

import numpy as np
import pyarrow as pa
from pyarrow import compute
from scipy import sparse

from benchmarks.adapters.numpy_models import natural_spline
from benchmarks.problems import Library, Problem

FORMULA = "log(y) ~ log(price) * store + spline(temp, 4) + hour_of_week(t) + month(t)"


def _elasticities(table):
    return table.filter(compute.match_substring(table["term"], "price"))["estimate"].to_numpy()


def demand(rng, rows, stores=12):
    seconds = rng.integers(1_600_000_000, 1_700_000_000, rows)
    store, moments = rng.integers(stores, size=rows), seconds.astype("datetime64[s]")
    # Whole degrees, so that a sample has the same quartiles as all the rows.
    price, temp = rng.lognormal(1, 0.4, rows), rng.normal(12, 9, rows).round()
    knots = np.quantile(temp, np.linspace(0, 1, 5))
    codes = [store, (seconds // 3600 + 72) % 168, moments.astype("datetime64[M]").astype(int) % 12]
    by_store, *calendar = (
        sparse.csr_array((np.ones(rows), (np.arange(rows), each)))[:, 1:] for each in codes
    )
    logs, ones = np.log(price)[:, None], np.ones((rows, 1))
    blocks = [logs, by_store * logs, ones, by_store, natural_spline(temp, knots), *calendar]
    X = sparse.hstack(blocks, "csr")
    y = X @ rng.normal(0, 0.3, X.shape[1]) + rng.normal(0, 0.2, rows)
    gram = (X.T @ X).toarray()
    theta = np.linalg.solve(gram, X.T @ y)
    theta += np.linalg.solve(gram, X.T @ (y - X @ theta))
    slope, slopes, level, levels, curve, hours, months = np.split(
        theta, np.cumsum([block.shape[1] for block in blocks[:-1]])
    )
    names = [f"store {code:02}" for code in range(stores)]
    texts = pa.array(names).take(store)
    return Problem(
        columns={"price": price, "store": texts, "temp": temp, "t": moments, "y": np.exp(y)},
        options={"formula": FORMULA},
        peers={"pyfixest": Library("pyfixest", "formula_fits.pyfixest")},
        estimates=theta[:stores],
        fitted=np.exp(X @ theta),
        listed=_elasticities,
        model=lambda: {
            "kind": "demand",
            "stores": names,
            "elasticities": slope + np.append(0, slopes),
            "levels": level + np.append(0, levels),
            "knots": knots,
            "curve": curve,
            "hours": np.append(0, hours),
            "months": np.append(0, months),
        },
    )
