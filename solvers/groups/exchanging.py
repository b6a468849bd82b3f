"""Keeping the pooled summary of faded groups up to date, without reading those left alone."""

from dataclasses import replace

import numpy as np

from solvers.groups import stacks
from solvers.groups.rank import Systems
from solvers.groups.summaries import GroupSummaries, table_of
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats

# Pool all the groups afresh once earlier rounding may have grown by this much.
MAX_GROWTH = 1e4


@np.errstate(all="ignore")
def exchanged(
    pooled: GroupSummaries, old: GroupSummaries, new: GroupSummaries
) -> tuple[GroupSummaries, float]:
    """`pooled` less `old` plus `new`, each one group; and how much that magnified its rounding.

    Rounding stays when the rows that caused it go, as when an outlier fades. So the result holds
    only while the product of the growths since the last `pooled()` is under `MAX_GROWTH`.
    """
    total = replace(pooled, squared=None).joined(new)
    triangle, whitening = _whitening(total)
    removed, before = (_with_ones(each, total) @ whitening for each in (old, pooled))
    left = triangular.cholesky(np.eye(len(triangle)) - removed.T @ removed)
    if left is None:
        return pooled, np.inf
    growth = max(1.0, np.linalg.norm(triangular.solve(left, before.T, transposed=True), 2) ** 2)
    factor = left @ triangle
    totals = [*(total.totals - old.totals)[0, :-1], factor[0, 0] ** 2]
    table = table_of(totals, total.mean + factor[0, 1:] / factor[0, 0], factor[None, 1:, 1:])
    twin = None
    if pooled.squared is not None and old.squared is not None and new.squared is not None:
        twin, twin_growth = exchanged(pooled.squared, old.squared, new.squared)
        growth = max(growth, twin_growth)
    return replace(pooled, table=table, squared=twin), float(growth)


def _whitening(total: GroupSummaries) -> tuple[Floats, Floats]:
    """The factor of [1 X y] about the mean, and its inverse over the columns that have a row."""
    systems, size = Systems.of(total, True, None), total.terms + 2
    triangle = np.zeros((size, size))
    triangle[0, 0], triangle[-1, -1] = total.weight[0] ** 0.5, systems.floor[0] ** 0.5
    triangle[1:-1, 1:-1], triangle[1:-1, -1] = systems.triangle[0], systems.target[0]
    return triangle, stacks.inverses(triangle[None])[0]


def _with_ones(summaries: GroupSummaries, about: GroupSummaries) -> Floats:
    factor = np.pad(summaries.factor[0], ((1, 0), (1, 0)))
    factor[0] = np.append(1.0, summaries.mean.minus(about.mean)) * summaries.weight[0] ** 0.5
    return factor
