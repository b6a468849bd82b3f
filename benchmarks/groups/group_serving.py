"""Grouped models over HTTP: a stored fit, one-row predictions and one-row appends."""

import io
import sqlite3
from contextlib import closing
from functools import partial
from statistics import fmean

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import parquet

from benchmarks.groups.groups import grouped_problem, separate_lines
from benchmarks.harness import answers, formats, protocols, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell, Figure
from benchmarks.harness.load import throughput
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.timing import timed
from benchmarks.harness.workers import save_inputs, time_call
from fitline import media

TITLE = "Groups over HTTP"
METHOD = """
The fit is timed from the first byte sent until the model is on disk, and every group's line is then
checked. polars-ds reads the same file in process and stores nothing. Predictions are set beside
those of a model of the same rows without groups, on a server pinned to one core. An append's
figures are means over 200 appends to different groups, with every version kept, and its time
includes the first prediction after it.
"""

_POLARS, _PLAIN, _FEWER = "polars-ds", "without groups", "1,000 groups"
_APPENDS, _QUICK_APPENDS = 200, 5


def _file(folder, X, y, keys):
    columns = {"key": keys, "y": y, **{f"x{j}": column for j, column in enumerate(X.T)}}
    return formats.write(folder, "Parquet", pa.table(columns))


def _stored_lines(server, model):
    reply = server.get(f"/models/{model}/coefficients", {"Accept": media.PARQUET})
    return parquet.read_table(io.BytesIO(reply))["estimate"].to_numpy()


def _fit(bench):
    problem, server = grouped_problem(bench, 10_000, 1_000_000, 5), servers.running(bench, OURS)
    file, lines = _file(bench.folder, *problem), separate_lines(*problem)

    def check(reply):
        return answers.check(_stored_lines(server, orjson.loads(reply)["model"]), lines.ravel())

    server.reset_peak()
    ours = bench.time(partial(server.upload, "/fit", file, target="y", group_by="key"), check)
    ours.peak_mib = server.peak_mib()
    save_inputs(bench, str(file))
    peer = partial(time_call, bench, "polars_ds", "polars_ds_fits.fit_parquet_groups", lines)
    return Cell("s", {OURS: ours} | bench.peers({_POLARS: peer})).expect_speedup(1, _POLARS)


@shared
def _many_groups(bench):
    """A pinned server with the models `grouped` and `plain`, and their rows."""
    problem, folder = grouped_problem(bench, 100_000, 2_000_000, 5), bench.new_folder()
    server, file = (
        bench.enter_context(servers.fitline(folder, SERVER_CORE)),
        _file(folder, *problem),
    )
    server.upload("/fit", file, name="grouped", target="y", group_by="key")
    server.upload("/fit", file, name="plain", target="y", exclude="key")
    return server, *problem


def _record(key, x):
    return {"key": int(key), **{f"x{j}": value for j, value in enumerate(x.tolist())}}


def _prediction_check(X, y, x):
    expected = [answers.predict(answers.least_squares(X, y), x)]
    return partial(answers.check, expected=expected, tolerance=answers.PREDICTION_TOLERANCE)


def _predict(bench):
    server, X, y, keys = _many_groups(bench)

    def traffic(model, rows):
        body = {"model": f"{model}@1", "records": [_record(keys[0], X[0])]}
        return protocols.json_traffic("/predict", body, _prediction_check(X[rows], y[rows], X[0]))

    loads = {OURS: traffic("grouped", keys == keys[0]), _PLAIN: traffic("plain", slice(None))}
    rates = {name: throughput(bench, server, each) for name, each in loads.items()}
    return Cell("req/s", rates).expect_own_speedup(0.7, _PLAIN)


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
    server, X, y, keys = _many_groups(bench)
    count, x = bench.size(_APPENDS, _QUICK_APPENDS), X[0]
    few = keys < max(count, (keys.max() + 1) // 100)
    file = _file(bench.new_folder(), X[few], y[few], keys[few])
    server.upload("/fit", file, name="few", target="y", group_by="key")
    touched = bench.rng().choice(keys[few].max() + 1, count, replace=False)

    def measure(model):
        seconds, size, predictions = _appends(server, model, touched, x)
        error = 0.0
        for key, prediction in zip(touched, predictions, strict=True):
            rows = keys[few] == key
            check = _prediction_check(np.vstack([X[few][rows], x]), np.append(y[few][rows], 1), x)
            error = max(error, check(prediction))
        return Figure(seconds, error=error, note=f"{size:.1f} KiB"), size

    (many, size), (fewer, _) = measure("grouped"), measure("few")
    cell = Cell("s", {OURS: many, _FEWER: fewer}).expect_under("disk for each", size, 16, " KiB")
    return cell.expect_under(f"time beside {_FEWER}", many.value / fewer.value, 1.5, "x")


def plans(bench):
    yield "/fit 10,000 groups, 1,000,000 x 5, Parquet", partial(_fit, bench)
    yield "/predict 1 named record, 100,000 groups", partial(_predict, bench)
    yield "append 1 row and predict, 100,000 groups", partial(_append, bench)
