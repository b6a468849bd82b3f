"""A formula from a raw table to a model, and from a raw record to a prediction."""

from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import sparse

from benchmarks.harness import answers, environments, formats, protocols, servers
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.load import throughput
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.workers import save_inputs, time_call

FORMULA = "log(sales) ~ log(price) * store + spline(temp, 4) + hour_of_week(t) + month(t)"
TITLE = "Formulas"
METHOD = f"""
The formula is `{FORMULA}`, which has 205 terms. Fitline's time includes the upload and storing the
model. The peers read the same Parquet file with pandas, in process; pyfixest absorbs the three
categories. Each store's price elasticity is checked. Predictions are loaded as in the serving
group, with one record whose time is ISO text. The plain request is one row of 20 numbers.
"""

_STORES, _SERVED_ROWS = 12, 20_000
_PIPELINE, _PLAIN = "scikit-learn pipeline", "a plain /predict"


def _table(bench, rows):
    """The rows, their price elasticities and their fitted values."""
    rng = bench.rng(rows)
    seconds, store = (
        rng.integers(1_600_000_000, 1_700_000_000, rows),
        rng.integers(_STORES, size=rows),
    )
    # Whole degrees, so that a sample has the same quartiles as all the rows.
    price, temp = rng.lognormal(1, 0.4, rows), rng.normal(12, 9, rows).round()
    moments, knots = seconds.astype("datetime64[s]"), np.quantile(temp, np.linspace(0, 1, 5))
    cubes = [np.maximum(temp - knot, 0) ** 3 for knot in knots]
    bends = [
        (cube - cubes[-1]) / (knots[-1] - k) for cube, k in zip(cubes, knots[:-1], strict=False)
    ]
    spline = np.column_stack([temp, *((bend - bends[-1]) / 100 for bend in bends[:-1])]) / 10
    levels = [store, (seconds // 3600 + 72) % 168, moments.astype("datetime64[M]").astype(int) % 12]
    stores, *calendar = (
        sparse.csr_array((np.ones(rows), (np.arange(rows), codes)))[:, 1:] for codes in levels
    )
    logs = np.log(price)[:, None]
    X = sparse.hstack([logs, stores * logs, np.ones((rows, 1)), spline, stores, *calendar], "csr")
    y = X @ rng.normal(0, 0.3, X.shape[1]) + rng.normal(0, 0.2, rows)
    gram = (X.T @ X).toarray()
    theta = np.linalg.solve(gram, X.T @ y)
    theta += np.linalg.solve(gram, X.T @ (y - X @ theta))
    names = pa.array([f"store {code:02}" for code in range(_STORES)]).take(store)
    columns = {"price": price, "store": names, "temp": temp, "t": moments, "sales": np.exp(y)}
    return pa.table(columns), theta[:_STORES], np.exp(X @ theta)


def _fit(server, file):
    model = orjson.loads(server.upload("/fit", file, name="raw", formula=FORMULA))
    pairs = zip(model["terms"], model["coefficients"], strict=True)
    return [slope for term, slope in pairs if "price" in term]


def _from_parquet(bench):
    table, expected, _ = _table(bench, bench.size(1_000_000, _SERVED_ROWS))
    file = formats.write(bench.folder, "Parquet", table)
    server = servers.running(bench, OURS)
    server.reset_peak()
    ours = bench.time(partial(_fit, server, file), partial(answers.check, expected=expected))
    ours.peak_mib = server.peak_mib()
    save_inputs(bench, file, formats.write(bench.new_folder(), "Parquet", table[:5000]))
    peers = {
        name: partial(time_call, bench, "pyfixest", f"formula_fits.{name}", expected)
        for name in ("pyfixest", "statsmodels")
    }
    cell = Cell("s", {OURS: ours} | bench.peers(peers))
    return cell.expect_speedup(50, "statsmodels").expect_speedup(5, "pyfixest")


def _one_record(bench):
    table, _, fitted = _table(bench, _SERVED_ROWS)
    file = formats.write(folder := bench.new_folder(), "Parquet", table)
    [record] = table[:1].drop_columns("sales").to_pylist()
    body = {"model": "raw", "records": [record | {"t": record["t"].isoformat()}]}
    check = partial(answers.check, tolerance=answers.PREDICTION_TOLERANCE)
    raw = protocols.json_traffic("/predict", body, partial(check, expected=fitted[:1]))
    X, slopes = bench.rng(20).normal(size=(100, 20)), np.arange(20.0)
    plain = protocols.rows_json(X[:1], partial(check, expected=X[:1] @ slopes))

    def pipeline():
        command = environments.adapter_command("plain", "pipeline_app")
        peer = bench.enter_context(servers.Server(command, folder, "/ready", core=SERVER_CORE))
        return throughput(bench, peer, raw)

    server = bench.enter_context(servers.fitline(bench.new_folder(), SERVER_CORE))
    _fit(server, file)
    server.post_json("/fit", name="model", X=X, y=X @ slopes)
    figures = {OURS: throughput(bench, server, raw), _PLAIN: throughput(bench, server, plain)}
    cell = Cell("req/s", figures | bench.peers({_PIPELINE: pipeline}))
    return cell.expect_own_speedup(0.5, _PLAIN).expect_speedup(5, _PIPELINE)


def plans(bench):
    yield "a formula of 205 terms, 1,000,000 rows of Parquet", partial(_from_parquet, bench)
    yield "/predict 1 raw record through that formula", partial(_one_record, bench)
