"""Rows with known answers, and ways to watch and mistreat a server."""

import io
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from tests.forking import Fork
from tests.servers import COMMAND, clean_environment, expect, wait_until

NPY = "application/x-npy"


def line(slope):
    """Rows that lie exactly on y = 1 + slope x."""
    return {"X": [[0], [1], [2]], "y": [1, 1 + slope, 1 + 2 * slope]}


def slow(steps=10_000_000):
    """A fit of line(2) that takes a few microseconds a step. By default it outlasts its test."""
    descent = {"solver": "gradient_descent", "learning_rate": 0.1, "tolerance": 0}
    return line(2) | descent | {"max_iterations": steps}


def slope_served(server, reference):
    at_zero, at_one = server.predict(model=reference, X=[[0], [1]])["predictions"]
    return round(at_one - at_zero, 9)


def random_rows(count, width=3, seed=0):
    """The last column is the target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    return np.column_stack([X, 4 + X @ np.arange(1, width + 1) + rng.normal(size=count)])


def as_json(rows):
    return {"X": rows[:, :-1].tolist(), "y": rows[:, -1].tolist()}


def as_npy(rows):
    buffer = io.BytesIO()
    np.save(buffer, rows)
    return buffer.getvalue()


def assert_fits(model, rows, weights=None):
    """The model is NumPy's least-squares fit of exactly these rows."""
    root = np.sqrt(np.ones(len(rows)) if weights is None else weights)
    design = np.column_stack([np.ones(len(rows)), rows[:, :-1]]) * root[:, None]
    expected = np.linalg.lstsq(design, rows[:, -1] * root, rcond=None)[0]
    assert model["rows"] == len(rows)
    error = np.array([model["intercept"], *model["coefficients"]]) - expected
    assert np.linalg.norm(error) <= 1e-10 * np.linalg.norm(expected)


def version_numbers(server, name):
    page = expect(server.http.get(f"/models/{name}/versions", params={"limit": 1000}), 200)
    return [each["version"] for each in page["versions"]]


def set_alias(server, name, alias, version):
    expect(server.http.put(f"/models/{name}/aliases/{alias}", json={"version": version}), 200)


def sql(server, statement, **values):
    url = server.settings["database_url"].replace("postgresql", "postgresql+psycopg")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement), values)
        return result.scalar() if result.returns_rows else None


def together(work, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(server, name, **labels):
    return sum(
        each.value
        for each in samples(server)
        if each.name == f"fitline_{name}" and labels.items() <= each.labels.items()
    )


def wait_for_fits(server, count):
    wait_until(lambda: metric(server, "pending", pool="fit") == count, what=f"{count} fits")


def log_entries(server):
    return [json.loads(entry) for entry in server.log.splitlines()]


def wait_for_workers(server, count):
    wait_until(lambda: server.log.count("startup complete") >= count, 120, "the workers")
    return server


@contextmanager
def open_request(server, path, body, media_type="application/json", length=None, headers=None):
    """Send a POST by hand and leave it open. With `length`, the body is only its start."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Host": "localhost", "Content-Type": media_type, "Connection": "close"}
    fields |= {"Content-Length": length or len(data)} | (headers or {})
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items())
    with socket.create_connection(("127.0.0.1", server.port), 120) as connection:
        connection.sendall(head.encode() + b"\r\n" + data)
        yield connection


def read_reply(connection):
    """The status and the JSON body."""
    with connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def submit_job(server, **body):
    return expect(server.http.post("/jobs", json=body), 202)["id"]


def read_job(server, job):
    return expect(server.http.get(f"/jobs/{job}"), 200)


def wait_for_job(server, job, status):
    def reached():
        state = read_job(server, job)
        assert state["status"] in (status, "queued", "running"), state
        return state["status"] == status and state

    return wait_until(reached, 120, f"a {status} job")


def run_fitline(*arguments, env=None):
    command, environment = [*COMMAND, *map(str, arguments)], clean_environment() | (env or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def fork_fitline(*arguments):
    """A quicker `run_fitline`, for tests that are not about how the command starts."""
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Fork(arguments, clean_environment(), folder, *outputs)
        try:
            code = process.wait(120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, *map(Path.read_text, outputs))
