"""A `Problem` through each of Fitline's interfaces, beside its peers doing the same work."""

import io
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial

import httpx
import numpy as np
import orjson
import pyarrow as pa
from pyarrow import parquet

from benchmarks.harness import answers, data, environments, protocols, r, servers, triton, workers
from benchmarks.harness.bench import loosest, shared
from benchmarks.harness.cells import OURS, USUAL_SPEEDUP, Cell
from benchmarks.harness.load import throughput
from benchmarks.harness.processes import SERVER_CORE, run
from fitline import Client, media

ONE_ROW_SPEEDUP = 2.5
_LINEAR, _NUMPY_APP = "a linear model", "httpx, NumPy app"


def time_solver(bench, problem):
    solver = problem.solver
    where = problem.arrays, solver.environment, solver.function
    return workers.time_call(bench, *where, problem.check, **solver.options)


def _check(problem, library):
    return partial(problem.check, leeway=library.leeway)


@shared
def _tuned(bench, problem, library):
    """A Python peer's figure in process, and the options that gave it."""
    where = problem.arrays, library.environment, library.function, _check(problem, library)
    measure, options = partial(workers.time_call, bench, *where), library.options
    first, *others = library.choices
    if library.tols:
        figure, tol = loosest(partial(measure, **options, **first), library.tols)
        options = options | {"tol": tol}
    else:
        figure = measure(**options, **first)
    tried = [(figure, options | first)]
    for choice in others:
        with suppress(answers.WrongAnswerError):
            tried.append(
                (replace(measure(**options, **choice), note=figure.note), options | choice)
            )
    return min(tried, key=lambda each: each[0].value)


def _time_r(bench, problem, library, reading):
    fit = r.fitter(bench, library.function, data.file(bench, problem, "CSV"), reading)
    return bench.time(fit, _check(problem, library))


def in_process(bench, problem, more_peers=None):
    def measure(library):
        if library.environment == "r":
            return _time_r(bench, problem, library, reading=False)
        return _tuned(bench, problem, library)[0]

    ours = time_solver(bench, problem)
    libraries = problem.peers | (more_peers or {})
    peers = {name: partial(measure, each) for name, each in libraries.items()}
    return Cell("s", {OURS: ours} | bench.peers(peers))


def _finalist(bench, problem):
    """The peer that is fastest in process, by its name, and with its best options."""
    libraries = problem.peers.values()
    if not bench.with_peers or sum(len(each.choices) + len(each.tols) for each in libraries) == 1:
        return problem.peers
    tuned = {}
    for name, library in problem.peers.items():
        with suppress(answers.WrongAnswerError):
            tuned[name] = _tuned(bench, problem, library)
    name = min(tuned, key=lambda name: tuned[name][0].value)
    return {name: replace(problem.peers[name], options=tuned[name][1])}


def _is_for_r(problem):
    return any(each.environment == "r" for each in problem.peers.values())


def _file(bench, problem):
    return data.file(bench, problem, "CSV" if _is_for_r(problem) else "Parquet")


def _check_stored(server, problem, reply):
    path = f"/models/{orjson.loads(reply)['model']}/coefficients"
    table = parquet.read_table(pa.BufferReader(server.get(path, {"Accept": media.PARQUET})))
    return problem.check(problem.listed(table))


def _fit(bench, problem, server, **more):
    options = problem.options | more
    query = {key: json.dumps(v) if isinstance(v, bool) else v for key, v in options.items()}
    return server.upload("/fit", _file(bench, problem), **query)


def over_http(bench, problem, speedup=USUAL_SPEEDUP):
    server, file = servers.running(bench, OURS), _file(bench, problem)
    finalist = _finalist(bench, problem)

    def measure(library):
        if library.environment == "r":
            return _time_r(bench, problem, library, reading=True)
        where = library.environment, library.function
        upload = workers.uploader(bench, *where, keep=True, **library.options)
        upload(file)  # Its first call imports libraries, and may be too long to be repeated.
        return bench.time(partial(upload, file), _check(problem, library))

    server.reset_peak()
    ours = bench.time(
        partial(_fit, bench, problem, server), partial(_check_stored, server, problem)
    )
    ours.peak_mib = server.peak_mib()
    peers = bench.peers({name: partial(measure, each) for name, each in finalist.items()})
    return Cell("s", {OURS: ours} | peers).expect_speedup(speedup, *peers)


def _flags(options):
    for key, value in options.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield from [f"--{flag}", *(value if isinstance(value, list) else [value])]


def by_command(bench, problem):
    server, file = servers.running(bench, OURS), _file(bench, problem)
    finalist, fitline = _finalist(bench, problem), environments.program("fitline", "fitline")

    def measure(library):
        if library.environment == "r":
            command = r.command(library.function, file)
        else:
            script = environments.adapter_command(library.environment, "library_app")
            command = [*script, library.function, file, json.dumps(library.options)]
        check = _check(problem, library)
        return bench.time(partial(run, command, bench.folder), lambda out: check(r.numbers(out)))

    command = [fitline, "fit", file, "--json", "--url", server.url, *_flags(problem.options)]
    ours = bench.time(partial(run, command, bench.folder), partial(_check_stored, server, problem))
    peers = bench.peers({name: partial(measure, each) for name, each in finalist.items()})
    return Cell("s", {OURS: ours} | peers)


