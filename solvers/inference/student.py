"""Two-sided tests and intervals from Student's t. Infinite degrees of freedom give the normal."""

import numpy as np

from solvers.linalg.arrays import Floats


def critical_value(df: float | Floats, level: float) -> Floats:
    from scipy import special

    return np.asarray(-special.stdtrit(df, (1 - level) / 2))


def p_values(df: float, t: Floats) -> Floats:
    from scipy import special

    return np.asarray(2 * special.stdtr(df, -np.abs(t)))
