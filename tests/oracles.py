"""Right answers that share no logic with the code under test."""

import io
import json
from fractions import Fraction
from pathlib import Path

import numpy as np

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
NIST_SETS = [
    *("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"),
    *(f"Wampler{number}" for number in range(1, 6)),
]


def _solve(matrix, right):
    """Some exact solution of a consistent system, by Gauss-Jordan elimination."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    pivots = []
    for column in range(len(matrix[0])):
        at = len(pivots)
        lead = next((i for i in range(at, len(rows)) if rows[i][column]), None)
        if lead is None:
            continue
        rows[at], rows[lead] = rows[lead], rows[at]
        rows[at] = [value / rows[at][column] for value in rows[at]]
        for i, row in enumerate(rows):
            if i != at and row[column]:
                rows[i] = [a - row[column] * b for a, b in zip(row, rows[at], strict=True)]
        pivots.append(column)
    answer = np.full(len(matrix[0]), Fraction(0))
    answer[pivots] = [row[-1] for row in rows[: len(pivots)]]
    return answer, len(pivots)


def exactly(values):
    return np.vectorize(Fraction, otypes=[object])(np.array(values, dtype=object))


def exact_fit(X, y, weights=None, ridge=0, fit_intercept=True, rounded=True):
    """θ and the rank, in rational arithmetic. The minimum-norm θ if there are many."""
    X, y = exactly(X), exactly(y)
    w = exactly(np.ones(len(y)) if weights is None else weights)
    x_mean, y_mean = (w @ X / w.sum(), w @ y / w.sum()) if fit_intercept else (0 * X[0], 0)
    X, y = X - x_mean, y - y_mean
    gram, pull = (X.T * w) @ X, (X.T * w) @ y
    rank = _solve(gram, pull)[1]
    gram = gram + exactly(ridge * np.eye(len(gram)))
    if ridge or rank == len(gram):
        slopes = _solve(gram, pull)[0]
    else:  # The shortest solution lies in the row space.
        slopes = gram @ _solve(gram @ gram, pull)[0]
    theta = np.append(y_mean - x_mean @ slopes, slopes)
    return theta.astype(float) if rounded else theta, rank


def lstsq(X, y, weights=None):
    roots = np.sqrt(np.ones(len(y)) if weights is None else np.asarray(weights))
    design = np.column_stack([np.ones(len(y)), X])
    return np.linalg.lstsq(design * roots[:, None], y * roots, rcond=None)[0]


def theta_of(fit):
    if isinstance(fit, dict):
        return np.append(fit["intercept"], fit["coefficients"])
    return np.append(fit.intercept, fit.coefficients)


def assert_near(found, expected, rtol):
    """Norm-wise."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= rtol * np.linalg.norm(expected), (found, expected)


def correct_digits(found, expected):
    return -np.log10(max(np.abs(np.asarray(found) / np.asarray(expected, float) - 1).max(), 1e-17))


def nist(folder, name):
    """The certified values, the predictors and the target."""
    certified = json.loads((folder / "nist/certified.json").read_text())[name]
    table = np.loadtxt(folder / f"nist/{name}.csv", delimiter=",", skiprows=1)
    return certified, table[:, 1:], table[:, 0]


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]
