"""Subtracting a shift from a block, one cache-sized slice at a time.

Centre before multiplying. Subtracting n * outer(mean, mean) from X.T @ X instead loses about
2 * log10(|mean| / std) digits: all of them for Unix timestamps that span a minute.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats, Matrix, is_sparse
from solvers.linalg.coded import CodedMatrix
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import checkpoint, spans
from solvers.rows.source import Block

_SAMPLE_ROWS = 32
_NARROW_TERMS = 64


def harmless_offset(mean: Floats, variance: Floats) -> bool:
    """Whether the columns sit so near zero that shifting them, a copy, saves under a digit."""
    return bool((mean * mean <= 6 * variance).all())


def guess_shift(block: Block) -> Floats:
    """A point near the mean of [X y], exact for constant columns."""
    step = max(1, len(block) // _SAMPLE_ROWS) | 1
    target = block.y[::step]
    target_shift = target[:1] + (target - target[0]).sum() / len(target)
    if is_sparse(block.X):
        shift = np.append(np.zeros(block.X.shape[1]), target_shift)
        if isinstance(block.X, CodedMatrix):
            shift[block.X.places] = np.median(block.X.dense[:, ::step], axis=1)
        return shift
    sample = block.X[::step] - block.X[0]
    offset = sample.sum(axis=0) / len(sample)
    shift = block.X[0] + offset
    if harmless_offset(shift, (sample * sample).sum(axis=0) / len(sample) - offset * offset):
        shift = np.zeros_like(shift)
    return np.concatenate([shift, target_shift])


def shifted_slices(X: Matrix, shift: Floats, rows: int) -> Iterator[tuple[slice, Matrix]]:
    """Yield (span, X[span] - shift). Each array is valid only until the next is asked for."""
    count, needed = X.shape[0], bool(shift.any())
    if is_sparse(X):
        yield slice(None), X - _repeat_sparse(shift, count) if needed else X
        return
    if not isinstance(X, np.ndarray):  # A GPU wants few, large operations.
        yield slice(None), X - shift if needed else X
        return
    by_column = X.strides[0] < X.strides[1]
    rows = min(rows, count)
    if not needed and X.dtype == np.float64 and X.itemsize in X.strides:
        for first in range(0, count, rows):
            yield slice(first, first + rows), X[first : first + rows]
        return
    buffer = np.empty((rows, X.shape[1]), order="F" if by_column else "C")
    # NumPy's inner loop covers one short row unless both operands have the same shape.
    tiled = X.flags.c_contiguous and X.shape[1] < _NARROW_TERMS
    shifts = np.tile(shift, (rows, 1)) if tiled else shift[None]
    for first in range(0, count, rows):
        piece = X[first : first + rows]
        out = buffer[: len(piece)]
        np.subtract(piece, shifts[: len(piece)], out=out, casting="same_kind")
        yield slice(first, first + rows), out


def far_from_zero(mean: Floats, variance: Floats) -> Floats:
    """The means of columns that have no zeros to speak of, so that shifting them fills nothing."""
    return mean * (mean**2 > 1e4 * variance)


@dataclass(frozen=True)
class Origin:
    """Measures rows from a point: X - point is each of `slices` less `left_over`."""

    point: Pair
    sparse_shift: Floats

    def _shift(self, X: Matrix) -> Floats:
        shift: Floats = self.sparse_shift if is_sparse(X) else self.point.high
        return shift

    def left_over(self, X: Matrix) -> Floats:
        rest: Floats = self.point.high - self._shift(X) + self.point.low
        return rest

    def slices(self, X: Matrix, rows: int) -> Iterator[tuple[slice, Matrix]]:
        pieces = shifted_slices(X, self._shift(X), rows)
        if is_sparse(X):
            _, whole = next(pieces)
            pieces = ((span, whole[span]) for span in spans(X.shape[0], rows))
        for piece in pieces:
            checkpoint.get()()
            yield piece


def _repeat_sparse(row: Floats, count: int) -> Matrix:
    from scipy import sparse

    return sparse.csr_array(np.ones((count, 1))) @ sparse.csr_array(row[None])
