"""Wide data that must never be made dense."""

from contextlib import suppress
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import sparse

from benchmarks.harness import answers, data, formats, servers
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import save_inputs, time_call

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


def _as_accurate_as(ours, measure, solver):
    allowed = max(10 * ours.error, _LEAST_ERROR)
    tolerance = 10.0 ** np.ceil(np.log10(allowed))
    while tolerance > 1e-16:
        with suppress(answers.WrongAnswerError):
            figure = measure(solver=solver, tol=tolerance, alpha=_RIDGE)
            if figure.error <= allowed:
                figure.note = f"tol {tolerance:.0e}"
                return figure
        tolerance /= 10
    raise answers.WrongAnswerError(f"never within {allowed:.0e}")


def _beside_ridge(bench, ours, measure):
    peers = {f"Ridge {each}": partial(_as_accurate_as, ours, measure, each) for each in _SOLVERS}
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
    save_inputs(bench, X, y)
    theta = answers.sparse_ridge(X, y, _RIDGE)
    ours = time_call(bench, "fitline", "fitline_fits.fit", theta, ridge=_RIDGE)
    return _beside_ridge(
        bench, ours, partial(time_call, bench, "plain", "sklearn_fits.ridge", theta)
    )


def _category(bench):
    rng, rows, levels = bench.rng(1), bench.size(1_000_000, 60_000), bench.size(50_000, 6000)
    numbers, codes = rng.standard_normal((rows, 5)), rng.integers(levels, size=rows)
    codes[:levels] = np.arange(levels)
    X = sparse.hstack([numbers, sparse.eye_array(levels, format="csr")[codes][:, 1:]], format="csr")
    y = data.target_for(rng, X)
    columns = {f"x{index}": column for index, column in enumerate(numbers.T)}
    table = pa.table(columns | {"shop": data.level_names(levels).take(codes), "y": y})
    file, theta = formats.write(bench.folder, "Parquet", table), answers.sparse_ridge(X, y, _RIDGE)

    def measure(server, **query):
        figure = bench.time(
            partial(server.upload, "/fit", file, target="y", **query),
            lambda reply: answers.check_model(orjson.loads(reply), theta, rows),
        )
        figure.peak_mib = server.peak_mib()
        return figure

    ours = measure(servers.running(bench, OURS), ridge=_RIDGE)
    return _beside_ridge(
        bench, ours, lambda **query: measure(servers.running(bench, "pandas app"), **query)
    )


def plans(bench):
    yield "sparse fit 1,000,000 x 100,000, 20 entries a row", partial(_matrix, bench)
    yield "/fit 1,000,000 rows, 50,000-level category", partial(_category, bench)
