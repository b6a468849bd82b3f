"""A `source` fit of Parquet files on Dask workers, beside Spark."""

import shutil
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.harness import answers, data, environments, formats, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell, Figure
from benchmarks.harness.processes import CORES, LOOPBACK, Process, free_port
from benchmarks.harness.workers import time_call

TITLE = "Many machines"
METHOD = """
100,000,000 x 20 in Parquet, as 100 hard links to one file of 1,000,000 rows, so that every
contestant reads from the page cache. The Dask scheduler and workers are real processes on loopback;
each worker has one thread and is pinned to its own core. *Peak* is that of the largest worker, and
counts as flat if it grows under 25% from a tenth of the files to all. Spark MLlib's
`LinearRegression` runs in local mode on that tenth and the same cores, with the normal equations.
Starting up and a first small fit are left out of every time.

The figure for 10 billion rows is an **estimate, not a measurement**: it gives 100 workers the rate
that each of two reached here. It assumes that storage keeps up, and leaves out the network and the
scheduler's own limits.
"""

_FILES, _ONE_WORKER, _SPARK = 100, "one worker", "Spark MLlib"
# Even with the dashboard off, Dask starts an HTTP server, by default on every interface.
_ON_LOOPBACK = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


@shared
def _files(bench):
    """The sample, and a folder whose subfolder `N` holds it N times."""
    sample, root = data.sample(bench, 1_000_000, "full-length"), bench.new_folder()
    original = formats.write(bench.folder, "Parquet", sample.table)
    for copies in (2, _FILES // 10, _FILES):
        (folder := root / str(copies)).mkdir()
        for index in range(copies):
            (folder / f"part{index:03}.parquet").hardlink_to(original)
    return sample, root


@contextmanager
def _dask(bench, size):
    dask, port = environments.program("fitline", "dask"), free_port()
    address = f"tcp://{LOOPBACK}:{port}"
    with ExitStack() as stack:

        def start(*words, ready, core=None):
            process = Process([dask, *words, *_ON_LOOPBACK], bench.new_folder(), core=core)
            stack.enter_context(process).wait_until(lambda: ready in process.log())
            process.require_loopback()
            return process

        start("scheduler", "--port", port, ready="Scheduler at")
        worker = ["worker", address, "--nthreads", 1, "--no-nanny"]
        yield address, [start(*worker, ready="Registered to", core=core) for core in CORES[:size]]


def _fit(bench, server, copies):
    sample, root = _files(bench)
    send = partial(server.post_json, "/fit", source=f"{root}/{copies}/*.parquet", target="y")
    return bench.time(send, partial(sample.check_model, copies=copies), budget=0)


@shared
def _on_workers(bench, size):
    """The figures for a tenth of the files and for all of them."""
    with (
        _dask(bench, size) as (address, workers),
        servers.fitline(
            bench.new_folder(), data_roots=_files(bench)[1], dask_scheduler=address
        ) as server,
    ):
        _fit(bench, server, 2)
        figures = []
        for copies in (_FILES // 10, _FILES):
            figures.append(_fit(bench, server, copies))
            figures[-1].peak_mib = max(worker.peak_mib() for worker in workers)
    return figures


@shared
def _spark(bench):
    if not shutil.which("java"):
        return Figure(None, note="not run: no Java")
    sample, root = _files(bench)
    folders = str(root / str(_FILES // 10)), str(root / "2")
    figure = time_call(bench, folders, "spark", "spark_fits.fit", answers.close_to(sample.theta))
    return Figure(figure.value, error=figure.error)  # Its memory is the JVM's, not the worker's.


def _two_workers(bench):
    (tenth, whole), (_, single) = _on_workers(bench, 2), _on_workers(bench, 1)
    figures = {OURS: whole, _ONE_WORKER: single, "a tenth of the files": tenth}
    cell = Cell("s", figures).expect_own_speedup(1.7, _ONE_WORKER)
    return cell.expect_under("memory growth", 100 * (whole.peak_mib / tenth.peak_mib - 1), 25, "%")


def _beside_spark(bench):
    figures = {OURS: _on_workers(bench, 2)[0]} | bench.peers({_SPARK: partial(_spark, bench)})
    return Cell("s", figures).expect_speedup(2, _SPARK)


def _estimate(bench):
    rows = _FILES * len(_files(bench)[0].y)
    rate = rows / _on_workers(bench, 2)[-1].value / 2
    note = f"estimated from {rate:,.0f} rows a second on each worker"
    return Cell("s", {OURS: Figure(10e9 / (100 * rate), note=note)})


def plans(bench):
    yield "source fit 100,000,000 x 20, two workers", partial(_two_workers, bench)
    yield "source fit 10,000,000 x 20, two workers", partial(_beside_spark, bench)
    yield "estimate for 10 billion x 20, 100 workers", partial(_estimate, bench)
