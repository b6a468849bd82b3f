"""The Python client and the command line, beside what a caller would write without them."""

import asyncio
import io
from functools import partial

import httpx
import numpy as np
import orjson

from benchmarks.harness import data, environments, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.processes import run
from fitline import AsyncClient, Client, media

TITLE = "Client and command line"
METHOD = """
The whole call as its user sees it, encoding and decoding included. The client is set beside httpx
calling the plain app with JSON and the pandas app with npy or Parquet. The command line, which
talks to a running service, is set beside a script that does the work itself with pandas and
`Ridge`; both times include starting Python. `AsyncClient` is set beside httpx's own. It makes its
256 predictions from 16 tasks at once.
"""

_PLAIN, _PANDAS, _SCRIPT = "httpx, plain app", "httpx, pandas app", "pandas script"
_ROWS, _TASKS, _CALLS_EACH = 100_000, 16, 16


@shared
def _client(bench):
    return bench.enter_context(Client(servers.running(bench, OURS).url, trust_env=False))


@shared
def _http(bench, peer):
    url = servers.running(bench, peer).url
    return bench.enter_context(httpx.Client(base_url=url, timeout=None, trust_env=False))


def _post_lists(bench, path, **arrays):
    body = {"model": "model"} | {name: array.tolist() for name, array in arrays.items()}
    return _http(bench, "plain app").post(path, json=body).raise_for_status().json()


def _post_bytes(bench, path, media_type, write):
    write(body := io.BytesIO())
    headers = {"Content-Type": media_type, "Accept": media.NPY}
    response = _http(bench, "pandas app").post(path, content=body.getvalue(), headers=headers)
    return response.raise_for_status().content


def _post_npy(bench, path, array):
    return _post_bytes(bench, path, media.NPY, lambda body: np.save(body, array))


def _contest(bench, ours, peers, check):
    def measure(call):
        return bench.time(call, check)

    measures = {name: partial(measure, call) for name, call in peers.items()}
    return Cell("s", {OURS: measure(ours)} | bench.peers(measures))


@shared
def _fitted_sample(bench):
    """Starts every server and gives each the model, so that no clock is running by then."""
    sample = data.sample(bench, _ROWS)
    _client(bench).fit(sample.X, sample.y, name="model")
    if bench.with_peers:
        _post_lists(bench, "/fit", X=sample.X, y=sample.y)
        _post_npy(bench, "/fit", np.column_stack([sample.X, sample.y]))
    return sample


def _fit_arrays(bench):
    sample = _fitted_sample(bench)
    X, y = sample.X, sample.y
    peers = {
        _PLAIN: partial(_post_lists, bench, "/fit", X=X, y=y),
        _PANDAS: lambda: orjson.loads(_post_npy(bench, "/fit", np.column_stack([X, y]))),
    }
    return _contest(bench, lambda: dict(_client(bench).fit(X, y)), peers, sample.check_model)


def _fit_frame(bench):
    _fitted_sample(bench)
    sample = data.sample(bench, 1_000_000, "categories")
    frame = sample.table.to_pandas()
    post = partial(_post_bytes, bench, "/fit?name=frame", media.PARQUET, frame.to_parquet)
    return _contest(
        bench,
        lambda: dict(_client(bench).fit(frame, target="y")),
        {_PANDAS: lambda: orjson.loads(post())},
        sample.check_model,
    )


def _predict_arrays(bench, rows):
    sample = _fitted_sample(bench)
    X = sample.X[:rows]
    peers = {
        _PLAIN: lambda: _post_lists(bench, "/predict", X=X)["predictions"],
        _PANDAS: lambda: formats.read_predictions("npy", _post_npy(bench, "/predict", X)),
    }
    check = partial(sample.check_predictions, rows=rows)
    return _contest(bench, partial(_client(bench).predict, "model", X), peers, check)


@shared
def _loop(bench):
    return bench.enter_context(asyncio.Runner())


