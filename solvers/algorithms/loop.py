"""The baseline: textbook descent's gradient, one row and one term at a time."""

import operator
from dataclasses import replace

import numpy as np

from solvers.algorithms import textbook
from solvers.errors import TooMuchWorkError
from solvers.linalg.arrays import Floats, densify
from solvers.problem import Outcome, Problem
from solvers.rows.source import Block, Shape

# Rows x parameters x steps: about ten seconds of interpreted Python.
MAX_WORK = 50_000_000
# The rows are held as Python floats, at 32 bytes each.
MAX_CELLS = 1_000_000


def check_work(shape: Shape, steps: int) -> None:
    cells = shape.count * (shape.terms + 1)
    if cells * steps > MAX_WORK or cells > MAX_CELLS:
        fewer = f", or max_iterations={MAX_WORK // cells} or less" if cells <= MAX_CELLS else ""
        raise TooMuchWorkError(
            f"The loop solver is a baseline, capped at {MAX_CELLS:,} rows x parameters and "
            f"{MAX_WORK:,} rows x parameters x steps; this fit has {cells:,} and "
            f"{cells * steps:,}. Use solver=gradient_descent{fewer}."
        )


def solve(problem: Problem) -> Outcome:
    rows = problem.rows
    assert rows is not None
    table = rows.reduce(_as_lists, operator.iadd)
    positions = range(rows.terms + 1)

    def gradient(theta: Floats) -> tuple[Floats, float]:
        parameters = theta.tolist()
        downhill, error = [0.0 for _ in positions], 0.0
        for row, target, weight in table:
            residual = target
            for j in positions:
                residual -= parameters[j] * row[j]
            for j in positions:
                downhill[j] += weight * residual * row[j]
            error += weight * residual * residual
        return np.array(downhill), error

    return replace(textbook.solve(problem, gradient), method="textbook_loop")


def _as_lists(block: Block) -> list[tuple[list[float], float, float]]:
    weights = [1.0] * len(block) if block.weights is None else block.weights.tolist()
    design = [[1.0, *row] for row in densify(block.X).tolist()]
    return list(zip(design, block.y.tolist(), weights, strict=True))
