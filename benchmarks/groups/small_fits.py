"""Many small fits and one-row appends, each on disk before its reply."""

from functools import cache, partial

import numpy as np
import orjson

from benchmarks.harness import answers, data, servers
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.formats import dumps
from benchmarks.harness.load import Traffic, throughput
from benchmarks.harness.processes import SERVER_CORE

TITLE = "Small fits"
METHOD = """
A model for each of 256 sensors, which take turns: 100 rows of 5 features, as JSON. The server is
pinned to one core and wrk to another, and every reply is checked. The plain app is FastAPI and
scikit-learn, and like Fitline it syncs each model to disk before it replies. It cannot append, so
appends are set beside its fits.
"""

_PLAIN = "plain app"
_NAMES = [f"sensor{index}" for index in range(256)]
# Callers, and the target against the plain app.
_TARGETS = {1: 1.5, 16: 3}


def _sample(bench):
    return data.sample(bench, 100, "short", 5)


def _fits(bench, callers):
    sample = _sample(bench)
    bodies = [dumps({"name": name, "X": sample.X, "y": sample.y}) for name in _NAMES]

    def check(reply):
        return sample.check_model(orjson.loads(reply))

    return Traffic("/fit", servers.JSON, bodies, check, connections=callers)


def _appends(bench, callers):
    """Each adds the first row once more, so a model's version says what its rows are."""
    sample = _sample(bench)

    @cache
    def theta(appended):
        rows = np.append(np.arange(len(sample.y)), np.zeros(appended, int))
        return answers.least_squares(sample.X[rows], sample.y[rows])

    def check(reply):
        model = orjson.loads(reply)
        appended = model["version"] - 1
        return answers.check_model(model, theta(appended), len(sample.y) + appended)

    paths = [f"/models/{name}/append" for name in _NAMES]
    body = dumps({"X": sample.X[:1], "y": sample.y[:1]})
    return Traffic(paths, servers.JSON, [body] * len(paths), check, connections=callers)


def _plain_rate(bench, callers):
    return throughput(bench, servers.running(bench, _PLAIN, SERVER_CORE), _fits(bench, callers))


def _contest(bench, traffic, callers):
    server = bench.enter_context(servers.fitline(bench.new_folder(), SERVER_CORE))
    for body in _fits(bench, callers).bodies:
        server.post("/fit", body)
    figures = {OURS: throughput(bench, server, traffic(bench, callers))}
    figures |= bench.peers({_PLAIN: partial(_plain_rate, bench, callers)})
    return Cell("requests/s", figures).expect_speedup(_TARGETS[callers], _PLAIN)


def plans(bench):
    for what, traffic in [("/fit 100 x 5, JSON", _fits), ("append 1 row, JSON", _appends)]:
        yield f"{what}, 1 caller", partial(_contest, bench, traffic, 1)
        yield f"{what}, 16 callers", partial(_contest, bench, traffic, 16)
