"""One fit for each group, in process."""

from functools import partial

from benchmarks.harness import interfaces
from benchmarks.harness.cells import OURS, Cell
from benchmarks.problems.groups import grouped

TITLE = "A fit for each group"
METHOD = """
`solvers.fit_groups` on arrays with an integer key, and the groups' rows mixed at random. It also
works out every standard error; polars-ds, which starts from a data frame, gives coefficients only.
lme4 fits the same model as `shrink`, with `REML=FALSE` and without its check of the derivatives.
Every group's line is checked: lme4's to 1e-3, since it stops sooner.
"""

_SEPARATE, _QUICK_GROUPS = "separate fits", 20


def problem(bench, groups, rows, terms, shrink=False):
    count = bench.size(groups, _QUICK_GROUPS)
    return grouped(bench.rng(groups, rows, terms), rows * count // groups, terms, count, shrink)


def _beside_peer(bench, shape, speedup, shrink=False):
    made = problem(bench, *shape, shrink)
    return interfaces.in_process(bench, made).expect_speedup(speedup, *made.peers)


def _shrink_beside_separate(bench):
    figures = {
        name: interfaces.time_solver(bench, problem(bench, 10_000, 1_000_000, 5, shrink))
        for name, shrink in [(OURS, True), (_SEPARATE, False)]
    }
    return Cell("s", figures).expect_cost(3, _SEPARATE)


def plans(bench):
    for *shape, speedup in [
        (10_000, 1_000_000, 5, 2.5),
        (100_000, 3_000_000, 3, 5),
        (500, 1_000_000, 20, 1),
    ]:
        yield "{:,} groups, {:,} x {}".format(*shape), partial(_beside_peer, bench, shape, speedup)
    beside_lme4 = partial(_beside_peer, bench, (1_000, 100_000, 5), 500, shrink=True)
    yield "shrink 1,000 groups, 100,000 x 5", beside_lme4
    yield "shrink 10,000 groups, 1,000,000 x 5", partial(_shrink_beside_separate, bench)
