"""A formula from a raw table to a model, and from a raw record to a prediction."""

from functools import partial

from benchmarks.harness import data, environments, interfaces, protocols, servers, workers
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.load import throughput
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.problems.formulas import FORMULA, demand

TITLE = "Formulas"
METHOD = f"""
The formula is `{FORMULA}`, which has 205 terms. The peers get the same upload, read it with pandas
and store their result too; pyfixest absorbs the three categories. Each store's price elasticity is
checked. Predictions are loaded as in the serving group, with one record whose time is ISO text.
The plain request is one row of 20 numbers.
"""

_SERVED_ROWS = 20_000
_PIPELINE, _PLAIN = "scikit-learn pipeline", "a plain /predict"


def _from_parquet(bench):
    rows = bench.size(1_000_000, _SERVED_ROWS)
    cell = interfaces.over_http(bench, problem := demand(bench.rng(rows), rows), speedup=5)

    def statsmodels():
        upload = workers.uploader(bench, "pyfixest", "formula_fits.statsmodels", keep=True)
        return bench.time(partial(upload, data.file(bench, problem, "Parquet")), problem.check, 0)

    cell.figures |= bench.peers({"statsmodels": statsmodels})
    return cell.expect_speedup(50, "statsmodels")


def _one_record(bench):
    problem, plain = demand(bench.rng(_SERVED_ROWS), _SERVED_ROWS), data.sample(bench, 100)

    def pipeline():
        folder = data.file(bench, problem, "Parquet").parent
        command = environments.adapter_command("plain", "pipeline_app")
        peer = bench.enter_context(servers.Server(command, folder, "/ready", core=SERVER_CORE))
        return throughput(bench, peer, interfaces.record_traffic(problem, "model"))

    server = servers.running(bench, OURS, SERVER_CORE)
    server.post_json("/fit", name="model", X=plain.X, y=plain.y)
    traffic = protocols.rows_json(plain.X[:1], partial(plain.check_predictions, rows=1))
    ours = interfaces.record_rate(bench, problem)
    figures = {OURS: ours, _PLAIN: throughput(bench, server, traffic)}
    cell = Cell("req/s", figures | bench.peers({_PIPELINE: pipeline}))
    cell.take_turns([_PLAIN], [_PIPELINE])
    return cell.expect_own_speedup(0.5, _PLAIN).expect_speedup(5, _PIPELINE)


def plans(bench):
    yield "a formula of 205 terms, 1,000,000 rows of Parquet", partial(_from_parquet, bench)
    yield "/predict 1 raw record through that formula", partial(_one_record, bench)
