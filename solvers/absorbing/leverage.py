"""How far the effects follow a row's own target, which HC3 errors need."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from solvers.absorbing.levels import DENSE_LEVELS, Levels
from solvers.absorbing.totals import DenseRows, Totals
from solvers.errors import InvalidOptionError
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.threads import reserve, spans
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import BLOCK_CELLS, Block, Rows


@dataclass(frozen=True)
class EffectLeverage:
    """The diagonal of the hat matrix of the indicators alone.

    For a row of weight 1 it is 1 / W + (e - c)ᵀ P (e - c). W is the weight of its level in the
    largest factor, e its other indicators, c their mean in that level, and P a generalised
    inverse of the Schur complement in `Levels`.
    """

    largest: KeyColumn
    # For each of its levels, 1 / W + cᵀPc.
    own: Floats
    # For each other factor: its position among the keys, and where its levels start in P.
    others: list[tuple[int, int]]
    inverse: Floats
    # The entries of Pc that some row needs, and their ascending places in a table of every Pc.
    mixed: Floats
    places: Indices

    @staticmethod
    def of(rows: Rows, factors: Sequence[KeyColumn], weights: list[Floats]) -> "EffectLeverage":
        """`weights` are those of each factor's levels."""
        rest = list(factors)
        largest = rest.pop(place := int(np.argmax([factor.size for factor in factors])))
        own = 1 / weights[place]
        if not rest:
            return EffectLeverage(largest, own, [], np.zeros((0, 0)), np.zeros(0), np.zeros(0, int))
        levels = Levels(Totals.of(DenseRows(rows), factors))
        shares, inverse = levels.shares(), levels.inverse()
        reserve.get()(48 * shares.nnz + 64 * inverse.size, "robust_errors")
        mixed, lines = np.empty(shares.nnz), shares.tocoo().row.astype(np.intp)
        for span in spans(largest.size, BLOCK_CELLS // len(inverse)):
            entries = slice(shares.indptr[span.start], shares.indptr[span.stop])
            table = shares[span] @ inverse
            mixed[entries] = table[lines[entries] - span.start, shares.indices[entries]]
        own += np.bincount(lines, mixed * shares.data, largest.size)
        starts = np.cumsum([0, *(factor.size for factor in rest[:-1])]).tolist()
        others = [(factor.position, start) for factor, start in zip(rest, starts, strict=True)]
        places = lines * len(inverse) + shares.indices
        return EffectLeverage(largest, own, others, inverse, mixed, places)

    def __call__(self, block: Block) -> Floats:
        level = block.keys[self.largest.position]
        columns = [block.keys[position] + start for position, start in self.others]
        leverage = self.own[level]
        for column in columns:
            leverage -= 2 * self.mixed[self.places.searchsorted(level * len(self.inverse) + column)]
        for first, second in product(columns, repeat=2):
            leverage += self.inverse[first, second]
        return leverage if block.weights is None else leverage * block.weights


def check_leverage_size(factors: Sequence[KeyColumn]) -> None:
    sizes = [factor.size for factor in factors]
    if (rest := sum(sizes) - max(sizes)) > DENSE_LEVELS:
        raise InvalidOptionError(
            f"With robust_errors, the columns in absorb may have {DENSE_LEVELS:,} values besides "
            f"those of the largest, and these have {rest:,}. Use cluster instead."
        )
