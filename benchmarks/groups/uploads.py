"""From upload to reply: fit, predict, evaluate and append, in every format."""

from functools import partial

import numpy as np
import orjson

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.postgres import postgres_url
from benchmarks.harness.processes import SERVER_CORE

TITLE = "Uploads"
METHOD = """
One request at a time, from the first byte sent to the last received, with every core unless the
cell pins both servers to one. Of 20 features *with categories*, three are text with 4, 12 and 30
levels. *Flags and times* are three columns each of true or false, and of ISO times in UTC.
JSON matrices go to the plain app. All else goes to the pandas app:
FastAPI, pandas and `Ridge` with Cholesky, with each of pandas' two CSV engines. Both peers write
the model to disk before they reply, or to PostgreSQL where Fitline does. The pandas app appends by
refitting rows that it kept in memory, and its evaluation leaves out the metrics that need positive
targets. *The bare read* is the same upload to uvicorn and one call of Arrow's reader, with nothing
else.
"""

_PANDAS, _PLAIN, _POSTGRES = "pandas app", "plain app", ", PostgreSQL"
_READ = servers.BARE_READ
_KIND_NAMES = {
    "short": "",
    "full-length": ", full-length numbers",
    "categories": " with categories",
}
_FITS = [
    *(("CSV", 1_000_000, kind) for kind in _KIND_NAMES),
    *(("Parquet", 1_000_000, kind) for kind in _KIND_NAMES),
    *((form, 1_000_000, "short") for form in ("npy", "Arrow", "Arrow stream")),
    *((form, 100_000, "short") for form in ("TSV", "gzip CSV", "zstd CSV", "NDJSON")),
    ("JSON records", 100_000, "categories"),
    ("xlsx", 5_000, "short"),
]


@shared
def _server(bench, name, core=None):
    if not name.endswith(_POSTGRES):
        return servers.running(bench, name, core)
    folder, url = bench.new_folder(), postgres_url(bench)
    if name == OURS + _POSTGRES:
        return bench.enter_context(servers.fitline(folder, database_url=url))
    return bench.enter_context(servers.peer(_PLAIN, folder, PEER_DATABASE_URL=url))


def _peers_for(form):
    """Each one's server, and the options of its request."""
    if form == "JSON":
        return {_PLAIN: (_PLAIN, {})}
    if form.endswith(("CSV", "TSV")):
        return {f"{_PANDAS}, {each}": (_PANDAS, {"engine": each}) for each in ("pyarrow", "c")}
    return {_PANDAS: (_PANDAS, {})}


def _contest(bench, peers, send, check, store="", times=2, read_rows=0, core=None):
    """`send(server, **options)` makes the request. With `read_rows`, the bare read is timed too."""

    def measure(name, options, check=check):
        (server := _server(bench, name + store, core)).reset_peak()
        figure = bench.time(partial(send, server, **options), check)
        figure.peak_mib = server.peak_mib()
        return figure

    figures = {OURS: measure(OURS, {})}
    figures |= bench.peers({name: partial(measure, *where) for name, where in peers.items()})
    if read_rows:
        bare = partial(measure, _READ, {}, lambda reply: answers.check(int(reply), read_rows))
        figures |= bench.yardsticks({_READ: bare})
    return Cell("s", figures).expect_speedup_or_cost(times, _READ, *peers)


def _rows_for_arrow(form, sample, rows):
    """How many rows there are, if reading them with Arrow may be most of the work."""
    by_arrow = form.endswith(("CSV", "TSV", "NDJSON", "Parquet")) and rows >= 100_000
    return len(sample.y) if by_arrow else 0


def _model_check(sample):
    return lambda reply: sample.check_model(orjson.loads(reply))


def _fit(bench, form, rows, kind, features=data.FEATURES, **contest):
    sample = data.sample(bench, rows, kind, features)
    file, query = data.file(bench, sample, form), formats.target_query(form)

    def send(server, **options):
        return server.upload("/fit", file, **query, **options)

    read_rows = _rows_for_arrow(form, sample, rows)
    check = _model_check(sample)
    return _contest(bench, _peers_for(form), send, check, read_rows=read_rows, **contest)


def _fit_export(bench):
    sample = data.make_export(bench.rng(), bench.size(300_000))
    file, features = data.file(bench, sample, "CSV"), sample.features.column_names

    def send(server, **options):
        return server.upload("/fit", file, target="y", features=features, **options)

    return _contest(bench, _peers_for("CSV"), send, _model_check(sample), read_rows=len(sample.y))


