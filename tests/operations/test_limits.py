"""Input past a limit is refused promptly, and the server stays within a 2 GiB container."""

import io
import socket
import sqlite3
import sys
import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from service.runtime.settings import available_cpus, available_memory
from tests.operations.helpers import (
    NPY,
    as_npy,
    line,
    metric,
    open_request,
    random_rows,
    read_reply,
    slope_served,
    together,
)
from tests.servers import COMMAND, Server, expect, refusal, wait_until

MIB, CAP = 1 << 20, 2 << 30
JSON, PARQUET = "application/json", "application/vnd.apache.parquet"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def _status_bytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def _cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


@pytest.fixture(scope="module")
def capped_server(tmp_path_factory):
    """With the budget that it gives itself in a 2 GiB container, and default limits."""
    server = Server(tmp_path_factory.mktemp("capped"), COMMAND, memory_bytes=int(0.6 * CAP))
    try:
        # A CSV, so that the first test is not charged for importing Arrow.
        expect(server.start().send("/fit", "x,y\n0,1\n1,3\n2,5\n", target="y", name="m"), 201)
        yield server
    finally:
        server.kill()


@pytest.fixture
def capped(capped_server):
    yield capped_server
    assert slope_served(capped_server, "m") == 2
    assert _status_bytes(capped_server, "VmHWM") < CAP
    wait_until(lambda: metric(capped_server, "held_bytes", budget="memory") == 0)


def _compressed(codec, megabytes):
    spaces = b" " * MIB
    if codec == "zstd":
        return pa.compress(spaces, "zstd", asbytes=True) * megabytes
    return zlib.compress(spaces, wbits=31) * megabytes


def _parquet_of_zeros(groups, rows, width):
    table, file = pa.table({f"x{n}": np.zeros(rows, np.int8) for n in range(width)}), io.BytesIO()
    with pq.ParquetWriter(file, table.schema, compression="zstd") as writer:
        for _ in range(groups):
            writer.write_table(table)
    return file.getvalue()


def _levels(count):
    return "kind,y\n" + "".join(f"k{n},{n % 7}\n" for n in range(count))


def _wide_csv(width):
    return ",".join(f"x{n}" for n in range(width)) + "\n" + ("1," * (width - 1) + "1\n") * 2


# The refusal's status and code, and the arguments of Server.send.
PAST_A_LIMIT = {
    "gzip": (413, "body_too_large", lambda: (_compressed("gzip", 4096), JSON, _coded("gzip"), {})),
    "zstd": (413, "body_too_large", lambda: (_compressed("zstd", 4096), JSON, _coded("zstd"), {})),
    "nesting": (413, "too_deep", lambda: ('{"X":' + "[" * 10**6 + "]" * 10**6 + "}", JSON, {}, {})),
    "one value": (413, "value_too_long", lambda: (f'{{"name":"{"a" * 9 * MIB}"}}', JSON, {}, {})),
    "columns": (413, "too_many_terms", lambda: (as_npy(np.ones((2, 200_010))), NPY, {}, {})),
    "csv columns": (
        413,
        "too_many_terms",
        lambda: (_wide_csv(200_010), "text/csv", {}, {"target": "x0"}),
    ),
    "terms": (
        413,
        "too_many_terms",
        lambda: (as_npy(random_rows(30, 10_500)), NPY, {}, {"degree": 20}),
    ),
    "levels": (
        413,
        "too_many_levels",
        lambda: (_levels(150_000), "text/csv", {}, {"target": "y", "categorical": "kind"}),
    ),
    "iterations": (
        422,
        "invalid_option",
        lambda: (as_npy(random_rows(5)), NPY, {}, {"max_iterations": 10_000_001}),
    ),
    "loop work": (
        422,
        "too_much_work",
        lambda: (as_npy(random_rows(10_000)), NPY, {}, {"solver": "gradient_descent_loop"}),
    ),
    "memory": (
        413,
        "memory_limit",
        lambda: (_levels(7000), "text/csv", {}, _CLOSED_FORM_BY_KIND),
    ),
}
_CLOSED_FORM_BY_KIND = {"target": "y", "categorical": "kind", "solver": "closed_form"}


def _coded(codec):
    return {"Content-Encoding": codec}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_within_a_second(capped, limit):
    status, code, build = PAST_A_LIMIT[limit]
    content, media_type, headers, query = build()
    start, used = time.monotonic(), _cpu_seconds(capped)

    response = capped.send("/fit", content, media_type, headers, **query)

    refusal(response, status, code)
    # The server's own time, when other programs are holding it up.
    assert min(time.monotonic() - start, _cpu_seconds(capped) - used) < 1


@pytest.mark.parametrize(
    ("path", "media_type", "length"),
    [
        ("/fit", JSON, 128 * MIB),
        ("/predict", JSON, 128 * MIB),
        ("/v2/models/m/infer", JSON, 128 * MIB),
        ("/fit", NPY, 16 << 30),
        ("/predict/batch", JSON, 16 * MIB),
        ("/import", JSON, 1024 * MIB),
    ],
)
def test_a_declared_length_past_the_limit_is_refused_before_the_body(
    capped, path, media_type, length
):
    with open_request(capped, path, b"", media_type, length + 1) as connection:
        status, problem = read_reply(connection)

    assert (status, problem["code"]) == (413, "body_too_large")


