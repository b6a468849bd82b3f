"""Grouped models over HTTP: a stored fit, predictions, intervals and one-row appends."""

import sqlite3
from contextlib import closing
from functools import partial
from statistics import fmean

import numpy as np
import pyarrow as pa
from scipy import stats

from benchmarks.groups import groups
from benchmarks.harness import answers, data, formats, interfaces, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell, Figure
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.timing import timed
from fitline import media

TITLE = "Groups over HTTP"
METHOD = """
The fit is timed from the first byte sent until the model is on disk, and every group's line is then
checked. polars-ds gets the same upload and stores its lines too. Predictions are set beside those
of a model without groups, on a server pinned to one core. Intervals are for the training rows, in
random order, as Parquet in and Arrow out. An append's figures are means over 200
appends to different groups, with every version kept, and its time includes the first prediction
after it.
"""

_FEWER, _PLAIN = "1,000 groups", "predictions alone"
_APPENDS, _QUICK_APPENDS = 200, 5


def _fit(bench):
    return interfaces.over_http(bench, groups.problem(bench, 10_000, 1_000_000, 5))


@shared
def _many_groups(bench):
    return groups.problem(bench, 100_000, 2_000_000, 5)


def _predict(bench):
    return interfaces.beside_linear(bench, _many_groups(bench))


def _upper_limits(problem):
    (X, y, keys), limits = problem.arrays, problem.fitted.copy()
    for rows in np.split(keys.argsort(), np.bincount(keys).cumsum()[:-1]):
        basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), X[rows]])).Q
        spare = len(rows) - basis.shape[1]
        noise = np.sum((y[rows] - problem.fitted[rows]) ** 2) / spare
        limits[rows] += stats.t.ppf(0.975, spare) * np.sqrt(noise * (1 + np.vecdot(basis, basis)))
    return limits


def _intervals(bench):
    problem, server = groups.problem(bench, 1000, 1_000_000, 20), servers.running(bench, OURS)
    file = data.file(bench, problem, "Parquet")
    server.upload("/fit", file, name="bounded-groups", **problem.options)

    def measure(column, expected, **query):
        send = partial(server.upload, "/predict", file, media.ARROW_STREAM, model="bounded-groups")
        check = answers.close_to(expected, answers.PREDICTION_TOLERANCE)
        return bench.time(
            partial(send, **query),
            lambda reply: check(pa.ipc.open_stream(reply).read_all()[column].to_numpy()),
        )

    figures = {
        OURS: measure("upper", _upper_limits(problem), interval="prediction"),
        _PLAIN: measure("prediction", problem.fitted),
    }
    return Cell("s", figures).expect_cost(3, _PLAIN)


def _record(key, x):
    return {"key": int(key), **{f"x{j}": value for j, value in enumerate(x.tolist())}}


def _store_bytes(server):
    with closing(sqlite3.connect(f"file:{server.folder / 'store.db'}?mode=ro", uri=True)) as store:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return store.execute(query).fetchone()[0]


def _appends(server, model, keys, x):
    """The mean seconds and KiB of an append and a prediction, and the predictions."""

    def step(key):
        record = _record(key, x)
        server.post_json(f"/models/{model}/append", records=[record | {"y": 1.0}])
        return server.post_json("/predict", model=model, records=[record])["predictions"]

    server.post_json("/predict", model=model, records=[_record(keys[0], x)])
    before = _store_bytes(server)
    seconds, predictions = zip(*(timed(partial(step, key)) for key in keys), strict=True)
    return fmean(seconds), (_store_bytes(server) - before) / len(keys) / 1024, predictions


def _append(bench):
    problem = _many_groups(bench)
    server, name = interfaces.held_by_fitline(bench, problem, SERVER_CORE)
    X, y, keys = problem.arrays
    count, x = bench.size(_APPENDS, _QUICK_APPENDS), X[0]
    few = keys < max(count, (keys.max() + 1) // 100)
    file = formats.write(bench.new_folder(), "Parquet", problem.table.filter(few))
    server.upload("/fit", file, name="few", target="y", group_by="key")
    X, y, keys = X[few], y[few], keys[few]
    touched = bench.rng().choice(keys.max() + 1, count, replace=False)

    def measure(model):
        seconds, size, predictions = _appends(server, model, touched, x)
        error = 0.0
        for key, prediction in zip(touched, predictions, strict=True):
            rows = keys == key
            theta = answers.least_squares(np.vstack([X[rows], x]), np.append(y[rows], 1))
            check = answers.close_to([answers.predict(theta, x)], answers.PREDICTION_TOLERANCE)
            error = max(error, check(prediction))
        return Figure(seconds, error=error, note=f"{size:.1f} KiB"), size

    (many, size), (fewer, _) = measure(name), measure("few")
    cell = Cell("s", {OURS: many, _FEWER: fewer}).expect_under("disk for each", size, 16, " KiB")
    return cell.expect_under(f"time beside {_FEWER}", many.value / fewer.value, 1.5, "x")


def plans(bench):
    yield "/fit 10,000 groups, 1,000,000 x 5, Parquet", partial(_fit, bench)
    yield "/predict 1 named record, 100,000 groups", partial(_predict, bench)
    yield "prediction intervals, 1,000 groups, 1,000,000 x 20", partial(_intervals, bench)
    yield "append 1 row and predict, 100,000 groups", partial(_append, bench)