def _fit_form(bench):
    sample = data.sample(bench, 100_000)
    part = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="rows.csv"\r\n\r\n'
    rows = data.file(bench, sample, "CSV").read_bytes()
    body = part + rows + b"\r\n--edge--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}

    def send(server, **options):
        path = "/fit" if server is _server(bench, OURS) else "/fit/form"
        return server.post(path, body, headers, target="y", **options)

    return _contest(bench, _peers_for("CSV"), send, _model_check(sample))


def _fit_everywhere(bench, name, file, **peer_options):
    query = formats.target_query(file.suffix[1:])
    _server(bench, OURS).upload("/fit", file, name=name, **query)
    if bench.with_peers:
        _server(bench, _PANDAS).upload("/fit", file, name=name, **peer_options)


def _predict(bench, form, kind):
    sample = data.sample(bench, 1_000_000, kind)
    training = data.file(bench, sample, "npy" if form == "npy" else "Parquet")
    _fit_everywhere(bench, "predicting", training)
    file = formats.write(bench.folder, form, sample.features)
    same_format = formats.headers_for(file)["Content-Type"]
    return _contest(
        bench,
        _peers_for(form),
        lambda server, **options: server.upload(
            "/predict", file, same_format, model="predicting", **options
        ),
        lambda reply: sample.check_predictions(formats.read_predictions(form, reply)),
    )


def _evaluate(bench, form):
    sample = data.sample(bench, 1_000_000)
    _fit_everywhere(bench, "scoring", data.file(bench, sample, "Parquet"))
    file = data.file(bench, sample, form)
    misses = np.abs(sample.y - answers.predict(sample.theta, sample.X))
    expected = {
        "mse": (mse := np.mean(misses**2)),
        "mae": misses.mean(),
        "median_absolute_error": np.median(misses),
        "max_error": misses.max(),
        "r2": 1 - mse / sample.y.var(),
    }

    def check(reply):
        metrics = orjson.loads(reply)["metrics"]
        return max(answers.check(metrics[name], value) for name, value in expected.items())

    def send(server, **options):
        return server.upload("/evaluate", file, model="scoring", target="y", **options)

    return _contest(bench, _peers_for(form), send, check, read_rows=len(sample.y))


def _append(bench, new_rows, form):
    sample = data.sample(bench, 1_000_000)
    old_rows, name = len(sample.y) - bench.size(new_rows, 200), f"growing{new_rows}"
    old = formats.write(bench.folder, "Parquet", sample.table.slice(0, old_rows))
    _fit_everywhere(bench, name, old, keep_rows=True)
    file = formats.write(bench.folder, form, sample.table.slice(old_rows))

    def send(server, **options):
        return server.upload(f"/models/{name}/append", file, target="y", from_version=1, **options)

    return _contest(bench, _peers_for(form), send, _model_check(sample))


def plans(bench):
    small = partial(_fit, bench, "JSON", 100, "short", features=1)
    yield "/fit 100 x 1, JSON", small
    yield "/fit 100 x 1, JSON, PostgreSQL", partial(small, store=_POSTGRES)
    for kind in ("short", "full-length"):
        name = f"/fit 100,000 x 20, JSON{_KIND_NAMES[kind]}"
        yield name, partial(_fit, bench, "JSON", 100_000, kind, times=8)
    for form in ("CSV", "Parquet"):
        name = f"/fit 1,000 x 20, {form} with categories"
        yield name, partial(_fit, bench, form, 1_000, "categories", times=1.5)
    for form, rows, kind in _FITS:
        yield (
            f"/fit {rows:,} x 20, {form}{_KIND_NAMES[kind]}",
            partial(_fit, bench, form, rows, kind),
        )
    yield "/fit 300,000 x 9, CSV with flags and times", partial(_fit_export, bench)
    one_core = partial(_fit, bench, "CSV", 1_000_000, "short", core=SERVER_CORE)
    yield "/fit 1,000,000 x 20, CSV, one core", one_core
    yield "/fit 100,000 x 20, multipart CSV", partial(_fit_form, bench)
    for form, kind in [("npy", "short"), ("CSV", "short"), ("Parquet", "categories")]:
        name = f"/predict 1,000,000 rows, {form}{_KIND_NAMES[kind]}"
        yield name, partial(_predict, bench, form, kind)
    for form in ("CSV", "Parquet"):
        yield f"/evaluate 1,000,000 rows, {form}", partial(_evaluate, bench, form)
    yield "append the last 1 of 1,000,000 rows, JSON", partial(_append, bench, 1, "JSON records")
    yield "append the last 100,000 of 1,000,000 rows, CSV", partial(_append, bench, 100_000, "CSV")
