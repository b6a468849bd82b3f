"""Assigning rows to a test set or to folds, by position alone.

Random choices are made in fixed segments, so they do not depend on how rows are cut into
blocks, and need no array as long as the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.linalg.arrays import Indices, Mask

_SEGMENT = 1 << 14


def _by_segment(
    make: Callable[[int, int], NDArray[Any]], count: int, seed: int, start: int, stop: int
) -> NDArray[Any]:
    first, pieces = start // _SEGMENT, []
    for segment in range(first, -(-stop // _SEGMENT)):
        values = make(segment * _SEGMENT, min((segment + 1) * _SEGMENT, count))
        pieces.append(np.random.default_rng([seed, segment]).permutation(values))
    return np.concatenate(pieces)[start - first * _SEGMENT : stop - first * _SEGMENT]


@dataclass(frozen=True)
class Holdout:
    """Exactly `size` of `count` rows: the last ones, or a random choice if there is a seed."""

    count: int
    size: int
    seed: int | None

    def mask(self, start: int, stop: int) -> Mask:
        if self.seed is None:
            return np.arange(start, stop) >= self.count - self.size

        def segment(first: int, end: int) -> Mask:
            return np.arange(end - first) < self._share(end) - self._share(first)

        return _by_segment(segment, self.count, self.seed, start, stop)

    def _share(self, position: int) -> int:
        return position * self.size // self.count


@dataclass(frozen=True)
class Folds:
    """`folds` groups of near-equal size: consecutive, or random if there is a seed."""

    count: int
    folds: int
    seed: int | None

    @cached_property
    def _ends(self) -> Indices:
        size, larger = divmod(self.count, self.folds)
        return np.cumsum(size + (np.arange(self.folds) < larger))

    def labels(self, start: int, stop: int) -> Indices:
        if self.seed is None:
            return np.searchsorted(self._ends, np.arange(start, stop), side="right")
        return _by_segment(
            lambda first, end: np.arange(first, end) % self.folds,
            self.count,
            self.seed,
            start,
            stop,
        )
