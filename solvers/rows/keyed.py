"""Sums over the rows that share a key, for keys so many that none may cost a Python call."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.linalg.arrays import Floats, Indices, Matrix, densify, sparse_view


class KeyColumn(NamedTuple):
    """Its place in `Block.keys`, and its count of codes, each of which some row has."""

    position: int
    size: int


@dataclass(slots=True)
class KeySums:
    """A line of sums for each of `keys`, out of `size`. A block's is about as long as the block."""

    size: int
    keys: Indices | slice
    sums: Floats

    @staticmethod
    def of(codes: Indices, size: int, weights: Floats, X: Matrix) -> "KeySums":
        """Of the weighted rows of X, which is quickest in C order."""
        from scipy.sparse import csc_array

        keys: Indices | slice
        low, high = int(codes.min()), int(codes.max()) + 1
        if high - low <= 2 * len(codes):
            keys, codes, count = slice(low, high), codes - low if low else codes, high - low
        else:
            keys, codes = np.unique(codes, return_inverse=True)
            count = len(keys)
        starts = np.arange(len(codes) + 1, dtype=codes.dtype)
        members = sparse_view(csc_array, (count, len(codes)), weights, codes, starts)
        return KeySums(size, keys, densify(members @ X))

    def merge(self, other: "KeySums") -> "KeySums":
        """Add `other`, reusing the memory of `self`."""
        table = self.table()
        table[other.keys] += other.sums
        return KeySums(self.size, slice(None), table)

    def table(self) -> Floats:
        """A line for every key."""
        if len(self.sums) == self.size:
            return self.sums
        table = np.zeros((self.size, self.sums.shape[1]))
        table[self.keys] = self.sums
        return table
