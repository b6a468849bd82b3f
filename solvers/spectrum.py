"""The singular values and directions of a square matrix."""

import numpy as np

from solvers.arrays import Floats


def left_singular(matrix: Floats) -> tuple[Floats, Floats]:
    """U, and the squares of the singular values."""
    U, values, _ = np.linalg.svd(matrix)
    return U, values**2
