"""A design matrix whose categories are never expanded: their products come from `bincount`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.linalg.arrays import Floats, Indices, Matrix, crossed, take_rows
from solvers.linalg.threads import checkpoint


class Indicated(NamedTuple):
    """Adjacent columns, of which each row has at most one."""

    columns: slice
    # Which of them. The code after the last means none.
    codes: Indices
    # What the row holds there, if not 1.
    values: Floats | None = None

    @property
    def width(self) -> int:
        return int(self.columns.stop - self.columns.start)


@dataclass(frozen=True)
class CodedMatrix:
    """It counts as sparse, but only `block_moments` takes it as it is."""

    shape: tuple[int, int]
    # The other columns, each as a row of `dense`, and their places.
    dense: Floats
    places: Indices
    indicated: list[Indicated]

    def __getitem__(self, rows: Indices | slice) -> "CodedMatrix":
        dense = take_rows(self.dense.T, rows).T
        indicated = [
            Indicated(columns, codes[rows], None if values is None else values[rows])
            for columns, codes, values in self.indicated
        ]
        return CodedMatrix((dense.shape[1], self.shape[1]), dense, self.places, indicated)

    def tocsr(self) -> Matrix:
        """It keeps zeros, since searching for them takes longer than keeping them."""
        from scipy import sparse

        starts = [*self.places.tolist(), *(each.columns.start for each in self.indicated)]
        slots, count = np.argsort(np.argsort(starts)), self.shape[0]
        kind = np.int32 if count * len(starts) < 2**31 else np.int64
        data, indices = np.empty((len(starts), count)), np.empty((len(starts), count), kind)
        data[slots[: len(self.places)]] = self.dense
        indices[slots[: len(self.places)]] = self.places[:, None]
        for slot, each in zip(slots[len(self.places) :], self.indicated, strict=True):
            data[slot] = each.codes < each.width
            data[slot] *= 1.0 if each.values is None else each.values
            indices[slot] = np.minimum(each.codes, each.width - 1) + each.columns.start
        ends = np.arange(count + 1, dtype=kind) * len(starts)
        return sparse.csr_array((data.T.ravel(), indices.T.ravel(), ends), self.shape)

    def products(self, y: Floats, weights: Floats | None, shift: Floats) -> tuple[Floats, Floats]:
        """The weighted column sums and Gram matrix of [X y] - shift, which is 0 where indicated."""
        places = np.append(self.places, self.shape[1])
        dense = np.empty((len(places), len(y)))
        np.subtract(self.dense, shift[self.places, None], out=dense[:-1])
        np.subtract(y, shift[-1], out=dense[-1])
        weighted = dense if weights is None else dense * weights
        sums, gram = np.zeros(len(shift)), np.zeros((len(shift), len(shift)))
        sums[places], gram[np.ix_(places, places)] = (
            weighted.sum(axis=1),
            crossed(weighted.T, dense.T),
        )
        for index, each in enumerate(self.indicated):
            checkpoint.get()()
            span, scale = each.columns, _times(weights, each.values)
            sums[span] = _totals(each, scale)
            np.fill_diagonal(gram[span, span], _totals(each, _times(scale, each.values)))
            for place, column in zip(places, weighted, strict=True):
                gram[place, span] = gram[span, place] = _totals(each, _times(column, each.values))
            for other in self.indicated[:index]:
                shape = other.width + 1, each.width + 1
                cells, by = other.codes * shape[1] + each.codes, _times(scale, other.values)
                table = np.bincount(cells, by, shape[0] * shape[1]).reshape(shape)[:-1, :-1]
                gram[other.columns, span], gram[span, other.columns] = table, table.T
        return sums, gram


def _times(left: Floats | None, right: Floats | None) -> Floats | None:
    return right if left is None else left if right is None else left * right


def _totals(indicated: Indicated, values: Floats | None) -> Floats:
    return np.asarray(np.bincount(indicated.codes, values, indicated.width + 1)[:-1], np.float64)
