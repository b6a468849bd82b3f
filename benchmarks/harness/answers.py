"""Right answers, in plain NumPy and SciPy, and the check against them.

θ is the intercept followed by the coefficients.
"""

from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

FIT_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-9
# In rows x terms². The data above this is well conditioned, and the SVD would take minutes.
_LARGEST_SVD = 1e9


class WrongAnswerError(Exception):
    def __init__(self, reason):
        super().__init__(reason)
        self.brief = f"wrong answer ({reason})"


class RefusedError(Exception):
    """`brief` goes on the page. `detail` may hold local paths, so it stays on the console."""

    def __init__(self, brief, detail=""):
        super().__init__(f"{brief}: {detail}")
        self.brief = brief


def check(answer, expected, tolerance=FIT_TOLERANCE):
    """The norm-wise relative error, which must be within `tolerance`."""
    answer, expected = np.asarray(answer, float), np.asarray(expected, float)
    if answer.shape != expected.shape:
        raise WrongAnswerError(f"shape {answer.shape} for {expected.shape}")
    error = float(np.linalg.norm(answer - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise WrongAnswerError(f"error {error:.0e}")
    return error


def close_to(expected, tolerance=FIT_TOLERANCE):
    return partial(check, expected=expected, tolerance=tolerance)


def check_model(model, theta, rows, tolerance=FIT_TOLERANCE):
    """Check a fit reply."""
    if model["rows"] != rows:
        raise WrongAnswerError(f"{model['rows']} rows for {rows}")
    return check([model["intercept"], *model["coefficients"]], theta, tolerance)


def predict(theta, X):
    return theta[0] + X @ theta[1:]


def least_squares(X, y):
    means = X.mean(axis=0)
    centred, target = X - means, y - y.mean()
    if X.size * X.shape[1] <= _LARGEST_SVD:
        slopes = np.linalg.lstsq(centred, target, rcond=None)[0]
    else:
        factor = linalg.cho_factor(centred.T @ centred)
        slopes = linalg.cho_solve(factor, target @ centred)
        slopes += linalg.cho_solve(factor, (target - centred @ slopes) @ centred)
    return np.append(y.mean() - means @ slopes, slopes)


def sparse_ridge(X, y, ridge):
    """Conjugate gradients on the normal equations, far past any contestant's tolerance."""
    design = sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")
    penalty = np.append(0, np.full(X.shape[1], ridge))
    normal = LinearOperator(
        (len(penalty), len(penalty)), lambda v: design.T @ (design @ v) + penalty * v, dtype=float
    )
    scaling = sparse.diags_array(1 / (design.power(2).sum(axis=0) + penalty))
    theta, unfinished = cg(normal, design.T @ y, rtol=1e-15, M=scaling, maxiter=2000)
    if unfinished:
        raise ArithmeticError("The reference solve did not converge.")
    return theta


def textbook_descent(X, y, rate, steps):
    """Where fixed steps from zero end, in closed form: each eigendirection shrinks by itself."""
    design = np.column_stack([np.ones(len(y)), X])
    curvatures, directions = np.linalg.eigh(design.T @ design / len(y))
    travelled = 1 - (1 - rate * curvatures) ** steps
    return directions @ (travelled * (least_squares(X, y) @ directions))
