"""Every kind of model through every interface, on shapes drawn from the seed."""

from dataclasses import replace
from functools import partial

from benchmarks.harness import answers, data, interfaces
from benchmarks.harness.bench import shared
from benchmarks.problems import formulas, groups, losses, panels, penalties

TITLE = "Each kind through each interface"
METHOD = """
The problems and peers are those of the groups above, on shapes that the seed draws; the bounds are
`non_negative`. A formula has no interface in process. `/fit` and the command send Parquet, and the
fastest peer in process gets the same file: behind HTTP, or as a script, whose time includes
starting Python. R is not behind HTTP: it reads the CSV file that Fitline is sent, and stores
nothing.

For predictions, the peers run a few lines of NumPy with the right coefficients, and keys index
their arrays directly. Triton is loaded as in the serving group. It gets one matrix, or for the
formula an input for each column: as JSON beside `/predict`, and in binary beside `/v2`. The client
predicts every row of a pandas frame, beside httpx sending the frame as Arrow. Every answer here is
checked to 1e-6, except those of lme4 (1e-3) and `HuberRegressor` (20%), which stop sooner or
estimate the scale differently.
"""

_ROWS, _TERMS, _QUICK_ROWS = (50_000, 300_000), (3, 30), 5000
# Kind: its problem, and the least and most of each argument. lme4 allows only small ones.
_KINDS = {
    "formula": (formulas.demand, {"rows": _ROWS, "stores": (4, 30)}),
    "lasso": (penalties.lasso, {"rows": (50_000, 200_000), "terms": (10, 50)}),
    "bounds": (penalties.bounds, {"rows": _ROWS, "terms": _TERMS}),
    "groups": (groups.grouped, {"rows": _ROWS, "terms": (2, 8), "groups": (100, 1500)}),
    "shrink": (
        partial(groups.grouped, shrink=True),
        {"rows": (10_000, 20_000), "terms": (1, 4), "groups": (100, 400)},
    ),
    "absorbed": (
        panels.panel,
        {"rows": _ROWS, "terms": (2, 10), "units": (500, 5000), "periods": (10, 500)},
    ),
    **{
        loss: (partial(losses.with_loss, loss=loss), {"rows": _ROWS, "terms": _TERMS})
        for loss in ("logistic", "poisson", "huber")
    },
}


def _rng(bench, kind, purpose):
    return bench.rng(list(_KINDS).index(kind), purpose)


def _shape(bench, kind):
    rng = _rng(bench, kind, 0)
    shape = {name: data.log_uniform(rng, *limits) for name, limits in _KINDS[kind][1].items()}
    # Round, so that everyone cuts five folds at the same rows.
    return shape | {"rows": round(shape["rows"], -3)}


@shared
def _problem(bench, kind):
    shape = {name: bench.size(size, 100) for name, size in _shape(bench, kind).items()}
    rows = bench.size(_shape(bench, kind)["rows"], _QUICK_ROWS)
    problem = _KINDS[kind][0](_rng(bench, kind, 1), **shape | {"rows": rows})
    return replace(problem, tolerance=answers.FIT_TOLERANCE)


def _cell(bench, kind, interface):
    return interface(bench, _problem(bench, kind))


def plans(bench):
    for kind in _KINDS:
        shape = ", ".join(f"{size:,} {name}" for name, size in _shape(bench, kind).items())
        count = data.log_uniform(_rng(bench, kind, 2), 2, 1000)
        cells = {
            "in process": interfaces.in_process,
            f"/fit, {shape}": interfaces.over_http,
            "fitline fit": interfaces.by_command,
            "/predict 1 record": interfaces.one_record,
            f"/v2 {count} rows": partial(interfaces.by_v2, count=count),
            "Client.predict": interfaces.by_client,
        }
        if kind == "formula":
            del cells["in process"]
        for name, interface in cells.items():
            yield f"{kind}: {name}", partial(_cell, bench, kind, interface)
