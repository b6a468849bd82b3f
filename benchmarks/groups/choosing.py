"""Forward cross-validation, and ranking several models on the same rows."""

from functools import partial
from urllib.parse import urlencode

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import save_inputs, time_call

TITLE = "Choosing a model"
METHOD = """
Fitline is timed over HTTP, with the upload. The peer runs in process: pandas reads the same file,
and scikit-learn's `Ridge` with Cholesky fits it. For forward cv both also fit all the rows. The
five models have 4, 8, 12, 16 and 20 of the features, and the peer works out seven of Fitline's
twelve metrics.
"""

_PEER, _ROWS, _FOLDS = "pandas and scikit-learn", 1_000_000, 5
_WIDTHS = (4, 8, 12, 16, 20)


def _contest(bench, ours, function, expected, *inputs):
    def measure():
        save_inputs(bench, *inputs)
        return time_call(bench, "plain", f"sklearn_choosing.{function}", expected)

    servers.running(bench, OURS)  # Started off the clock.
    figures = {OURS: bench.time(ours, partial(answers.check, expected=expected))}
    return Cell("s", figures | bench.peers({_PEER: measure})).expect_speedup(2, _PEER)


def _upload(bench, path, file, **query):
    path = f"{path}?{urlencode(query, doseq=True)}"
    return orjson.loads(servers.running(bench, OURS).upload(path, file))


def _forward(bench, newest_first):
    sample = data.sample(bench, _ROWS, "short", data.FEATURES)
    X, y, times = sample.X, sample.y, np.arange(len(sample.y))
    table = sample.table.add_column(0, "t", pa.array(times))
    file = formats.write(bench.new_folder(), "Parquet", table[::-1] if newest_first else table)
    size, errors = len(y) // (_FOLDS + 1), []
    for start in range(len(y) - _FOLDS * size, len(y), size):
        theta = answers.least_squares(X[:start], y[:start])
        misses = y[start:][:size] - answers.predict(theta, X[start:][:size])
        errors.append(np.sqrt(np.mean(misses**2)))

    def ours():
        model = _upload(
            bench, "/fit", file, target="y", time_column="t", split="forward", cv=_FOLDS
        )
        return model["metrics"]["cv"]["folds"] + model["coefficients"]

    expected = np.append(errors, sample.theta[1:])
    return _contest(bench, ours, "forward_folds", expected, str(file), _FOLDS)


def _rank(bench, form):
    sample = data.sample(bench, _ROWS, "short", data.FEATURES)
    file = formats.write(bench.new_folder(), form, sample.table)
    lists = [sample.table.column_names[:width] for width in _WIDTHS]
    models = [_upload(bench, "/fit", file, target="y", features=each)["model"] for each in lists]
    expected = []
    for X in (sample.X[:, :width] for width in _WIDTHS):
        misses = np.abs(sample.y - answers.predict(answers.least_squares(X, sample.y), X))
        expected.append([np.sqrt(np.mean(misses**2)), misses.mean(), np.median(misses)])

    def ours():
        results = _upload(bench, "/evaluate/models", file, models=models)["results"]
        names = ("rmse", "mae", "median_absolute_error")
        return [[each["metrics"][name] for name in names] for each in results]

    return _contest(bench, ours, "rank", np.array(sorted(expected)), str(file), lists)


def plans(bench):
    for newest_first, order in ((False, "oldest"), (True, "newest")):
        name = f"5 forward folds, 1,000,000 x 20, Parquet, {order} first"
        yield name, partial(_forward, bench, newest_first)
    for form in ("Parquet", "CSV"):
        yield f"/evaluate/models, 5 models, 1,000,000 rows, {form}", partial(_rank, bench, form)
