"""Wide data that must never be made dense."""

from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import sparse

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.bench import loosest
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import time_call

TITLE = "Sparse and wide"
METHOD = """
Both fits have `ridge=1` and an intercept. The sparse matrix is fitted in process. The category,
with five numeric columns, is uploaded as Parquet to Fitline and to a FastAPI app on pandas. For
equal accuracy, each iterative `Ridge` solver gets the loosest tolerance, in powers of ten, that
brings its error within ten times Fitline's. Its direct solvers would need a dense matrix of 20 GB
or more, and `sag` is not run.
"""

_RIDGE, _MOST_MIB = 1.0, 1536
_SOLVERS = ("sparse_cg", "lsqr")
# Below this the reference's own rounding would decide.
_LEAST_ERROR = 1e-11


def _beside_ridge(bench, ours, measure):
    """`measure` takes how far off the answer may be, and `Ridge`'s options."""
    allowed = max(10 * ours.error, _LEAST_ERROR)
    tolerances = 10.0 ** np.arange(np.ceil(np.log10(allowed)), -16, -1)

    def tuned(solver):
        return loosest(partial(measure, allowed, solver=solver, alpha=_RIDGE), tolerances.tolist())[
            0
        ]

    peers = {f"Ridge {each}": partial(tuned, each) for each in _SOLVERS}
    cell = Cell("s", {OURS: ours} | bench.peers(peers)).expect_speedup(2, *peers)
    return cell.expect_under("peak memory", ours.peak_mib, _MOST_MIB, " MiB")


def _sparse_rows(rng, values, terms):
    rows, entries = values.shape
    indices = rng.integers(terms, size=values.size, dtype=np.int32)
    starts = np.arange(0, values.size + 1, entries, dtype=np.int32)
    matrix = sparse.csr_array((values.ravel(), indices, starts), shape=(rows, terms))
    matrix.sum_duplicates()
    return matrix


def _matrix(bench):
    rng, rows, terms = bench.rng(0), bench.size(1_000_000, 20_000), bench.size(100_000, 6000)
    X = _sparse_rows(rng, rng.standard_normal((rows, 20)), terms)
    y = data.target_for(rng, X)
    inputs, theta = (X, y), answers.sparse_ridge(X, y, _RIDGE)

    def measure(environment, function, allowed, **options):
        check = answers.close_to(theta, allowed)
        return time_call(bench, inputs, environment, function, check, **options)

    ours = measure("fitline", "fitline_fits.fit", answers.FIT_TOLERANCE, ridge=_RIDGE)
    return _beside_ridge(bench, ours, partial(measure, "plain", "sklearn_fits.ridge"))


def _category(bench):
    rng, rows, levels = bench.rng(1), bench.size(1_000_000, 60_000), bench.size(50_000, 6000)
    numbers, codes = rng.standard_normal((rows, 5)), rng.integers(levels, size=rows)
    codes[:levels] = np.arange(levels)
    X = sparse.hstack([numbers, sparse.eye_array(levels, format="csr")[codes][:, 1:]], format="csr")
    y = data.target_for(rng, X)
    table = pa.table(data.named(numbers) | {"shop": data.level_names(levels).take(codes), "y": y})
    file, theta = formats.write(bench.folder, "Parquet", table), answers.sparse_ridge(X, y, _RIDGE)

    def measure(name, allowed, **query):
        server = servers.running(bench, name)
        figure = bench.time(
            partial(server.upload, "/fit", file, target="y", **query),
            lambda reply: answers.check_model(orjson.loads(reply), theta, rows, allowed),
        )
        figure.peak_mib = server.peak_mib()
        return figure

    ours = measure(OURS, answers.FIT_TOLERANCE, ridge=_RIDGE)
    return _beside_ridge(bench, ours, partial(measure, "pandas app"))


def plans(bench):
    yield "sparse fit 1,000,000 x 100,000, 20 entries a row", partial(_matrix, bench)
    yield "/fit 1,000,000 rows, 50,000-level category", partial(_category, bench)
