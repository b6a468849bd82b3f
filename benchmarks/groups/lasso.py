"""`tune_lasso` beside scikit-learn's `LassoCV`."""

from contextlib import suppress
from functools import partial

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.harness import answers, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import save_inputs, time_call
from solvers.rows.splits import Folds

TITLE = "Lasso"
METHOD = """
Each tries the same 100 penalties on 5 folds of adjacent rows, without scaling, and fits all the
rows at the best. A fifth of the features matter. `LassoCV` uses Gram matrices, and gets the loosest
of the tolerances 1e-4, 1e-6 and so on that brings its coefficients within 1e-7. *Its defaults* is
Fitline with random folds and `standardize`. Over HTTP the time includes the upload, `metrics.cv`
and storing the model; `LassoCV` still runs in process, on arrays that it already holds.
"""

_ACCURACY, _FOLDS = 1e-7, 5
_PEERS = {"LassoCV": None, "LassoCV, n_jobs=-1": -1}


def _lines(X, y, alphas, standardize):
    """θ at each of scikit-learn's alphas, by proximal gradient steps until nothing moves."""
    centred = X - X.mean(axis=0)
    gram, pull = centred.T @ centred / len(y), y @ centred / len(y)
    scales = np.sqrt(gram.diagonal()) if standardize else np.ones(len(gram))
    if alphas is None:
        alphas = np.abs(pull / scales).max() * np.geomspace(1, 1e-3, 100)
    rate, slopes = 1 / np.linalg.eigvalsh(gram)[-1], np.zeros((len(gram), len(alphas)))
    while True:
        moved = slopes + rate * (pull[:, None] - gram @ slopes)
        shrunk = np.sign(moved) * np.maximum(np.abs(moved) - rate * np.outer(scales, alphas), 0)
        if np.abs(shrunk - slopes).max() < 1e-13:
            return alphas, np.vstack([y.mean() - X.mean(axis=0) @ shrunk, shrunk])
        slopes = shrunk


def _tuned(X, y, labels, standardize):
    alphas, whole = _lines(X, y, None, standardize)
    errors = 0
    for held in (labels == fold for fold in range(_FOLDS)):
        _, lines = _lines(X[~held], y[~held], alphas, standardize)
        errors += np.square(answers.predict(lines, X[held]) - y[held, None]).sum(axis=0)
    return whole[:, errors.argmin()]


@shared
def _problem(bench, rows, terms):
    rng, rows, terms = bench.rng(rows, terms), bench.size(rows), bench.size(terms, 30)
    X = rng.standard_normal((rows, terms))
    y = 3 + X[:, ::5].sum(axis=1) + terms**0.5 * rng.standard_normal(rows)
    return X, y, _tuned(X, y, Folds(rows, _FOLDS, None).labels(0, rows), standardize=False)


@shared
def _peers(bench, *shape):
    X, y, theta = _problem(bench, *shape)
    save_inputs(bench, X, y)
    measure = partial(time_call, bench, "plain", "sklearn_lasso.tuned", theta, _ACCURACY)
    tolerances = [1e-4, 1e-6, 1e-8, 1e-10, 1e-12]

    def accurate(jobs):
        while tolerances:
            with suppress(answers.WrongAnswerError):
                figure = measure(n_jobs=jobs, tol=tolerances[0])
                figure.note = f"tol {tolerances[0]:.0e}"
                return figure
            del tolerances[0]
        raise answers.WrongAnswerError(f"never within {_ACCURACY:.0e}")

    return bench.peers({name: partial(accurate, jobs) for name, jobs in _PEERS.items()})


def _in_process(bench, shape, speedup):
    X, y, theta = _problem(bench, *shape)
    by_default = _tuned(X, y, Folds(len(y), _FOLDS, 0).labels(0, len(y)), standardize=True)
    save_inputs(bench, X, y)
    ours = partial(time_call, bench, "fitline", "fitline_fits.fit", tune_lasso=True)
    figures = {
        OURS: ours(theta, _ACCURACY, seed=None, standardize=False),
        "its defaults": ours(by_default, _ACCURACY),
    }
    return Cell("s", figures | _peers(bench, *shape)).expect_speedup(speedup, *_PEERS)


def _over_http(bench, shape):
    X, y, theta = _problem(bench, *shape)
    table = pa.table({f"x{index}": column for index, column in enumerate(X.T)} | {"y": y})
    file, server = formats.write(bench.folder, "Parquet", table), servers.running(bench, OURS)
    query = {"target": "y", "tune_lasso": "true", "split": "last", "standardize": "false"}
    ours = bench.time(
        partial(server.upload, "/fit", file, **query),
        lambda reply: answers.check_model(orjson.loads(reply), theta, len(y)),
    )
    return Cell("s", {OURS: ours} | _peers(bench, *shape))


def plans(bench):
    tall, wide = (1_000_000, 50), (100_000, 500)
    yield "tune_lasso 1,000,000 x 50", partial(_in_process, bench, tall, 20)
    yield "tune_lasso 100,000 x 500", partial(_in_process, bench, wide, 4)
    yield "/fit with tune_lasso 1,000,000 x 50, Parquet", partial(_over_http, bench, tall)
