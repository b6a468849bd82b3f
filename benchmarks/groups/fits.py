"""`solvers.fit` beside the fitting libraries."""

from functools import partial

import numpy as np

from benchmarks.harness import answers, data
from benchmarks.harness.cells import NOISE, OURS, Cell, Figure
from benchmarks.harness.workers import time_call
from solvers import Options

TITLE = "Fits in process"
METHOD = """
`solvers.fit` on float64 arrays, with every core. *Extra* is the peak memory above what the process
held with the data loaded. `Ridge` uses Cholesky with `alpha=0`; `LinearRegression` has `tol=1e-12`,
since its default drops small singular values. The Gram product is a bare `X.T @ X`, a yardstick and
not a fit. *Not run* marks a library that takes several times as long as `Ridge` at that size.
Correlated columns share ten factors and correlate at 0.9 with their neighbours; ill-conditioned
ones have a condition number of 1e6. Where `auto` takes descent it is held to Fitline's own closed
form, less 5% for timing noise.
"""

_INTELEX, _CLOSED_FORM, _LOOP = "scikit-learn-intelex", "its closed form", "NumPy loop"
_LIBRARIES = {
    "Ridge": ("plain", "sklearn_fits.ridge"),
    "glum": ("glum", "glum_fits.fit"),
    "LinearRegression": ("plain", "sklearn_fits.linear_regression"),
    "statsmodels": ("statsmodels", "statsmodels_fits.fit"),
    _INTELEX: ("intelex", "intelex_fits.fit"),
}
# In rows x terms². Above this, each is far behind Ridge and would take much of the run's time.
_MOST_WORK = {"LinearRegression": 2e9, "statsmodels": 2e9, "glum": 2e10}
_MANY_ROWS = 10_000
# From this many terms, the Gram product may be most of every library's time.
_WIDE, _GRAM = 1_000, "the Gram product"
_LEAN_SHAPES = [(2_000_000, 10), (1_000_000, 100)]
_SHAPES = [
    (100, 5, "independent", "C"),
    (10_000, 20, "independent", "C"),
    (1_000_000, 1, "independent", "C"),
    *((*shape, "independent", order) for shape in _LEAN_SHAPES for order in ("C", "Fortran")),
    (1_000_000, 20, "ill-conditioned", "C"),
    (1_000_000, 100, "correlated", "C"),
    (100_000, 1_000, "independent", "C"),
    (100_000, 1_000, "correlated", "C"),
    (20_000, 4_000, "correlated", "C"),
]
_SEEDED_SHAPES, _MOST_SEEDED_CELLS = 3, 30_000_000


def _seeded_shapes(rng):
    for _ in range(_SEEDED_SHAPES):
        terms = data.log_uniform(rng, 2, 500)
        most_rows = min(1_000_000, _MOST_SEEDED_CELLS // terms)
        rows = data.log_uniform(rng, _MANY_ROWS, most_rows)
        yield rows, terms, rng.choice(["independent", "correlated"]), rng.choice(["C", "Fortran"])


def _fit(bench, rows, terms, columns, order):
    X, y = data.problem(bench.rng(rows, terms), bench.size(rows), bench.size(terms, 30), columns)
    measure = partial(time_call, bench, (np.asarray(X, order=order[0]), y))
    check = answers.close_to(answers.least_squares(X, y))
    ours = partial(measure, "fitline", "fitline_fits.fit", check)
    figures = {OURS: ours()}
    if descends := rows * terms >= Options.large_cells:
        figures[_CLOSED_FORM] = ours(solver="closed_form")
    peers = {name: partial(measure, *where, check) for name, where in _LIBRARIES.items()}
    too_slow = [name for name, most in _MOST_WORK.items() if rows * terms**2 > most]
    peers |= dict.fromkeys(too_slow, lambda: Figure(None, note="not run"))
    gram = {_GRAM: lambda: measure("plain", "numpy_fits.gram", answers.close_to(X.sum(axis=1) @ X))}
    cell = Cell(
        "s", figures | bench.peers(peers) | bench.yardsticks(gram if terms >= _WIDE else {})
    )
    for figure in cell.figures.values():
        figure.peak_mib = None  # It is mostly the data itself.
    if rows < _MANY_ROWS:
        cell.expect_speedup(1, *_LIBRARIES)
    else:
        usual = [name for name in _LIBRARIES if name != _INTELEX]
        cell.take_turns(usual, [_INTELEX], [_CLOSED_FORM], [_GRAM])
        if terms >= _WIDE:
            cell.expect_speedup_or_cost(2, _GRAM, *usual)
        else:
            cell.expect_speedup(2, *usual)
        cell.expect_speedup(1, _INTELEX)
    if descends:
        cell.expect_own_speedup(1 - NOISE, _CLOSED_FORM)
    if (rows, terms) in _LEAN_SHAPES:
        cell.expect_under("extra memory", cell.ours.extra_mib, X.nbytes / 4 / 2**20, " MiB")
    return cell


def _textbook(bench):
    X, y = data.problem(bench.rng(), bench.size(1_000_000), 20)
    steps = {"learning_rate": 0.01, "max_iterations": 1000}
    check = answers.close_to(answers.textbook_descent(X, y, *steps.values()))
    measure = partial(time_call, bench, (X, y), check=check, **steps)
    ours = measure("fitline", "fitline_fits.fit_every_step")
    loop = partial(measure, "plain", "numpy_fits.descent_loop")
    return Cell("s", {OURS: ours} | bench.peers({_LOOP: loop})).expect_speedup(10, _LOOP)


def plans(bench):
    for prefix, shapes in [("fit", _SHAPES), ("seeded fit", _seeded_shapes(bench.rng()))]:
        for rows, terms, columns, order in shapes:
            name = f"{prefix} {rows:,} x {terms:,}, {columns}, {order} order"
            yield name, partial(_fit, bench, rows, terms, columns, order)
    yield "textbook descent 1,000,000 x 20, 1,000 steps", partial(_textbook, bench)
