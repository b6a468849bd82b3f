"""Descent along conjugate directions with exact steps (Hestenes and Stiefel, 1952)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.linalg.threads import checkpoint


class Iterate(NamedTuple):
    point: Floats
    # The length of the preconditioned gradient, relative to the first.
    gradient: float
    # How far the sum of squares has fallen since the start.
    decrease: float


def conjugate_steps(
    curvature: Callable[[Floats], Floats],
    downhill: Floats,
    precondition: Callable[[Floats], Floats],
) -> Iterator[Iterate]:
    """Minimise bᵀAb - 2 bᵀdownhill from zero, where `curvature(v)` is A @ v.

    Yields the start and every step, and ends when no direction leads further down.
    """
    check = checkpoint.get()
    point, decrease = np.zeros_like(downhill), 0.0
    direction = precondition(downhill)
    first = size = float(downhill @ direction)
    yield Iterate(point, float(first > 0), decrease)
    while size > 1e-60 * first:
        check()
        curved = curvature(direction)
        depth = float(direction @ curved)
        if not depth > 0:
            return
        length = size / depth
        point, downhill = point + length * direction, downhill - length * curved
        decrease += length * size
        steepest = precondition(downhill)
        size, previous = max(float(downhill @ steepest), 0.0), size
        direction = steepest + size / previous * direction
        yield Iterate(point, (size / first) ** 0.5, decrease)
