"""The fast reduction: a block's means and centred Gram matrix, by BLAS 3."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.linalg.arrays import Floats, crossed, dot, is_sparse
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
    """`scatter` is the centred Gram matrix of [X y], or only its diagonal."""

    centre: Centre
    scatter: Floats

    @property
    def squares(self) -> Floats:
        return self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()

    def merge(self, other: "Moments") -> "Moments":
        """Add `other`, reusing the memory of `self`."""
        with np.errstate(all="ignore"):
            centre, gap = self.centre.merge(other.centre)
            scatter = self.scatter
            scatter += other.scatter
            _add_outer(scatter, gap, gap)
        return Moments(centre, scatter)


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
            offset = sums / weight
            # A poor guess, as under very uneven weights, would cancel digits below.
            poor = sums * offset > 0.95 * (scatter if diagonal else scatter.diagonal())
            if last_try or not poor.any():
                break
            shift = shift + np.where(poor, offset, 0.0)
        _add_outer(scatter, -sums, offset)
        return Moments(Centre.of(block, Pair.sum(shift, offset)), scatter)


def _shifted_products(block: Block, shift: Floats, diagonal: bool) -> tuple[Floats, Floats]:
    """The weighted column sums and Gram matrix of [X y] - shift."""
    terms = block.X.shape[1]
    rows = max(2 * SLICE_CELLS // terms, 1 if diagonal else 4 * terms)
    target = block.y - shift[-1]
    roots = None if block.weights is None else np.sqrt(block.weights)
    if roots is not None:
        target *= roots
    gram: Any = None
    # The sums and the products with the target come from one pass over each slice.
    leads = np.stack([np.ones_like(target) if roots is None else roots, target])
    totals = np.zeros_like(shift, shape=(2, terms))
    for span, X in shifted_slices(block.X, shift[:-1], rows):
        if roots is not None:
            lead = leads[0, span, None]
            X = X.multiply(lead).tocsr() if is_sparse(X) else X * lead
        if diagonal:
            product = _sparse_squares(X) if is_sparse(X) else np.einsum("ij,ij->j", X, X)
        else:
            product = crossed(X, X)
        gram = product if gram is None else np.add(gram, product, out=gram)
        totals += crossed(leads[:, span].T, X)
    sums, cross = totals
    target_sum = target.sum() if roots is None else np.dot(target, roots)
    target_square = np.dot(target, target)
    if diagonal:
        return np.append(sums, target_sum), np.append(gram, target_square)
    scatter = np.empty_like(gram, shape=(terms + 1, terms + 1))
    scatter[:-1, :-1], scatter[-1, -1] = gram, target_square
    scatter[-1, :-1] = scatter[:-1, -1] = cross
    return np.append(sums, target_sum), scatter


def _sparse_squares(X: Any) -> Floats:
    squared = type(X)((X.data * X.data, X.indices, X.indptr), shape=X.shape)
    return dot(np.ones(X.shape[0]), squared)
