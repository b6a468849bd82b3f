"""Absorbed effects with clustered errors, beside fixest."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import orjson
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks.harness import answers, formats, protocols, r, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.load import throughput
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.workers import save_inputs, time_call

TITLE = "Panels"
METHOD = """
Five features, two absorbed factors, and errors clustered by the first, which has 100,000 levels.
Coefficients must be right to 1e-8 and errors to 1e-6. R's fixest runs in process on every core,
with integer keys, `lean=TRUE` and its default tolerance. In the weakly connected panel 200 firms
form a chain, and one row in twenty is at the next firm along. There fixest is let off four digits,
which would take it several times as long. Over HTTP, Fitline's time includes the upload as Parquet,
storing the model and reading its summary. Predictions are loaded as in the serving group, with
named records.
"""

_PEER, _LINEAR = "fixest", "a linear model"
_FEATURES, _UNITS, _PEER_SECONDS = 5, 100_000, 60
# Name: (rows, levels of the second factor).
_SHAPES = {"periods": (2_000_000, 200), "chain": (1_000_000, 200), "wide": (2_000_000, _UNITS)}


@dataclass
class _Panel:
    columns: dict[str, np.ndarray]
    # The coefficients, and then their errors.
    expected: np.ndarray
    fitted: np.ndarray

    def check(self, found, slack=1.0):
        answers.check(found[_FEATURES:], self.expected[_FEATURES:], 1e-6 * slack)
        return answers.check(found[:_FEATURES], self.expected[:_FEATURES], 1e-8 * slack)

    @property
    def table(self):
        features = {f"x{j}": column for j, column in enumerate(self.columns["X"].T)}
        return pa.table(features | {key: self.columns[key] for key in ("unit", "period", "y")})


def _indicators(codes):
    codes = np.unique(codes, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _less_effects(values, units, periods):
    """By a direct solve or, where that would fill in, by alternating projections."""

    def less_means(values, levels):
        return values - levels @ (levels.T @ values / levels.sum(axis=0)[:, None])

    values = less_means(values, units)
    if periods.shape[1] > 5000:
        while abs(periods.T @ values).max() > 1e-9:
            values = less_means(less_means(values, periods), units)
        return values
    cross = units.T @ periods
    schur = periods.T @ periods - cross.T @ (cross / units.sum(axis=0)[:, None])
    effects = splu(schur[1:, 1:].tocsc()).solve(periods.T[1:] @ values)
    return values - less_means(periods[:, 1:] @ effects, units)


@shared
def _panel(bench, shape):
    rows, periods = _SHAPES[shape]
    rng, rows, units = bench.rng(rows, periods), bench.size(rows, 5000), bench.size(_UNITS, 250)
    periods, unit = bench.size(periods, 20), rng.integers(units, size=rows)
    period = rng.integers(periods, size=rows)
    if shape == "chain":
        period = np.minimum(unit * periods // units + (rng.random(rows) < 0.05), periods - 1)
    effects = rng.normal(size=(units, _FEATURES + 1))[unit]
    effects += rng.normal(size=(periods, _FEATURES + 1))[period]
    X = rng.normal(size=(rows, _FEATURES)) + effects[:, :-1]
    y = X @ rng.normal(size=_FEATURES) + effects[:, -1] + rng.normal(size=rows)

    by_unit, by_period = _indicators(unit), _indicators(period)
    within = _less_effects(np.column_stack([X, y]), by_unit, by_period)
    terms, bread = within[:, :-1], np.linalg.inv(within[:, :-1].T @ within[:, :-1])
    slopes = bread @ (within[:, -1] @ terms)
    residuals, clusters = within[:, -1] - terms @ slopes, by_unit.shape[1]
    scores = by_unit.T @ (terms * residuals[:, None]) @ bread
    factor = clusters / (clusters - 1) * (rows - 1) / (rows - _FEATURES - by_period.shape[1])
    expected = np.append(slopes, np.sqrt(factor * np.sum(scores**2, axis=0)))
    return _Panel({"X": X, "y": y, "unit": unit, "period": period}, expected, y - residuals)


@shared
def _fixest(bench, shape):
    panel = _panel(bench, shape)
    check = partial(panel.check, slack=1e4 if shape == "chain" else 1.0)
    return r.time_call(bench, "fixest_fits", panel.columns, check, _PEER_SECONDS)


def _beside_fixest(bench, shape, ours):
    return Cell("s", {OURS: ours} | bench.peers({_PEER: partial(_fixest, bench, shape)}))


def _in_process(bench, shape):
    panel = _panel(bench, shape)
    save_inputs(bench, *panel.columns.values())
    ours = time_call(bench, "fitline", "fitline_panels.fit", panel.expected, 1e-9)
    cell = _beside_fixest(bench, shape, ours)
    if shape == "wide":
        return cell.expect_under("peak memory", ours.peak_mib, 2048, " MiB")
    return cell.expect_speedup(10 if shape == "chain" else 2, _PEER)


def _fit(server, file):
    keys = "absorb=unit&absorb=period&cluster=unit"
    server.upload(f"/fit?name=panel&target=y&{keys}", file)
    return orjson.loads(server.get("/models/panel/summary"))["estimates"]


def _over_http(bench, shape):
    panel, server = _panel(bench, shape), servers.running(bench, OURS)
    file = formats.write(bench.folder, "Parquet", panel.table)
    server.reset_peak()
    ours = bench.time(
        partial(_fit, server, file),
        lambda rows: panel.check([row[key] for key in ("estimate", "std_error") for row in rows]),
    )
    ours.peak_mib = server.peak_mib()
    cell = _beside_fixest(bench, shape, ours)
    return (
        cell.expect_under("peak memory", ours.peak_mib, 2048, " MiB") if shape == "wide" else cell
    )


def _one_row(bench):
    panel = _panel(bench, "periods")
    server = bench.enter_context(servers.fitline(bench.new_folder(), SERVER_CORE))
    file = formats.write(bench.folder, "Parquet", panel.table)
    _fit(server, file)
    server.upload("/fit?name=linear&target=y&exclude=unit&exclude=period", file)
    X, y = panel.columns["X"], panel.columns["y"]

    def rate(model, unused, expected):
        records = panel.table.slice(0, 1).drop_columns(unused).to_pylist()
        check = partial(answers.check, expected=expected, tolerance=answers.PREDICTION_TOLERANCE)
        body = {"model": model, "records": records}
        return throughput(bench, server, protocols.json_traffic("/predict", body, check))

    linear = rate(
        "linear", ["unit", "period", "y"], answers.predict(answers.least_squares(X, y), X[:1])
    )
    cell = Cell("req/s", {OURS: rate("panel", ["y"], panel.fitted[:1]), _LINEAR: linear})
    return cell.expect_own_speedup(0.7, _LINEAR)


def plans(bench):
    periods, wide = (
        "100,000 units and 200 periods, 2,000,000 x 5",
        "two factors of 100,000, 2,000,000 x 5",
    )
    yield periods, partial(_in_process, bench, "periods")
    yield f"{periods}, over HTTP", partial(_over_http, bench, "periods")
    yield "weakly connected factors, 1,000,000 x 5", partial(_in_process, bench, "chain")
    yield wide, partial(_in_process, bench, "wide")
    yield f"{wide}, over HTTP", partial(_over_http, bench, "wide")
    yield "/predict 1 row with two absorbed factors", partial(_one_row, bench)
