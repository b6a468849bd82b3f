"""Standard errors, intervals and cross-validation."""

from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import stats

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import save_inputs, time_call
from fitline import media
from solvers.rows.splits import Folds

TITLE = "Statistics"
METHOD = """
Fitline is timed over HTTP, with the upload of the rows as npy, unless the cell says otherwise.
statsmodels runs in process on arrays that it already holds; the statsmodels app is the same behind
FastAPI, with the same request and reply as Fitline. The summary is checked by its t statistics, and
cross-validation by refitting each fold.
"""

_PEER, _APP, _ONE_FIT, _FOLDS = "statsmodels", "statsmodels app", "one fit", 10


@shared
def _rows(bench, rows):
    sample = data.make_sample(bench.rng(rows), bench.size(rows), "full-length", features=50)
    return sample, formats.write(bench.new_folder(), "npy", sample.table)


def _design(sample):
    return np.column_stack([np.ones(len(sample.y)), sample.X])


def _noise_and_covariance(sample):
    design = _design(sample)
    noise = np.sum((sample.y - design @ sample.theta) ** 2) / (len(design) - design.shape[1])
    return noise, noise * np.linalg.inv(design.T @ design)


def _beside_statsmodels(bench, ours, sample, function, expected):
    def measure():
        save_inputs(bench, sample.X, sample.y)
        return time_call(bench, _PEER, f"statsmodels_fits.{function}", expected)

    return Cell("s", {OURS: ours} | bench.peers({_PEER: measure}))


def _summary(bench):
    (sample, file), server = _rows(bench, 1_000_000), servers.running(bench, OURS)
    t = sample.theta / np.sqrt(np.diag(_noise_and_covariance(sample)[1]))

    def fit_and_summarize():
        server.upload("/fit", file, name="summarized")
        return orjson.loads(server.get("/models/summarized/summary"))["estimates"]

    ours = bench.time(fit_and_summarize, lambda rows: answers.check([r["t"] for r in rows], t))
    return _beside_statsmodels(bench, ours, sample, "fit_and_summary", t).expect_speedup(10, _PEER)


def _intervals(bench, over_http):
    sample, file = _rows(bench, 100_000)
    design, (noise, covariance) = _design(sample), _noise_and_covariance(sample)
    spread = np.sqrt(noise + np.sum(design @ covariance * design, axis=1))
    margin = stats.t.ppf(0.975, len(design) - design.shape[1]) * spread
    bounds = (design @ sample.theta)[:, None] + np.outer(margin, [-1, 1])

    if not over_http:
        save_inputs(bench, sample.X, sample.y)
        ours = time_call(bench, "fitline", "fitline_fits.intervals", bounds)
        return _beside_statsmodels(bench, ours, sample, "intervals", bounds).expect_speedup(
            2, _PEER
        )

    def check(reply):
        table = pa.ipc.open_stream(reply).read_all()
        found = np.column_stack([table["lower"], table["upper"]])
        return answers.check(found, bounds, answers.PREDICTION_TOLERANCE)

    rows, query = formats.write(bench.folder, "npy", sample.features), {"interval": "prediction"}

    def measure(name):
        (server := servers.running(bench, name)).upload("/fit", file, name="bounded")
        send = partial(server.upload, "/predict", rows, media.ARROW_STREAM, model="bounded")
        return bench.time(partial(send, **query), check)

    figures = {OURS: measure(OURS)} | bench.peers({_APP: partial(measure, _APP)})
    return Cell("s", figures).expect_speedup(2, _APP)


def _out_of_fold_mse(sample):
    design, rows, total = _design(sample), len(sample.y), 0.0
    gram, pull = design.T @ design, sample.y @ design
    # Only which row falls in which fold comes from Fitline.
    labels = Folds(rows, _FOLDS, seed=0).labels(0, rows)
    for fold in range(_FOLDS):
        X, y = design[labels == fold], sample.y[labels == fold]
        total += np.sum((y - X @ np.linalg.solve(gram - X.T @ X, pull - y @ X)) ** 2)
    return total / rows


def _cross_validation(bench):
    (sample, file), server = _rows(bench, 1_000_000), servers.running(bench, OURS)
    mse = _out_of_fold_mse(sample)

    def fit(**query):
        return orjson.loads(server.upload("/fit", file, **query))

    plain = bench.time(fit, sample.check_model)
    folded = bench.time(
        partial(fit, cv=_FOLDS),
        lambda model: answers.check(model["metrics"]["cv"]["mse"], mse, 1e-9),
    )
    return Cell("s", {OURS: folded, _ONE_FIT: plain}).expect_cost(2, _ONE_FIT)


def plans(bench):
    yield "fit and summary 1,000,000 x 50", partial(_summary, bench)
    yield "prediction intervals 100,000 x 50", partial(_intervals, bench, True)
    yield "prediction intervals 100,000 x 50, in process", partial(_intervals, bench, False)
    yield "10-fold cv 1,000,000 x 50", partial(_cross_validation, bench)
