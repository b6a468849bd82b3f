"""Standard errors, intervals and cross-validation, and reading and moving a stored model."""

import itertools
import re
from functools import cache, partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import stats

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import time_call
from fitline import media
from solvers.rows.splits import Folds

TITLE = "Statistics"
METHOD = """
Fitline is timed over HTTP, with the upload of the rows as npy, unless the cell says otherwise.
The statsmodels app is statsmodels behind FastAPI, with the same requests as Fitline. It stores a
model without its rows, and exports and imports it as a pickle, which it does not check. A summary
is checked by its t statistics, and so are an export and an import, by the summary of the copy.
Cross-validation is checked by refitting each fold. The stored model has 10,000 rows, and a number
of features that the seed draws. Only a *repeated* read may come from the replies that Fitline
keeps. No peer makes a report with plots; its coefficients are checked to the digits that it shows.
"""

_PEER, _APP, _ONE_FIT, _FOLDS = "statsmodels", "statsmodels app", "one fit", 10
_READS = itertools.count()
_TAG, _SHOWN_ESTIMATE = re.compile("<[^>]*>"), re.compile(r" (x\d+) +(\S+)")


@shared
def _rows(bench, rows, features=50):
    sample = data.make_sample(bench.rng(rows), bench.size(rows), "full-length", features)
    return sample, data.file(bench, sample, "npy")


def _design(sample):
    return np.column_stack([np.ones(len(sample.y)), sample.X])


def _noise_and_covariance(sample):
    design = _design(sample)
    noise = np.sum((sample.y - design @ sample.theta) ** 2) / (len(design) - design.shape[1])
    return noise, noise * np.linalg.inv(design.T @ design)


def _beside_app(bench, measure):
    """`measure` takes a server."""
    figures = {OURS: measure(servers.running(bench, OURS))}
    return Cell("s", figures | bench.peers({_APP: lambda: measure(servers.running(bench, _APP))}))


@shared
def _summary_check(bench, sample):
    check = answers.close_to(sample.theta / np.sqrt(np.diag(_noise_and_covariance(sample)[1])))
    return lambda reply: check([row["t"] for row in orjson.loads(reply)["estimates"]])


def _fit_and_summary(bench):
    sample, file = _rows(bench, 1_000_000)

    def send(server):
        server.upload("/fit", file, name="summarized")
        return server.get("/models/summarized/summary")

    check = _summary_check(bench, sample)
    cell = _beside_app(bench, lambda server: bench.time(partial(send, server), check))
    return cell.expect_speedup(10, _APP)


def _stored_features(bench):
    return data.log_uniform(bench.rng(), 10, 200)


@shared
def _store(bench, server):
    """Gives the sample of the model `stored`."""
    sample, file = _rows(bench, 10_000, _stored_features(bench))
    server.upload("/fit", file, name="stored")
    return sample


def _reader(server, view, repeated):
    """Fitline keeps a reply for the same request, so a new read has an Accept of its own."""

    def read():
        accept = "*/*" if repeated else f"*/*, x/{next(_READS)}"
        return server.get(f"/models/stored/{view}", {"Accept": accept})

    return read


def _summary(bench, server, repeated=False):
    check = _summary_check(bench, _store(bench, server))
    return bench.time(_reader(server, "summary", repeated), check)


def _check_copy(bench, server):
    return _summary_check(bench, _store(bench, server))(server.get("/models/copy/summary"))


def _export(bench, server, repeated=False):
    _store(bench, server)

    @cache
    def check(exported):
        server.post("/import", exported, name="copy")
        return _check_copy(bench, server)

    return bench.time(_reader(server, "export", repeated), check)


def _import(bench, server):
    _store(bench, server)
    send = partial(server.post, "/import", server.get("/models/stored/export"), name="copy")
    return bench.time(send, cache(lambda _: _check_copy(bench, server)))


def _report(bench):
    server = servers.running(bench, OURS)
    slopes = _store(bench, server).theta[1:]

    def check(page):
        section = page.decode().partition('id="coefficients"')[2].partition("</table>")[0]
        shown = dict(_SHOWN_ESTIMATE.findall(_TAG.sub(" ", section)))
        return answers.check([shown[f"x{j}"] for j in range(len(slopes))], slopes, 1e-3)

    send = partial(server.get, "/models/stored/report")
    send()  # The first report loads the plotting library.
    return Cell("s", {OURS: bench.time(send, check)})


def _intervals(bench, over_http):
    sample, file = _rows(bench, 100_000)
    design, (noise, covariance) = _design(sample), _noise_and_covariance(sample)
    spread = np.sqrt(noise + np.sum(design @ covariance * design, axis=1))
    margin = stats.t.ppf(0.975, len(design) - design.shape[1]) * spread
    bounds = (design @ sample.theta)[:, None] + np.outer(margin, [-1, 1])

    if not over_http:
        measure = partial(time_call, bench, (sample.X, sample.y), check=answers.close_to(bounds))
        figures = {OURS: measure("fitline", "fitline_fits.intervals")}
        peer = partial(measure, _PEER, "statsmodels_fits.intervals")
        return Cell("s", figures | bench.peers({_PEER: peer}))

    def check(reply):
        table = pa.ipc.open_stream(reply).read_all()
        found = np.column_stack([table["lower"], table["upper"]])
        return answers.check(found, bounds, answers.PREDICTION_TOLERANCE)

    rows, query = formats.write(bench.folder, "npy", sample.features), {"interval": "prediction"}

    def measure(server):
        server.upload("/fit", file, name="bounded")
        send = partial(server.upload, "/predict", rows, media.ARROW_STREAM, model="bounded")
        return bench.time(partial(send, **query), check)

    return _beside_app(bench, measure)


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
    yield "fit and summary 1,000,000 x 50", partial(_fit_and_summary, bench)
    yield "prediction intervals 100,000 x 50", partial(_intervals, bench, True)
    yield "prediction intervals 100,000 x 50, in process", partial(_intervals, bench, False)
    yield "10-fold cv 1,000,000 x 50", partial(_cross_validation, bench)
    model = f"a model of {_stored_features(bench)} features"
    actions = {
        "summary of": _summary,
        "repeated summary of": partial(_summary, repeated=True),
        "export": _export,
        "repeated export of": partial(_export, repeated=True),
        "import": _import,
    }
    for action, measure in actions.items():
        yield f"{action} {model}", partial(_beside_app, bench, partial(measure, bench))
    yield f"report of {model}", partial(_report, bench)
