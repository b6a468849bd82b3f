"""Two absorbed factors, with errors clustered by the first."""

import numpy as np
from pyarrow import compute
from scipy import sparse
from scipy.sparse.linalg import lsqr, splu

from benchmarks.harness import data
from benchmarks.problems import Library, Problem

_ACCURACY = 1e-8


def _indicators(codes):
    codes = np.unique(codes, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _less_effects(values, units, periods):
    """By a direct solve or, where that would fill in, by alternating projections."""

    def less_means(values, levels):
        return values - levels @ (levels.T @ values / levels.sum(axis=0)[:, None])

    values = less_means(values, units)
    if periods.shape[1] > 5000:
        while abs(periods.T @ values).max() > 1e-9:
            values = less_means(less_means(values, periods), units)
        return values
    cross = units.T @ periods
    schur = periods.T @ periods - cross.T @ (cross / units.sum(axis=0)[:, None])
    effects = splu(schur[1:, 1:].tocsc()).solve(periods.T[1:] @ values)
    return values - less_means(periods[:, 1:] @ effects, units)


def _slopes_and_errors(table):
    slopes = table.filter(compute.starts_with(table["term"], "x"))
    return np.append(slopes["estimate"], slopes["std_error"])


def panel(rng, rows, terms, units, periods, chain=False):
    """In a `chain`, each unit has one period, and one row in twenty is at the next."""
    unit, period = rng.integers(units, size=rows), rng.integers(periods, size=rows)
    if chain:
        period = np.minimum(unit * periods // units + (rng.random(rows) < 0.05), periods - 1)
    effects = rng.normal(size=(units, terms + 1))[unit]
    effects += rng.normal(size=(periods, terms + 1))[period]
    X = data.shorten(rng.normal(size=(rows, terms)) + effects[:, :-1])
    y = data.shorten(X @ rng.normal(size=terms) + effects[:, -1] + rng.normal(size=rows))

    by_unit, by_period = _indicators(unit), _indicators(period)
    within = _less_effects(np.column_stack([X, y]), by_unit, by_period)
    design, bread = within[:, :-1], np.linalg.inv(within[:, :-1].T @ within[:, :-1])
    slopes = bread @ (within[:, -1] @ design)
    residuals, clusters = within[:, -1] - design @ slopes, by_unit.shape[1]
    scores = by_unit.T @ (design * residuals[:, None]) @ bread
    factor = clusters / (clusters - 1) * (rows - 1) / (rows - terms - by_period.shape[1])

    def model():
        both = sparse.hstack([by_unit, by_period], "csr")
        found = np.zeros(units + periods)
        seen = np.append(np.unique(unit), units + np.unique(period))
        found[seen] = lsqr(both, y - residuals - X @ slopes, atol=1e-13, btol=1e-13)[0]
        return {"kind": "panel", "slopes": slopes, "units": found[:units], "periods": found[units:]}

    return Problem(
        columns=data.named(X) | {"unit": unit, "period": period, "y": y},
        options={"target": "y", "absorb": ["unit", "period"], "cluster": ["unit"]},
        solver=Library("fitline", "fitline_fits.fit_panel"),
        arrays=(X, y, unit, period),
        peers={"fixest": Library("r", "fixest_fits", leeway=1e4 * _ACCURACY if chain else None)},
        estimates=slopes,
        errors=np.sqrt(factor * np.sum(scores**2, axis=0)),
        fitted=y - residuals,
        tolerance=_ACCURACY,
        listed=_slopes_and_errors,
        model=model,
    )
