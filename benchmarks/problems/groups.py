"""A line for each group, fitted apart or shrunk towards the others."""

import numpy as np

from benchmarks.harness import data
from benchmarks.problems import Library, Problem

_EM_STEPS = 500


def _grams(X, y, keys):
    """Of [1 X y], for each group."""
    columns = [np.ones(len(y)), *X.T.copy(), y]
    grams = np.empty((keys.max() + 1, len(columns), len(columns)))
    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        grams[:, i, j] = grams[:, j, i] = np.bincount(keys, columns[i] * columns[j])
    return grams


def _separate_lines(X, y, keys):
    grams = _grams(X, y, keys)
    return np.linalg.solve(grams[:, :-1, :-1], grams[:, :-1, -1:])[:, :, 0]


def _shrunk_lines(X, y, keys):
    """By textbook EM, which is quick here because no variance is near zero."""
    grams = _grams(X, y, keys)
    XX, Xy, yy = grams[:, :-1, :-1], grams[:, :-1, -1], grams[:, -1, -1]
    mean, covariance, noise, lines = np.zeros(len(Xy.T)), np.eye(len(Xy.T)), 1.0, 0.0
    for _ in range(_EM_STEPS):
        precision = np.linalg.inv(covariance)
        doubts = np.linalg.inv(XX / noise + precision)
        earlier, lines = lines, np.matvec(doubts, Xy / noise + precision @ mean)
        if np.abs(lines - earlier).max() < 1e-11:
            return lines
        mean, covariance = lines.mean(axis=0), np.cov(lines.T, bias=True) + doubts.mean(axis=0)
        errors = yy - np.vecdot(lines, 2 * Xy - np.matvec(XX, lines))
        noise = (errors.sum() + np.sum(XX * doubts)) / len(y)
    raise ArithmeticError("The reference fit did not converge.")


def grouped(rng, rows, terms, groups, shrink=False):
    """Each group has its own line, and about the same number of rows."""
    # Half are dealt evenly, so that no group has too few rows for a peer.
    half = rows // 2
    keys = rng.permutation(np.append(np.arange(half) % groups, rng.integers(groups, size=half)))
    X = rng.standard_normal((len(keys), terms))

    def on(lines):
        return lines[keys, 0] + np.vecdot(X, lines[keys, 1:])

    true = rng.standard_normal(terms + 1) + 0.5 * rng.standard_normal((groups, terms + 1))
    y = on(true) + rng.standard_normal(len(keys))
    if shrink:
        lines, peers = _shrunk_lines(X, y, keys), {"lme4": Library("r", "lme4", leeway=1e-3)}
    else:
        lines = _separate_lines(X, y, keys)
        peers = {"polars-ds": Library("polars_ds", "polars_ds_fits.fit_groups")}
    return Problem(
        columns=data.named(X) | {"key": keys, "y": y},
        options={"target": "y", "group_by": ["key"]} | ({"shrink": True} if shrink else {}),
        solver=Library("fitline", "fitline_fits.fit_groups", {"shrink": shrink}),
        arrays=(X, y, keys),
        peers=peers,
        estimates=lines,
        fitted=on(lines),
        model=lambda: {"kind": "groups", "lines": lines},
    )