@shared
def _async_client(bench, name):
    url = servers.running(bench, name).url
    make = (
        AsyncClient if name == OURS else lambda url, **more: httpx.AsyncClient(base_url=url, **more)
    )
    loop, client = _loop(bench), make(url, timeout=None, trust_env=False)
    bench.callback(lambda: loop.run(client.aclose()))
    return client


def _awaited(bench, name, call):
    """`call` takes the client."""
    return lambda: _loop(bench).run(call(_async_client(bench, name)))


def _fit_async(bench):
    sample = _fitted_sample(bench)

    async def ours(client):
        return dict(await client.fit(sample.X, sample.y))

    async def theirs(http):
        np.save(body := io.BytesIO(), np.column_stack([sample.X, sample.y]))
        headers = {"Content-Type": media.NPY}
        return (await http.post("/fit", content=body.getvalue(), headers=headers)).json()

    peers = {_PANDAS: _awaited(bench, "pandas app", theirs)}
    return _contest(bench, _awaited(bench, OURS, ours), peers, sample.check_model)


def _predict_async(bench):
    sample, rows = _fitted_sample(bench), _TASKS * _CALLS_EACH

    async def ours(client, X):
        return (await client.predict("model", X)).predictions

    async def theirs(http, X):
        response = await http.post("/predict", json={"model": "model", "X": X.tolist()})
        return response.json()["predictions"]

    async def at_once(predict, client):
        async def task(X):
            return [await predict(client, row[None]) for row in X]

        return np.ravel(await asyncio.gather(*map(task, np.split(sample.X[:rows], _TASKS))))

    peers = {_PLAIN: _awaited(bench, "plain app", partial(at_once, theirs))}
    check = partial(sample.check_predictions, rows=rows)
    return _contest(bench, _awaited(bench, OURS, partial(at_once, ours)), peers, check)


def _programs(bench):
    """Fitline's command and the script, each as a function of its arguments."""
    url, fitline = servers.running(bench, OURS).url, environments.program("fitline", "fitline")
    script = environments.adapter_command("plain", "pandas_model") if bench.with_peers else []
    return (
        lambda *words: run([fitline, *words, "--url", url], bench.folder),
        lambda *words: run([*script, *words], bench.folder),
    )


def _command_fit(bench, rows):
    sample, (fitline, script) = data.sample(bench, rows, "categories"), _programs(bench)
    file = data.file(bench, sample, "CSV")
    return _contest(
        bench,
        partial(fitline, "fit", file, "--target", "y", "--json"),
        {_SCRIPT: partial(script, "fit", file)},
        lambda printed: sample.check_model(orjson.loads(printed)),
    )


def _command_predict(bench):
    sample, (fitline, script) = data.sample(bench, 1_000_000, "categories"), _programs(bench)
    file, output = data.file(bench, sample, "CSV"), bench.folder / "output.csv"
    fitline("fit", file, "--target", "y", "--name", "table")
    if bench.with_peers:
        script("fit", file)

    def written_by(program, *words):
        output.unlink(missing_ok=True)
        program("predict", *words, output)
        return output.read_bytes()

    return _contest(
        bench,
        partial(written_by, fitline, "table", file, "--output"),
        {_SCRIPT: partial(written_by, script, file)},
        lambda written: sample.check_predictions(formats.read_predictions("CSV", written)),
    )


def plans(bench):
    yield "Client.fit 100,000 x 20, NumPy", partial(_fit_arrays, bench)
    yield "Client.fit 1,000,000 x 20, pandas with categories", partial(_fit_frame, bench)
    yield "Client.predict 1 row", partial(_predict_arrays, bench, 1)
    yield "Client.predict 100,000 rows", partial(_predict_arrays, bench, _ROWS)
    yield "AsyncClient.fit 100,000 x 20, NumPy", partial(_fit_async, bench)
    yield "AsyncClient.predict 1 row, 256 times", partial(_predict_async, bench)
    for rows in (1_000, 1_000_000):
        yield f"fitline fit {rows:,} x 20, CSV", partial(_command_fit, bench, rows)
    yield "fitline predict 1,000,000 rows, CSV", partial(_command_predict, bench)