@shared
def held_by_fitline(bench, problem, core):
    """The server, and the name of the problem's model there."""
    server = servers.running(bench, OURS, core)
    return server, orjson.loads(_fit(bench, problem, server))["name"]


@shared
def _held_by_triton(bench, problem):
    server, name = servers.running(bench, triton.NAME, SERVER_CORE), f"model{id(problem)}"
    triton.load(server, name, problem.model(), _tensors(_some_rows(problem, 1)[0]))
    return server, name


def _some_rows(problem, count, tolerance=answers.FIT_TOLERANCE):
    """Rows to predict, with times as text, and the check of their predictions."""
    # A lone prediction that is near zero has few right digits.
    start = int(np.abs(problem.fitted[:100]).argmax())
    rows = pa.table({name: each[start : start + count] for name, each in problem.columns.items()})
    if "t" in rows.column_names:
        times = np.datetime_as_string(rows["t"].to_numpy())
        rows = rows.set_column(rows.column_names.index("t"), "t", pa.array(times))
    check = answers.close_to(problem.fitted[start : start + count], tolerance)
    return rows.drop_columns("y"), check


def _tensors(rows):
    """One matrix, which suits Triton best. With text, one input for each column."""
    columns = {name: rows[name].to_numpy()[:, None] for name in rows.column_names}
    if any(each.dtype == object for each in columns.values()):
        return columns
    return {"X": np.hstack(list(columns.values()), dtype=float)}


def _rate(bench, held, protocol, rows, check):
    server, name = held
    return throughput(bench, server, protocol(_tensors(rows), check, model=name))


def record_traffic(problem, name, tolerance=answers.PREDICTION_TOLERANCE):
    row, check = _some_rows(problem, 1, tolerance)
    return protocols.json_traffic("/predict", {"model": name, "records": row.to_pylist()}, check)


def record_rate(bench, problem, *tolerance):
    server, name = held_by_fitline(bench, problem, SERVER_CORE)
    return throughput(bench, server, record_traffic(problem, name, *tolerance))


def _triton(bench, problem, protocol, count):
    def measure():
        return _rate(bench, _held_by_triton(bench, problem), protocol, *_some_rows(problem, count))

    return bench.peers({triton.NAME: measure})


def one_record(bench, problem):
    ours = record_rate(bench, problem, answers.FIT_TOLERANCE)
    cell = Cell("req/s", {OURS: ours} | _triton(bench, problem, protocols.v2_json, 1))
    return cell.expect_speedup(ONE_ROW_SPEEDUP, triton.NAME)


def by_v2(bench, problem, count):
    held = held_by_fitline(bench, problem, SERVER_CORE)
    ours = _rate(bench, held, protocols.v2_binary, *_some_rows(problem, count))
    return Cell("req/s", {OURS: ours} | _triton(bench, problem, protocols.v2_binary, count))


def beside_linear(bench, problem, speedup=0.7):
    """One named record, beside one for a model of the same features with nothing else."""
    X, y, *_ = problem.arrays
    linear = replace(
        problem,
        columns=data.named(X[:10_000]) | {"y": y[:10_000]},
        options={"target": "y"},
        fitted=answers.predict(answers.least_squares(X[:10_000], y[:10_000]), X[:10_000]),
    )
    rates = {OURS: record_rate(bench, problem), _LINEAR: record_rate(bench, linear)}
    return Cell("req/s", rates).expect_own_speedup(speedup, _LINEAR)


def by_client(bench, problem):
    """Predictions for all the rows, from a pandas frame."""
    server, name = held_by_fitline(bench, problem, None)
    frame, check = problem.table.drop_columns("y").to_pandas(), answers.close_to(problem.fitted)
    client = bench.enter_context(Client(server.url, trust_env=False))

    def peer():
        np.savez(path := bench.new_folder() / "model.npz", **problem.model())
        url = workers.library_app(bench, "plain").url
        http = bench.enter_context(httpx.Client(base_url=url, timeout=None, trust_env=False))

        def predict():
            table = pa.Table.from_pandas(frame, preserve_index=False)
            with pa.ipc.new_stream(body := io.BytesIO(), table.schema) as writer:
                writer.write(table)
            query = {"options": json.dumps({"path": str(path)})}
            reply = http.post("/numpy_models.predict_table", params=query, content=body.getvalue())
            return np.load(io.BytesIO(reply.content))

        return bench.time(predict, check)

    ours = bench.time(lambda: client.predict(name, frame).predictions, check)
    return Cell("s", {OURS: ours} | bench.peers({_NUMPY_APP: peer}))
