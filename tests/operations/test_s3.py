"""Sources on a real S3 server, behind a proxy that makes it misbehave."""

import itertools
import tracemalloc
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from service.runtime.budgets import Resources
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.tables.sources.blocks import BlockFile
from tests.operations.helpers import assert_fits, random_rows, submit_job, wait_for_job
from tests.operations.programs import start_s3
from tests.operations.s3_proxy import S3Proxy, list_milliseconds
from tests.operations.shards import (
    OPTIONS,
    assert_fits_partitions,
    assert_fits_table,
    write_partitions,
    write_shards,
)
from tests.servers import refusal, serving, wait_until

KEY, SECRET = "access-key", "s3-secret-5be1"
DATA = "s3://bucket/data"
MIB = 1 << 20


class Bucket:
    def __init__(self, port):
        self.proxy = S3Proxy(port)
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.proxy.url,
        }
        self.files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{port}",
            allow_bucket_creation=True,
        )
        wait_until(self._stores, 120, "the S3 server")

    def _stores(self):
        with suppress(OSError):  # It listens before it can store.
            self.files.create_dir("bucket")
            self.put("p.csv", b"x,y\n0,1\n1,2\n", "data-private")
            return True

    def put(self, path, data, root="data"):
        with self.files.open_output_stream(f"bucket/{root}/{path}") as out:
            out.write(data)

    def upload(self, folder, prefix):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"{DATA}/{prefix}"


@pytest.fixture(scope="module")
def running_bucket(tmp_path_factory):
    weed, port = start_s3(tmp_path_factory.mktemp("s3"), KEY, SECRET)
    try:
        bucket = Bucket(port)
        yield bucket
        bucket.proxy.shutdown()
    finally:
        weed.kill()


@pytest.fixture
def bucket(running_bucket):
    running_bucket.proxy.reset()
    return running_bucket


@pytest.fixture(scope="module")
def reader(running_bucket, tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("reader"), data_roots=DATA, env=running_bucket.env)


def fit_source(server, source):
    return server.http.post("/fit", json={"source": str(source), "target": "y"})


def test_folders_globs_and_jobs(reader, bucket, tmp_path, name):
    table = write_shards(tmp_path / "parquet")
    write_shards(tmp_path / "a/b", suffix=".csv")
    folder = bucket.upload(tmp_path, name)

    for source in ("parquet", "parquet/*.parquet", "**/*.csv"):
        assert_fits_table(reader.fit(source=f"{folder}/{source}", **OPTIONS), table)
    job = submit_job(reader, source=f"{folder}/a/b/part-000.csv", **OPTIONS)
    assert_fits_table(wait_for_job(reader, job, "succeeded")["result"], table[:500])
    refusal(fit_source(reader, f"{folder}/absent.csv"), 422, "source_not_found")


def test_nothing_outside_the_root_is_read(reader, tmp_path):
    for source in ("bucket/data-private", "bucket/data/../data-private", "bucket/dat*", "other"):
        refusal(fit_source(reader, f"s3://{source}"), 403, "source_forbidden")
    refusal(fit_source(reader, tmp_path), 403, "source_forbidden")


