"""Absorbed effects with clustered errors, beside fixest."""

from functools import partial

from benchmarks.harness import interfaces
from benchmarks.harness.bench import shared
from benchmarks.problems import panels

TITLE = "Panels"
METHOD = """
Five features, two absorbed factors, and errors clustered by the first, which has 100,000 levels.
Coefficients must be right to 1e-8 and errors to 1e-6. R's fixest runs on every core, with integer
keys, `lean=TRUE` and its default tolerance. In the weakly connected panel 200 firms form a chain,
and one row in twenty is at the next firm along. There fixest is let off four digits, which would
take it several times as long. Over HTTP, Fitline is sent a CSV file of short numbers. R is not
behind HTTP: it reads that file with data.table's `fread`, and stores nothing. Predictions are
loaded as in the serving group, with named records.
"""

_FEATURES, _UNITS, _MOST_MIB = 5, 100_000, 2048
# Name: (rows, levels of the second factor).
_SHAPES = {"periods": (2_000_000, 200), "chain": (1_000_000, 200), "wide": (2_000_000, _UNITS)}


@shared
def _problem(bench, shape):
    rows, periods = _SHAPES[shape]
    sizes = bench.size(rows, 5000), _FEATURES, bench.size(_UNITS, 250), bench.size(periods, 20)
    return panels.panel(bench.rng(rows, periods), *sizes, chain=shape == "chain")


def _fit(bench, shape, interface):
    cell = interface(bench, _problem(bench, shape))
    if shape == "wide":
        cell.expect_under("peak memory", cell.ours.peak_mib, _MOST_MIB, " MiB")
    return cell.expect_speedup(10, "fixest") if shape == "chain" else cell


def _one_row(bench):
    return interfaces.beside_linear(bench, _problem(bench, "periods"))


def plans(bench):
    for shape, name in [
        ("periods", "100,000 units and 200 periods, 2,000,000 x 5"),
        ("chain", "weakly connected factors, 1,000,000 x 5"),
        ("wide", "two factors of 100,000, 2,000,000 x 5"),
    ]:
        yield name, partial(_fit, bench, shape, interfaces.in_process)
        if shape != "chain":
            yield f"{name}, CSV over HTTP", partial(_fit, bench, shape, interfaces.over_http)
    yield "/predict 1 row with two absorbed factors", partial(_one_row, bench)
