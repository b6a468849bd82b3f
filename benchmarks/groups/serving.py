"""Predictions under load, beside the model servers."""

from dataclasses import replace
from functools import partial

import orjson

from benchmarks.harness import answers, data, formats, protocols, servers, triton
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.interfaces import ONE_ROW_SPEEDUP
from benchmarks.harness.load import throughput
from benchmarks.harness.postgres import postgres_url
from benchmarks.harness.processes import SERVER_CORE

TITLE = "Predictions under load"
METHOD = """
A model of 20 features. Each server is pinned to one core and wrk to another, with 16 connections
for one row, 4 for 1,000 and 1 for 100,000. Access logs are off, and so are the peers' metrics where
they have a switch; Fitline's are on. Triton runs a NumPy model on its Python backend, with dynamic
batching and one HTTP thread. MLServer has `parallel_workers=0`. The plain app is FastAPI, Pydantic
lists and scikit-learn. In binary cells, peers without binary tensors get short JSON. The constant
reply is uvicorn reading the same body and doing nothing: a limit, not a peer. gRPC is not measured.
Triton always takes turns. Full-length numbers go to it and to the two peers that were fastest with
short ones. Two workers are not pinned and share both cores with wrk, as does Triton with two HTTP
threads and two instances.
"""

_CONNECTIONS = {1: 16, 1_000: 4, 100_000: 1}
_TRAINING_ROWS = 2000
_KEYS, _POSTGRES, _UNNAMED = "keys on", "PostgreSQL", "its unnamed rate"
_MATRIX, _ONE_WORKER, _FINALISTS = "one matrix", "one worker", 2
# Name in the table: (server, protocol).
_V2_PEERS = {
    "Triton": ("Triton", protocols.v2_json),
    "MLServer": ("MLServer", protocols.v2_json),
    "KServe v2": ("KServe", protocols.v2_json),
}
_JSON_PEERS = _V2_PEERS | {
    "KServe v1": ("KServe", protocols.v1_json),
    "plain app": ("plain app", protocols.rows_json),
    "BentoML": ("BentoML", protocols.bentoml_json),
    "mosec": ("mosec", protocols.mosec_json),
}
_BINARY_PEERS = {
    "Triton binary": ("Triton", protocols.v2_binary),
    "KServe v2 binary": ("KServe", protocols.v2_binary),
}


@shared
def _server(bench, name, workers=1):
    """Holding the model. One worker is pinned to its core."""
    folder, training = bench.new_folder(), data.sample(bench, _TRAINING_ROWS)
    formats.write(folder, "npy", training.table)
    core = SERVER_CORE if workers == 1 else None
    if name in (OURS, _KEYS, _POSTGRES):
        settings = {"api_keys": "benchmark-key"} if name == _KEYS else {}
        settings |= {"database_url": postgres_url(bench)} if name == _POSTGRES else {}
        server = bench.enter_context(servers.fitline(folder, core, workers=workers, **settings))
    else:
        server = bench.enter_context(servers.peer(name, folder, core))
    if name in (OURS, _KEYS, _POSTGRES, "plain app"):
        server.upload("/fit", data.file(bench, training, "JSON"), name="model")
    if name == triton.NAME:
        triton.load(server, "model", {"kind": "line", "theta": training.theta}, {"X": training.X})
    if workers > 1:  # The first worker answers before the second has started.
        server.settle()
    return server


def _traffic(bench, protocol, rows, digits):
    X = data.sample(bench, max(_CONNECTIONS), digits).X[:rows]
    expected = answers.predict(data.sample(bench, _TRAINING_ROWS).theta, X)
    check = answers.close_to(expected, answers.PREDICTION_TOLERANCE)
    return replace(protocol(X, check), connections=_CONNECTIONS[rows])


@shared
def _rate(bench, server, protocol, rows, digits):
    return throughput(bench, _server(bench, server), _traffic(bench, protocol, rows, digits))


@shared
def _constant_rate(bench, protocol, rows, digits):
    traffic = replace(
        _traffic(bench, protocol, rows, digits),
        check=lambda reply: answers.check(orjson.loads(reply), [1]),
        answer_bytes=bytes,
    )
    return replace(throughput(bench, _server(bench, "constant reply"), traffic), error=None)