def test_an_endless_chunked_body_is_cut_off_at_the_limit(capped):
    endless = (b" " * MIB for _ in range(CAP // MIB))

    refusal(capped.send("/fit", endless, JSON), 413, "body_too_large", "FITLINE_MAX_JSON_BYTES")


def test_a_long_url_gets_a_problem_reply(capped):
    with open_request(capped, "/fit?" + "features=x&" * 7000, b"") as connection:
        status, problem = read_reply(connection)

    assert (status, problem["code"]) == (400, "malformed_request")


def test_an_endless_header_is_cut_off(capped):
    with socket.create_connection(("127.0.0.1", capped.port), 60) as connection:
        connection.sendall(b"GET /models HTTP/1.1\r\nHost: localhost\r\nX-Long: ")
        connection.sendall(b"a" * 50 * MIB)

        assert read_reply(connection)[1]["code"] == "malformed_request"


def test_the_largest_json_bodies_at_once_fit_or_are_told_to_retry(capped):
    pairs = 128 * MIB // 48 - 10
    rows = b"[0,0,0,0,0,0,0,0,0,0],[1,1,1,1,1,1,1,1,1,1],"
    body = b'{"X":[%s],"y":[%s]}' % ((rows * pairs)[:-1], (b"1,6," * pairs)[:-1])

    responses = together(lambda _: capped.send("/fit", body, JSON), range(4))

    fitted = [response.json() for response in responses if response.status_code == 201]
    assert fitted
    for model in fitted:
        assert model["coefficients"] == pytest.approx([0.5] * 10)
    for response in responses:
        if response.status_code != 201:
            refusal(response, 503, "busy")


def test_lowered_limits_on_cells_bodies_and_spool_space(launch):
    server = launch(
        max_cells=10**6, max_body_bytes="100MiB", max_spool_bytes="70MiB", memory_bytes="100MiB"
    )
    parquet = _parquet_of_zeros(20, 100_000, 5)
    assert len(parquet) < 100_000

    response = server.send("/fit", parquet, PARQUET, target="x0")
    refusal(response, 413, "too_many_cells", "FITLINE_MAX_CELLS")
    response = server.send("/fit", "x,y\n" + "1,2\n" * 600_000, target="y")
    refusal(response, 413, "too_many_cells")
    response = server.send("/fit", _compressed("zstd", 4096), "text/csv", _coded("zstd"))
    refusal(response, 413, "spool_limit", "FITLINE_MAX_SPOOL_BYTES")
    with open_request(server, "/fit", b"", NPY, 100 * MIB + 1) as connection:
        assert "FITLINE_MAX_BODY_BYTES" in read_reply(connection)[1]["detail"]
    # A large spool is freed in a thread, after the reply.
    wait_until(lambda: metric(server, "held_bytes", budget="spool") == 0)


def test_memory_is_flat_over_a_hundred_thousand_models(launch, tmp_path):
    server = launch(cache_bytes="8MiB")
    server.fit(name="m", **line(2))
    # Copied in the database, since fitting them one by one would take minutes.
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99999)"
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        for table, columns in [("versions", "x'', x''"), ("contents", "format, parameters, x''")]:
            copies = f"SELECT 'm' || i, 1, {columns} FROM n, {table} WHERE name = 'm'"
            connection.execute(f"INSERT INTO {table} {numbers} {copies}")

    resident = []
    for first in range(0, 100_000, 5000):
        requests = [{"model": f"m{n}", "X": [[10]]} for n in range(first, first + 5000)]
        results = server.http.post("/predict/batch", json={"requests": requests}).json()["results"]
        assert {round(each["predictions"][0], 9) for each in results} == {21}
        resident.append(_status_bytes(server, "VmRSS"))

    assert 4 * MIB < metric(server, "held_bytes", budget="cache") <= 8 * MIB
    # Unbounded, the last 80,000 would add several hundred MiB.
    assert resident[-1] - resident[3] < 16 * MIB


def test_a_grouped_fits_memory_does_not_follow_its_rows(launch):
    rng = np.random.default_rng(0)
    keys, X = rng.integers(100, size=100_000), rng.integers(-5, 6, (4, 100_000))
    columns = {"key": keys, "y": X[0] * (keys % 7)} | dict(zip("abcd", X, strict=True))
    server = launch(command=COMMAND, memory_bytes="512MiB", threads=2)

    def peak_after(copies):
        file = io.BytesIO()
        pq.write_table(pa.concat_tables([pa.table(columns)] * copies), file)
        reply = server.send("/fit", file.getvalue(), PARQUET, target="y", group_by="key", name="m")
        assert expect(reply, 201)["rows"] == copies * len(keys)
        return _status_bytes(server, "VmHWM")

    # The first is as much as a fit keeps in memory. The further rows are 275 MiB of doubles.
    few, many = peak_after(40), peak_after(100)

    assert many - few < 100 * MIB
    predicted = server.predict(model="m", records=[dict.fromkeys("abcd", 2) | {"key": 10}])
    assert predicted["predictions"] == pytest.approx([6])


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": f"{CAP}\n", "cpu.max": "50000 100000\n"},
        {
            "memory/memory.limit_in_bytes": f"{CAP}\n",
            "cpu/cpu.cfs_quota_us": "50000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
        },
    ],
)
def test_a_containers_limits_are_read_from_either_kind_of_cgroup(tmp_path, files):
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)

    assert (available_memory(tmp_path), available_cpus(tmp_path)) == (CAP, 1)


def test_a_cgroup_without_limits_leaves_the_whole_machine(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")

    assert available_memory(tmp_path) == psutil.virtual_memory().total
    assert available_cpus(tmp_path) == len(psutil.Process().cpu_affinity())
