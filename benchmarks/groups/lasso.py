"""`tune_lasso` beside scikit-learn's `LassoCV`."""

from functools import partial

from benchmarks.harness import interfaces
from benchmarks.harness.bench import shared
from benchmarks.problems import penalties

TITLE = "Lasso"
METHOD = """
Each tries the same 100 penalties on 5 folds of adjacent rows, without scaling, and fits all the
rows at the best. A fifth of the features matter. `LassoCV` uses Gram matrices, and gets the better
of one job and all, and the loosest of the tolerances 1e-4, 1e-6 and so on that brings its
coefficients within 1e-7. *Its defaults* is Fitline with random folds and `standardize`. Over HTTP
both get the same upload and store their result, and Fitline also gives `metrics.cv`.
"""


@shared
def _problem(bench, rows, terms):
    return penalties.lasso(bench.rng(rows, terms), bench.size(rows), bench.size(terms, 30))


def _in_process(bench, shape, speedup):
    problem = _problem(bench, *shape)
    cell = interfaces.in_process(bench, problem).expect_speedup(speedup, *problem.peers)
    by_default = penalties.lasso_by_default(problem)
    cell.figures["its defaults"] = interfaces.time_solver(bench, by_default)
    return cell


def _over_http(bench, shape):
    return interfaces.over_http(bench, _problem(bench, *shape))


def plans(bench):
    tall, wide = (1_000_000, 50), (100_000, 500)
    yield "tune_lasso 1,000,000 x 50", partial(_in_process, bench, tall, 20)
    yield "tune_lasso 100,000 x 500", partial(_in_process, bench, wide, 4)
    yield "/fit with tune_lasso 1,000,000 x 50, Parquet", partial(_over_http, bench, tall)