def test_wrong_credentials_are_named_and_not_logged(launch, bucket):
    denied = launch(data_roots=DATA, env=bucket.env | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"})

    refusal(fit_source(denied, DATA), 503, "source_unreadable", "credentials")
    assert "wrong-secret" not in denied.log
    assert denied.stop() == 0


def test_partitions_are_columns_and_a_delta_table_is_refused(reader, bucket, tmp_path, name):
    table = write_partitions(tmp_path)
    folder = bucket.upload(tmp_path, name)

    for source in (folder, f"{folder}/*/*/*.parquet"):
        assert_fits_partitions(reader.fit(source=source, target="y"), table)
    bucket.put(f"{name}/_delta_log/00000000000000000000.json", b"{}")
    for source in ("", "**/*.parquet", "year=2024/store=a/part-0.parquet"):
        refusal(fit_source(reader, f"{folder}/{source}"), 422, "unsupported_source", "Delta")


def test_a_listing_with_finer_times_is_no_change(reader, bucket, tmp_path, name):
    table = write_shards(tmp_path)
    folder = bucket.upload(tmp_path, name)
    bucket.proxy.rewrite = list_milliseconds

    assert_fits_table(reader.fit(source=f"{folder}/*.parquet", **OPTIONS), table)


@pytest.mark.parametrize("change", ["same second", "later", "deleted"])
def test_a_change_during_any_read_is_caught(reader, bucket, name, change):
    def rewrite(kind, headers, body):
        if kind == "head" and change == "same second":
            headers["last-modified"] = times.setdefault("first", headers["last-modified"])
        elif kind == "head" and change == "later":
            del headers["etag"]
            if len(bucket.proxy.sizes("read")) > last:
                headers["last-modified"] = "Fri, 01 Jan 2100 00:00:00 GMT"
        return list_milliseconds(kind, headers, body)

    def fault(kind):
        if kind == "read" and len(bucket.proxy.sizes("read")) == last:
            if change == "deleted":
                bucket.files.delete_file(f"bucket/data/{name}/p.csv")
            else:
                bucket.put(f"{name}/p.csv", b"x,y\n0,9\n1,3\n2,1\n")

    bucket.put(f"{name}/p.csv", b"x,y\n0,1\n1,3\n2,9\n")
    reader.fit(source=f"{DATA}/{name}/*.csv", target="y")
    for last in range(len(bucket.proxy.sizes("read"))):
        times = {}
        bucket.put(f"{name}/p.csv", b"x,y\n0,1\n1,3\n2,9\n")
        bucket.proxy.reset()
        bucket.proxy.rewrite, bucket.proxy.fault = rewrite, fault

        refusal(fit_source(reader, f"{DATA}/{name}/*.csv"), 409, "source_changed")


def test_passing_faults_are_retried(reader, bucket, tmp_path, name):
    table = write_shards(tmp_path, count=1)
    folder = bucket.upload(tmp_path, name)
    faults = {kind: iter(["503"] * 4) for kind in ("list", "head")}
    faults["read"] = itertools.cycle(["503", "cut", "503", None])
    bucket.proxy.fault = lambda kind: next(faults[kind], None)

    assert_fits_table(reader.fit(source=folder, **OPTIONS), table)
    # Shorter than the error's own text.
    bucket.put(f"{name}.csv", b"x,y\n0,1\n1,3\n")
    assert reader.fit(source=f"{folder}.csv", target="y")["coefficients"] == pytest.approx([2])


@pytest.fixture(scope="module")
def large(running_bucket):
    """One row group of 40 MB, so that its columns are read from all over the file in turn."""
    rows, sink = random_rows(250_000, 19), pa.BufferOutputStream()
    table = pa.table(list(rows.T), names=[*(f"x{n}" for n in range(19)), "y"])
    pq.write_table(table, sink, use_dictionary=False, compression="none")
    running_bucket.put("large.parquet", data := sink.getvalue())
    return f"{DATA}/large.parquet", rows, len(data)


def test_parquet_is_read_in_few_requests_of_bounded_size(reader, bucket, large):
    source, rows, size = large

    assert_fits(reader.fit(source=source, target="y", solver="closed_form"), rows)

    # Once to choose the columns, once to profile them, and once or twice to fit.
    reads = bucket.proxy.sizes("read")
    assert len(reads) <= 4 * np.ceil(size / (8 * MIB))
    assert max(reads) <= 8 * MIB


def test_a_file_read_from_all_over_is_fetched_once_in_bounded_memory(tmp_path):
    class Remote:
        size = 160 * MIB

        def read(self, offset, length):
            fetched.append(offset)
            return np.arange(offset // 8, (offset + length) // 8).tobytes()

    resources = Resources(Settings(spool_dir=tmp_path))
    fetched, file = [], BlockFile(Remote(), Workspace(resources)).arrow_file()
    tracemalloc.start()
    try:
        for first in np.random.default_rng(0).integers(0, 19 * MIB, 400).tolist():
            words = np.frombuffer(file.read_at(MIB, 8 * first), np.int64)
            assert (words == np.arange(first, first + MIB // 8)).all()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert len(fetched) == len(set(fetched)) >= 19
    assert peak < 48 * MIB
    assert resources.memory.used >= 24 * MIB
    assert resources.disk.used >= 128 * MIB


@pytest.mark.parametrize("good_reads", [0, 7])
def test_an_outage_is_a_503_in_the_footer_or_the_rows(reader, bucket, large, good_reads):
    def fault(kind):
        return "503" if kind == "read" and len(bucket.proxy.sizes("read")) >= good_reads else None

    bucket.proxy.fault = fault

    response = fit_source(reader, large[0])

    refusal(response, 503, "source_unreadable", "busy", "Retry")
    assert "retry-after" in response.headers


def test_a_damaged_object_is_still_malformed(reader, bucket, name):
    bucket.put(f"{name}.parquet", b"PAR1" * 100)

    refusal(fit_source(reader, f"{DATA}/{name}.parquet"), 400, "malformed_parquet")
