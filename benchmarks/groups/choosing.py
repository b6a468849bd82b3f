"""Forward cross-validation, and ranking several models on the same rows."""

from functools import partial

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.harness import answers, data, formats, servers, workers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell

TITLE = "Choosing a model"
METHOD = """
Both sides get the same upload. The peer reads it with pandas, and fits with scikit-learn's `Ridge`
and Cholesky. For forward cv both also fit all the rows, and store the result. The five models have
4, 8, 12, 16 and 20 of the features, and the peer works out seven of Fitline's twelve metrics.
"""

_PEER, _ROWS, _FOLDS = "pandas and scikit-learn", 1_000_000, 5
_WIDTHS = (4, 8, 12, 16, 20)


def _contest(bench, ours, peer, expected):
    """`peer` sets the peer up, and gives its call."""
    servers.running(bench, OURS)  # Started off the clock.
    check = answers.close_to(expected)
    figures = {OURS: bench.time(ours, check)}
    return Cell("s", figures | bench.peers({_PEER: lambda: bench.time(peer(), check)}))


def _peer(bench, function, file, **options):
    return partial(
        workers.uploader(bench, "plain", f"sklearn_choosing.{function}", **options), file
    )


def _upload(bench, path, file, **query):
    return orjson.loads(servers.running(bench, OURS).upload(path, file, **query))


def _forward(bench, newest_first):
    sample = data.sample(bench, _ROWS)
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
    peer = partial(_peer, bench, "forward_folds", file, keep=True, folds=_FOLDS)
    return _contest(bench, ours, peer, expected)


@shared
def _candidates(bench):
    """Each one's features, and the right metrics, best first."""
    sample, expected = data.sample(bench, _ROWS), []
    for X in (sample.X[:, :width] for width in _WIDTHS):
        misses = np.abs(sample.y - answers.predict(answers.least_squares(X, sample.y), X))
        expected.append([np.sqrt(np.mean(misses**2)), misses.mean(), np.median(misses)])
    return [sample.table.column_names[:width] for width in _WIDTHS], sorted(expected)


def _rank(bench, form):
    sample, (lists, expected) = data.sample(bench, _ROWS), _candidates(bench)
    training, file = data.file(bench, sample, "Parquet"), data.file(bench, sample, form)
    fit = partial(_upload, bench, "/fit", training, target="y")
    models = [fit(features=each)["model"] for each in lists]

    def ours():
        results = _upload(bench, "/evaluate/models", file, models=models)["results"]
        names = ("rmse", "mae", "median_absolute_error")
        return [[each["metrics"][name] for name in names] for each in results]

    def peer():
        _peer(bench, "fit_each", training, feature_lists=lists)()
        return _peer(bench, "rank", file)

    return _contest(bench, ours, peer, expected)


def plans(bench):
    for newest_first, order in ((False, "oldest"), (True, "newest")):
        name = f"5 forward folds, 1,000,000 x 20, Parquet, {order} first"
        yield name, partial(_forward, bench, newest_first)
    for form in ("Parquet", "CSV"):
        yield f"/evaluate/models, 5 models, 1,000,000 rows, {form}", partial(_rank, bench, form)
