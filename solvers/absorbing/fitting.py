"""A fit with absorbed effects, from the rows less those effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from solvers.absorbing.leverage import EffectLeverage
from solvers.absorbing.within import DISCONNECTED, Within
from solvers.errors import InvalidDataError
from solvers.inference.estimates import hc3_summary
from solvers.inference.intervals import Inference
from solvers.inference.rounding import check_meat
from solvers.inference.sandwich import clustered_meat, newey_west_meat, residual_scores
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.compensated import Pair
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import Block, Rows
from solvers.solution import Solution
from solvers.summary.basis import PowerBasis
from solvers.summary.relations import Relations
from solvers.summary.summary import Summary
from solvers.summary.system import System


@dataclass(frozen=True)
class Checks:
    """A row is estimable if (x - the mean) @ null is within `slack` of the sum over its levels."""

    null: Floats
    levels: list[Floats]
    slack: float


def solve_within(within: Within, ridge: float = 0.0, basis: PowerBasis | None = None) -> Solution:
    """The intercept is that of the average level. Ridge leaves the effects alone."""
    summary, centre = within.without_noise(), within.summary.centre
    # No power is held at zero: the effects can explain x, as with age, and leave x² to the rows.
    system = System.of(summary, True, basis, spanned=[])
    working = system.with_ridge(ridge).solve()
    if np.isfinite(theta := working).all() and basis is not None:
        theta = basis.to_caller(Pair.of(working))
    if not np.isfinite(theta).all():
        raise InvalidDataError(
            "The coefficients overflow float64. Change the units of the target or the features."
        )
    misses = summary.factor[:, -1] - summary.factor[:, :-1] @ working[1:]
    return Solution(
        intercept=float(theta[0]) + 0.0,
        coefficients=theta[1:] + 0.0,
        solver="closed_form",
        method="within",
        reason="Took the absorbed effects off the terms and the target, and solved what was left.",
        iterations=0,
        converged=True,
        rows=centre.rows,
        weight=centre.weight,
        means=centre.mean.high[:-1],
        ridge=ridge,
        squared_error=float(misses @ misses),
        null_error=float(within.squares[-1]),
        working=working,
        system=system,
        history=None,
        relations=None,
    )


def within_r2(system: System, squared_error: float) -> float | None:
    return 1 - squared_error / system.null_error if system.null_error else None


def level_effects(within: Within, solution: Solution) -> list[Floats]:
    line = np.append(-solution.working[1:], 1.0)
    return [table @ line for table in within.effects]


def checks_of(within: Within, solution: Solution) -> Checks | None:
    """None if every row whose levels were seen is estimable."""
    assert solution.system is not None
    found = None if solution.ridge else solution.system.dependence
    if found is None and within.null_effects is None:
        return None
    null, slack = np.zeros(len(solution.means)), 1.0
    if found is not None:
        leeway = 100 * within.noise[:-1] / solution.weight**0.5
        relations = Relations.mixing([found], solution.means, leeway)
        null, slack = relations.null, relations.slack
    levels = [table[:, :-1] @ null for table in within.effects]
    for level, free in zip(levels, within.null_effects or (), strict=False):
        level += free * (slack / DISCONNECTED)
    return Checks(null, levels, slack)


def panel_meat(
    solution: Solution,
    rows: Rows,
    within: Within | None,
    factors: Sequence[KeyColumn],
    clusters: Sequence[KeyColumn],
    lags: int | None,
) -> Summary | None:
    """Of the clustered covariance, or Newey and West's, or with neither of HC3.

    None if it is undefined. `within` has the effects of the `factors`, if there are any.
    """
    system, theta = solution.system, solution.working
    assert system is not None
    effects, summary = level_effects(within, solution) if within else (), system.summary
    if not (sigma := Inference(system, solution.squared_error, effects=effects).sigma) > 0:
        return None
    scored = rows
    if within:
        zero = replace(summary.centre, mean=Pair.of(np.zeros(summary.terms + 1)))
        system = replace(system, summary=replace(summary, centre=zero))
        scored = within.rows(rows, factors)
    scores = residual_scores(system, theta, sigma)
    meat: Summary | None
    if clusters:
        count = system.rank + 1 + _unnested_parameters(rows, factors, clusters)
        meat = clustered_meat(system, scored, scores, clusters, count, reports_intercept=not within)
    elif lags is not None:
        meat = newey_west_meat(system, scored, scores, lags)
    else:
        leverage = EffectLeverage.of(rows, factors, within.weights) if within else None
        meat = hc3_summary(system, sigma, scored, theta, leverage)
    check_meat(system, meat, rows)
    if meat is None or within is None:
        return meat
    return replace(meat, centre=replace(meat.centre, mean=meat.centre.mean + summary.centre.mean))


def _unnested_parameters(
    rows: Rows, factors: Sequence[KeyColumn], clusters: Sequence[KeyColumn]
) -> int:
    """The effects that count in the small-sample factor: those not nested in some clusters."""
    left = [factor for factor in factors if factor not in clusters]
    # fixest looks for no further nesting when every cluster column is itself absorbed.
    if not left or set(clusters) <= set(factors):
        return sum(factor.size - 1 for factor in left)
    owners = rows.reduce(partial(_owners, left, clusters), lambda a, b: list(map(_agreed, a, b)))
    apart = np.reshape([each is None for each in owners], (len(left), -1)).all(axis=1)
    return int(np.dot(apart, [factor.size - 1 for factor in left]))


_Owners = list[Indices | None]


def _owners(factors: Sequence[KeyColumn], clusters: Sequence[KeyColumn], block: Block) -> _Owners:
    """For each factor and cluster column: each level's one cluster, or -1; None if it has two."""
    found: _Owners = []
    for position, size in factors:
        for cluster in clusters:
            levels, codes = block.keys[position], block.keys[cluster.position]
            owners = np.full(size, -1)
            owners[levels] = codes
            found.append(owners if np.array_equal(owners[levels], codes) else None)
    return found


def _agreed(a: Indices | None, b: Indices | None) -> Indices | None:
    if a is None or b is None or ((a != b) & (a >= 0) & (b >= 0)).any():
        return None
    return np.maximum(a, b)
