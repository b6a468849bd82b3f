"""Logistic, Poisson and Huber fits beside scikit-learn, glum and statsmodels."""

from functools import partial

from benchmarks.harness import interfaces
from benchmarks.harness.bench import shared
from benchmarks.problems import losses

TITLE = "Other losses"
METHOD = """
Coefficients must be within 1e-8. Fitline's time includes standard errors, which are checked too;
of its peers only `RLM` gives any. In process, Poisson's are the model's own, and over HTTP they are
the default, HC0. Each solver of scikit-learn and glum gets the loosest tolerance that is accurate
enough, and the better of one BLAS thread and all. `HuberRegressor` estimates the scale differently,
and need only come within 5%. A tenth of Huber's rows are outliers, all on one side. Over HTTP the
fastest peer gets the same upload and stores its result too, and Fitline also gives metrics.
"""

_ROWS, _TERMS = 1_000_000, 20
_SPEEDUPS = {"logistic": 4, "poisson": 2, "huber": 2}


@shared
def _problem(bench, loss, rows):
    return losses.with_loss(bench.rng(), bench.size(rows), _TERMS, loss)


def _in_process(bench, loss):
    problem = _problem(bench, loss, _ROWS)
    cell = interfaces.in_process(bench, problem, {"RLM": losses.RLM} if loss == "huber" else None)
    return cell.expect_speedup(_SPEEDUPS[loss], *problem.peers).expect_speedup(20, "RLM")


def _over_http(bench, loss):
    return interfaces.over_http(bench, _problem(bench, loss, _ROWS))


def _one_row(bench, loss):
    return interfaces.beside_linear(bench, _problem(bench, loss, 2000))


def plans(bench):
    for loss in _SPEEDUPS:
        yield f"{loss} {_ROWS:,} x {_TERMS}", partial(_in_process, bench, loss)
        yield f"/fit {loss} {_ROWS:,} x {_TERMS}, Parquet", partial(_over_http, bench, loss)
        yield f"/predict {loss}, 1 named record", partial(_one_row, bench, loss)
