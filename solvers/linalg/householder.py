"""Householder QR of large matrices, a panel of columns at a time.

One LAPACK call would run for many seconds with no way to stop it, and would not skip the zeros
under a staircase, which are most of the work when factors are stacked.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.threads import spans

_PANEL, _SKETCH_ROWS = 64, 72
_UPDATED_CELLS = 1 << 20


def leading_columns(rows: Floats, least: Floats | float = 0.0) -> Indices:
    """Where each row first exceeds `least` in size; the width if it never does."""
    leads = np.empty(len(rows), np.intp)
    for span in spans(len(rows), _UPDATED_CELLS // rows.shape[1]):
        held = ~(np.abs(rows[span]) <= least)
        leads[span] = np.where(held.any(axis=1), held.argmax(axis=1), rows.shape[1])
    return leads


def pivot_order(rows: Floats) -> Indices:
    """The order in which Gaussian elimination would take the rows."""
    order = list(range(len(rows)))
    if rows.size:
        for position, pivot in enumerate(lapack.dgetrf(rows)[1].tolist()):
            order[position], order[pivot] = order[pivot], order[position]
    return np.array(order, np.intp)


def stacked_triangle(parts: list[Floats], *, pivot_rows: bool = False) -> Floats:
    """R of the parts' rows together. The parts are not modified."""
    leads = np.concatenate([leading_columns(part) for part in parts])
    places = leads.argsort(kind="stable").argsort()
    matrix = np.empty((len(leads), parts[0].shape[1]))
    for part in parts:
        matrix[places[: len(part)]], places = part, places[len(part) :]
    leads.sort()
    for span in spans(min(matrix.shape), _PANEL):
        body = matrix[span.start : max(span.stop, leads.searchsorted(span.stop)), span.start :]
        if pivot_rows:
            order = pivot_order(body[:, :_PANEL])
            moved = np.flatnonzero(order != np.arange(len(order)))
            body[moved] = body[order[moved]]
        _eliminate(body)
    size = min(matrix.shape)
    return matrix if len(matrix) == size else matrix[:size].copy()


def greedy_columns(matrix: Floats) -> Iterator[tuple[int, float]]:
    """Column-pivoted QR: each pivot, with its distance from those before. Overwrites `matrix`.

    A panel's pivots are chosen on a few random mixes of the rows (Martinsson et al., 2017).
    """
    rng, names = np.random.default_rng(0), np.arange(matrix.shape[1])
    for span in spans(min(matrix.shape), _PANEL):
        body, left = matrix[span.start :, span.start :], names[span.start :]
        sketch = (
            body if len(body) <= _SKETCH_ROWS else rng.normal(size=(_SKETCH_ROWS, len(body))) @ body
        )
        for position, pivot in _swaps(lapack.dgeqp3(sketch)[1][:_PANEL] - 1):
            body[:, [position, pivot]] = body[:, [pivot, position]]
            left[[position, pivot]] = left[[pivot, position]]
        _eliminate(body)
        yield from zip(names[span].tolist(), np.abs(body.diagonal()[:_PANEL]), strict=True)


def _swaps(wanted: Indices) -> Iterator[tuple[int, int]]:
    """The exchanges that bring these positions to the front."""
    for position, pivot in enumerate(wanted):
        while pivot < position:
            pivot = wanted[pivot]
        wanted[position] = pivot
        yield position, pivot


def thin_qr(matrix: Floats) -> tuple[Floats, Floats]:
    """Q and R of a matrix that is not wider than tall. Overwrites it."""
    width = matrix.shape[1]
    panels = [(s.start, _eliminate(matrix[s.start :, s.start :])) for s in spans(width, _PANEL)]
    triangle, basis = matrix[:width].copy(), matrix
    basis[:] = 0.0
    np.fill_diagonal(basis, 1.0)
    for first, (vectors, mix) in reversed(panels):
        _reflect(basis[first:, first:], vectors, mix)
    return basis, triangle


def _eliminate(body: Floats) -> tuple[Floats, Floats]:
    """Make the first panel triangular, in place. Its Q is I - vectors @ mix @ vectors.T."""
    width = min(_PANEL, *body.shape)
    with np.errstate(all="ignore"):
        packed, scales = np.linalg.qr(body[:, :width], mode="raw")
        vectors = np.tril(packed.T, -1)
        np.fill_diagonal(vectors, 1.0)
        overlaps = scales[:, None] * (vectors.T @ vectors)
        mix = lapack.dtrtrs(overlaps, np.diag(scales), unitdiag=True)[0]
        body[:, :width] = np.triu(packed.T)
        _reflect(body[:, width:], vectors, mix.T)
    return vectors, mix


def _reflect(columns: Floats, vectors: Floats, mix: Floats) -> None:
    shares = mix @ (vectors.T @ columns)
    for span in spans(len(columns), _UPDATED_CELLS // 8 // max(columns.shape[1], 1) + _PANEL):
        columns[span] -= vectors[span] @ shares