def _contest(bench, protocol, peers, rows, digits="short", server=OURS):
    def rates(digits, names):
        return {name: partial(_rate, bench, *peers[name], rows, digits) for name in names}

    measures = rates("short", peers)
    if digits != "short":
        short = bench.peers(measures)
        fastest = sorted(short, key=lambda name: -(short[name].value or 0))[:_FINALISTS]
        measures = rates(digits, [triton.NAME, *fastest])
    figures = {OURS: _rate(bench, server, protocol, rows, digits)} | bench.peers(measures)
    if protocol in (protocols.rows_json, protocols.npy):
        limit = partial(_constant_rate, bench, protocol, rows, digits)
        figures |= bench.yardsticks({"constant reply": limit})
    # Cells share first timings, so an unlucky one must not keep Triton from its turns.
    return Cell("req/s", figures).take_turns([each for each in peers if triton.NAME in each], peers)


def _json(bench, rows, digits="short", server=OURS):
    cell = _contest(bench, protocols.rows_json, _JSON_PEERS, rows, digits, server)
    return cell.expect_speedup(ONE_ROW_SPEEDUP if rows == 1 else 2, *_JSON_PEERS)


def _npy(bench, rows):
    peers = _JSON_PEERS | _BINARY_PEERS
    cell = _contest(bench, protocols.npy, peers, rows)
    return cell.expect_speedup(ONE_ROW_SPEEDUP if rows == 1 else 2, *peers)


def _v2_json(bench, rows, digits):
    cell = _contest(bench, protocols.v2_json, _V2_PEERS, rows, digits)
    return cell.expect_speedup(2, *_V2_PEERS)


def _v2_binary(bench, rows):
    peers = _V2_PEERS | _BINARY_PEERS
    return _contest(bench, protocols.v2_binary, peers, rows).expect_speedup(2, *peers)


def _v2_columns(bench, protocol, rows):
    figures = {
        name: throughput(bench, _server(bench, OURS), _traffic(bench, each, rows, "short"))
        for name, each in [(OURS, partial(protocol, columns=True)), (_MATRIX, protocol)]
    }
    return Cell("req/s", figures).expect_cost(1.3, _MATRIX)


def _two_workers(bench, rows):
    def rate(name, protocol, workers):
        # Enough connections that each worker is likely to accept some.
        traffic = replace(_traffic(bench, protocol, rows, "short"), connections=16)
        return throughput(bench, _server(bench, name, workers), traffic)

    ours = partial(rate, OURS, protocols.rows_json)
    peers = bench.peers({triton.NAME: partial(rate, triton.NAME, protocols.v2_json, 2)})
    cell = Cell("req/s", {OURS: ours(2), _ONE_WORKER: ours(1)} | peers)
    cell.take_turns(peers, [_ONE_WORKER])
    # With one row, wrk needs much of the second core.
    return cell.expect_own_speedup(1 if rows == 1 else 1.5, _ONE_WORKER)


def _named_record(bench):
    training = data.sample(bench, _TRAINING_ROWS, "categories")
    file = formats.write(bench.folder, "JSON records", training.table)
    body = {"model": "named", "records": training.features.slice(0, 1).to_pylist()}
    check = partial(training.check_predictions, rows=1)

    def rate(name, path):
        (server := _server(bench, name)).upload("/fit", file, name="named", target="y")
        return throughput(bench, server, protocols.json_traffic(path, body, check))

    unnamed = _rate(bench, OURS, protocols.rows_json, 1, "short")
    peers = bench.peers({"pandas app": partial(rate, "pandas app", "/predict?model=named")})
    cell = Cell("req/s", {OURS: rate(OURS, "/predict"), _UNNAMED: unnamed} | peers)
    cell.take_turns(peers, [_UNNAMED])
    return cell.expect_own_speedup(0.7, _UNNAMED).expect_speedup(4, "pandas app")


def plans(bench):
    for rows in _CONNECTIONS:
        size = f"{rows:,} row{'s' * (rows > 1)}"
        yield f"/predict {size}, npy", partial(_npy, bench, rows)
        yield f"/v2 {size}, binary", partial(_v2_binary, bench, rows)
        for digits in ("short", "full-length"):
            yield f"/predict {size}, {digits} JSON", partial(_json, bench, rows, digits)
            yield f"/v2 {size}, {digits} JSON", partial(_v2_json, bench, rows, digits)
        for form, protocol in [("binary", protocols.v2_binary), ("JSON", protocols.v2_json)]:
            name = f"/v2 {size}, {form}, one input for each feature"
            yield name, partial(_v2_columns, bench, protocol, rows)
        if rows == 1:
            for server in (_KEYS, _POSTGRES):
                yield f"/predict 1 row, {server}", partial(_json, bench, 1, server=server)
            yield "/predict 1 named record with categories", partial(_named_record, bench)
    yield "/predict 1 row, two workers", partial(_two_workers, bench, 1)
    yield "/predict 1,000 rows, two workers", partial(_two_workers, bench, 1000)
