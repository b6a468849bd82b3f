"""Choosing the ridge strength by generalized cross-validation."""

import numpy as np

from solvers import triangular
from solvers.arrays import Floats
from solvers.system import System

_GRID = 400


def tune_ridge(system: System, rows: float) -> float:
    """Minimise SSE / (rows - effective parameters)², which needs only the summary."""
    if not system.rank or not system.target.any():
        return 0.0
    penalty = triangular.triangle_of(system.penalty())
    design = triangular.solve(penalty, system.triangle.T, transposed=True).T
    U, values, _ = np.linalg.svd(design)
    squares, projections = values**2, (system.target @ U) ** 2
    spare = rows - system.fit_intercept - system.rank

    def score(ridges: Floats) -> Floats:
        shrunk = ridges[:, None] / (squares + ridges[:, None])
        freedom = spare + shrunk.sum(axis=1)
        error = system.floor + shrunk**2 @ projections
        return np.where(freedom > 0, error / np.maximum(freedom, 1e-100) ** 2, np.inf)

    low, high = np.log(squares[squares > 0][-1]) - 25, np.log(squares[0]) + 20
    for _ in range(3):
        grid = np.linspace(low, high, _GRID)
        best = int(score(np.exp(grid)).argmin())
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, _GRID - 1)]
    return float(np.exp(grid[best]))
