"""The fast reduction: a block's means and centred Gram matrix, by BLAS 3."""

from dataclasses import dataclass, replace

import numpy as np

from solvers.linalg.arrays import Floats, Matrix, add_gram, crossed, dot, is_sparse, sparse_view
from solvers.linalg.coded import CodedMatrix
from solvers.linalg.compensated import Pair
from solvers.rows.centring import guess_shift, shifted_slices
from solvers.rows.source import SLICE_CELLS, Block


@dataclass(slots=True)
class Centre:
    """How many rows, how heavy, and the weighted mean of [X y]."""

    rows: int
    weight: float
    log_weights: float
    # Double-double, or appending rows far from zero would drift.
    mean: Pair

    @staticmethod
    def of(block: Block, mean: Pair) -> "Centre":
        weights = block.weights
        logs = 0.0 if weights is None else float(np.log(weights[weights > 0]).sum())
        return Centre(len(block), block.weight, logs, mean)

    @np.errstate(all="ignore")
    def merge(self, other: "Centre") -> tuple["Centre", Floats]:
        """The union's centre, and the row whose outer product its scatter gains (Chan et al.)."""
        light, heavy = (other, self) if other.weight < self.weight else (self, other)
        weight = self.weight + other.weight
        share = light.weight / weight if weight else 0.0
        gap = light.mean.minus(heavy.mean)
        merged = Centre(
            self.rows + other.rows,
            weight,
            self.log_weights + other.log_weights,
            heavy.mean + gap * share,
        )
        return merged, gap * (heavy.weight * share) ** 0.5


@dataclass(slots=True)
class Moments:
    """`scatter` is the centred Gram matrix of [X y] (read only its upper half), or its diagonal."""

    centre: Centre
    scatter: Floats

    @property
    def squares(self) -> Floats:
        return self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()

    @np.errstate(all="ignore")
    def merge(self, other: "Moments") -> "Moments":
        """Add `other`, reusing the memory of `self`."""
        centre, gap = self.centre.merge(other.centre)
        self.scatter += other.scatter
        _add_outer(self.scatter, gap, gap)
        return Moments(centre, self.scatter)


def _add_outer(scatter: Floats, left: Floats, right: Floats) -> None:
    if scatter.ndim == 1:
        scatter += left * right
        return
    step = max(1, SLICE_CELLS // len(left)) if isinstance(left, np.ndarray) else len(left)
    for first in range(0, len(left), step):
        scatter[first : first + step] += left[first : first + step, None] * right


def block_moments(block: Block, *, diagonal: bool = False) -> Moments:
    """Reduce one block. Overflow is left in the result as infinity or NaN."""
    with np.errstate(all="ignore"):
        weight, shift = block.weight or 1.0, guess_shift(block)
        for last_try in (False, True):
            sums, scatter = _shifted_products(block, shift, diagonal)
            offset, squares = sums / weight, scatter if diagonal else scatter.diagonal()
            # A poor guess, as under very uneven weights, would cancel digits below.
            poor = sums * offset > 0.95 * squares
            if last_try or not poor.any():
                break
            # Less 1, the indicator of a commonest level is sparse, and its sums stay exact.
            shift = shift + np.where(poor, np.where(sums == squares, 1.0, offset), 0.0)
        _add_outer(scatter, -sums, offset)
        return Moments(Centre.of(block, Pair.sum(shift, offset)), scatter)


def _shifted_products(block: Block, shift: Floats, diagonal: bool) -> tuple[Floats, Floats]:
    """The weighted column sums and Gram matrix of [X y] - shift."""
    if isinstance(coded := block.X, CodedMatrix):
        if not (diagonal or np.delete(shift[:-1], coded.places).any()):
            return coded.products(block.y, block.weights, shift)
        block = replace(block, X=coded.tocsr())
    terms = block.X.shape[1]
    rows = max(2 * SLICE_CELLS // max(terms, 1), 1 if diagonal else 4 * terms)
    # The sums and the products with the target come from one pass over each slice.
    leads = np.ones_like(shift, shape=(2, len(block)))
    np.subtract(block.y, shift[-1], out=leads[1])
    if block.weights is not None:
        leads *= np.sqrt(block.weights)
    totals = np.zeros_like(shift, shape=(2, terms + 1))
    scatter = np.zeros_like(shift, shape=terms + 1 if diagonal else (terms + 1, terms + 1))
    for span, X in shifted_slices(block.X, shift[:-1], rows):
        if block.weights is not None:
            roots = leads[0, span, None]
            X = X.multiply(roots).tocsr() if is_sparse(X) else X * roots
        if diagonal:
            scatter[:-1] += _column_squares(X)
        else:
            add_gram(scatter[:-1, :-1], X)
        totals[:, :-1] += crossed(leads[:, span].T, X)
    totals[:, -1] = np.dot(leads, leads[1])
    if diagonal:
        scatter[-1] = totals[1, -1]
    else:
        scatter[:, -1] = totals[1]
    return totals[0], scatter


def _column_squares(X: Matrix) -> Floats:
    if is_sparse(X):
        squared = sparse_view(type(X), X.shape, X.data**2, X.indices, X.indptr)
        return dot(np.ones(X.shape[0]), squared)
    squares: Floats = np.einsum("ij,ij->j", X, X)
    return squares
