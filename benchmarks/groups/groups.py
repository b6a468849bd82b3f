"""One fit for each group, in process."""

from functools import partial

import numpy as np

from benchmarks.harness import answers, r
from benchmarks.harness.cells import OURS, Cell
from benchmarks.harness.workers import save_inputs, time_call

TITLE = "A fit for each group"
METHOD = """
`solvers.fit_groups` on arrays with an integer key, and the groups' rows mixed at random. It also
works out every standard error; polars-ds, which starts from a data frame, gives coefficients only.
lme4 fits the same model as `shrink`, with `REML=FALSE` and without its check of the derivatives.
Every group's line is checked: lme4's to 1e-3, since it stops sooner.
"""

_POLARS, _LME4, _SEPARATE = "polars-ds", "lme4", "separate fits"
_QUICK_GROUPS, _LME4_TOLERANCE, _EM_STEPS = 20, 1e-3, 200


def grouped_problem(bench, groups, rows, terms):
    """X, y and keys. Each group has its own line, and about the same number of rows."""
    rng, count = bench.rng(groups, rows, terms), bench.size(groups, _QUICK_GROUPS)
    rows = rows * count // groups
    # Half are dealt evenly, so that no group has too few rows for a peer.
    keys = rng.permutation(
        np.append(np.arange(rows // 2) % count, rng.integers(count, size=rows // 2))
    )
    X = rng.standard_normal((len(keys), terms))
    lines = rng.standard_normal(terms + 1) + 0.5 * rng.standard_normal((count, terms + 1))
    return X, lines[keys, 0] + np.vecdot(X, lines[keys, 1:]) + rng.standard_normal(len(keys)), keys


def _grams(X, y, keys):
    """Of [1 X y], for each group."""
    columns = [np.ones(len(y)), *X.T.copy(), y]
    grams = np.empty((keys.max() + 1, len(columns), len(columns)))
    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        grams[:, i, j] = grams[:, j, i] = np.bincount(keys, columns[i] * columns[j])
    return grams


def separate_lines(X, y, keys):
    grams = _grams(X, y, keys)
    return np.linalg.solve(grams[:, :-1, :-1], grams[:, :-1, -1:])[:, :, 0]


def _shrunk_lines(X, y, keys):
    """By textbook EM, which is quick here because no variance is near zero."""
    grams = _grams(X, y, keys)
    XX, Xy, yy = grams[:, :-1, :-1], grams[:, :-1, -1], grams[:, -1, -1]
    mean, covariance, noise, lines = np.zeros(len(Xy.T)), np.eye(len(Xy.T)), 1.0, 0.0
    for _ in range(_EM_STEPS):
        precision = np.linalg.inv(covariance)
        doubts = np.linalg.inv(XX / noise + precision)
        earlier, lines = lines, np.matvec(doubts, Xy / noise + precision @ mean)
        if np.abs(lines - earlier).max() < 1e-11:
            return lines
        mean, covariance = lines.mean(axis=0), np.cov(lines.T, bias=True) + doubts.mean(axis=0)
        errors = yy - np.vecdot(lines, 2 * Xy - np.matvec(XX, lines))
        noise = (errors.sum() + np.sum(XX * doubts)) / len(y)
    raise ArithmeticError("The reference fit did not converge.")


def _ours(bench, lines, **options):
    return time_call(bench, "fitline", "fitline_groups.fit", lines, **options)


def _separate(bench, shape, speedup):
    problem = grouped_problem(bench, *shape)
    save_inputs(bench, *problem)
    lines = separate_lines(*problem)
    peer = partial(time_call, bench, "polars_ds", "polars_ds_fits.fit_groups", lines)
    cell = Cell("s", {OURS: _ours(bench, lines)} | bench.peers({_POLARS: peer}))
    return cell.expect_speedup(speedup, _POLARS)


def _shrink_beside_lme4(bench):
    X, y, keys = grouped_problem(bench, 1_000, 100_000, 5)
    save_inputs(bench, X, y, keys)
    lines = _shrunk_lines(X, y, keys)
    check = partial(answers.check, expected=lines.ravel(), tolerance=_LME4_TOLERANCE)
    peer = partial(r.time_call, bench, "lme4", {"X": X, "y": y, "keys": keys}, check, timeout=120)
    cell = Cell("s", {OURS: _ours(bench, lines, shrink=True)} | bench.peers({_LME4: peer}))
    return cell.expect_speedup(500, _LME4)


def _shrink_beside_separate(bench):
    problem = grouped_problem(bench, 10_000, 1_000_000, 5)
    save_inputs(bench, *problem)
    shrunk = _ours(bench, _shrunk_lines(*problem), shrink=True)
    separate = _ours(bench, separate_lines(*problem))
    return Cell("s", {OURS: shrunk, _SEPARATE: separate}).expect_cost(3, _SEPARATE)


def plans(bench):
    for *shape, speedup in [
        (10_000, 1_000_000, 5, 2.5),
        (100_000, 3_000_000, 3, 5),
        (500, 1_000_000, 20, 1),
    ]:
        yield "{:,} groups, {:,} x {}".format(*shape), partial(_separate, bench, shape, speedup)
    yield "shrink 1,000 groups, 100,000 x 5", partial(_shrink_beside_lme4, bench)
    yield "shrink 10,000 groups, 1,000,000 x 5", partial(_shrink_beside_separate, bench)
