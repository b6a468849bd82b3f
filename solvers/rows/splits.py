"""Assigning rows to a test set or to folds, by position alone.

Random choices are made in fixed segments, so they do not depend on how rows are cut into
blocks, and need no array as long as the data. Only keeping `Units` whole does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.linalg.arrays import Indices, Mask

_SEGMENT = 1 << 14


@lru_cache(maxsize=256)  # Every pass asks again, and a shuffle takes longer than a narrow pass.
def _shuffled(seed: int, segment: int, size: int) -> NDArray[np.uint16]:
    return np.random.default_rng([seed, segment]).permutation(size).astype(np.uint16)


def _by_segment(
    make: Callable[[int, int], NDArray[Any]], count: int, seed: int, start: int, stop: int
) -> NDArray[Any]:
    first, pieces = start // _SEGMENT, []
    for segment in range(first, -(-stop // _SEGMENT)):
        values = make(segment * _SEGMENT, min((segment + 1) * _SEGMENT, count))
        pieces.append(values.take(_shuffled(seed, segment, len(values))))
    return np.concatenate(pieces)[start - first * _SEGMENT : stop - first * _SEGMENT]


@dataclass(frozen=True, eq=False)
class Holdout:
    """Exactly `size` of `count` rows: the last ones, or a random choice if there is a seed."""

    count: int
    size: int
    seed: int | None
    # Whether each row is held out, if that was settled beforehand.
    chosen: Mask | None = None

    def mask(self, start: int, stop: int) -> Mask:
        if self.chosen is not None:
            return self.chosen[start:stop]
        if self.seed is None:
            return np.arange(start, stop) >= self.count - self.size

        def segment(first: int, end: int) -> Mask:
            return np.arange(end - first) < self._share(end) - self._share(first)

        return _by_segment(segment, self.count, self.seed, start, stop)

    def _share(self, position: int) -> int:
        return position * self.size // self.count

    def keeping(self, units: "Units") -> "Holdout":
        """As near to this as can be with every unit on one side."""
        if self.seed is None:
            (cut,) = units.cuts([self.count - self.size])
            return replace(self, size=self.count - int(cut))
        chosen = units.shuffled([self.count - self.size], self.seed) == 1
        return replace(self, size=int(chosen.sum()), chosen=chosen)


@dataclass(frozen=True, eq=False)
class Folds:
    """Parts of near-equal size, none empty: consecutive, or random if there is a seed.

    Each part in `scored` is a fold, and is predicted from the parts in its `training`.
    """

    count: int
    folds: int
    seed: int | None
    # As scikit-learn's TimeSeriesSplit: there is one more part, at the start, which only trains.
    forward: bool = False
    # Where each part but the first starts, or each row's part, if that was settled beforehand.
    cuts: Indices | None = None
    chosen: NDArray[np.uint8] | None = None

    @property
    def parts(self) -> int:
        return self.folds + self.forward

    @property
    def scored(self) -> range:
        return range(self.forward, self.parts)

    def training(self, fold: int) -> list[int]:
        return [part for part in range(fold if self.forward else self.parts) if part != fold]

    @cached_property
    def _starts(self) -> Indices:
        if self.cuts is not None:
            return self.cuts
        size, larger = divmod(self.count, self.parts)
        if self.forward:
            return size * np.arange(1, self.parts) + larger
        return np.cumsum(size + (np.arange(self.parts - 1) < larger))

    @cached_property
    def _dealt(self) -> Indices:
        """The parts in turn, for a segment that starts with any of them."""
        return np.arange(min(self.count, _SEGMENT) + self.folds) % self.folds

    def labels(self, start: int, stop: int) -> Indices:
        """Each row's part."""
        if self.chosen is not None:
            return self.chosen[start:stop].astype(np.intp)
        if self.seed is None:
            return np.searchsorted(self._starts, np.arange(start, stop), side="right")

        def segment(first: int, end: int) -> Indices:
            return self._dealt[first % self.folds :][: end - first]

        return _by_segment(segment, self.count, self.seed, start, stop)

    def mask(self, parts: Sequence[int], start: int, stop: int) -> Mask:
        return np.isin(self.labels(start, stop), parts)

    def keeping(self, units: "Units") -> "Folds":
        """As near to these as can be with every unit in one part."""
        if self.seed is None:
            return replace(self, cuts=units.cuts(self._starts))
        return replace(self, chosen=units.shuffled(self._starts, self.seed))


class TooFewUnitsError(Exception):
    """The rows cannot be cut into so many parts without cutting a unit."""


class Units:
    """Rows that no split may part: those that share a code in any of the `keys`."""

    def __init__(self, keys: Sequence[Indices]) -> None:
        self._keys = keys

    def cuts(self, wanted: Any) -> Indices:
        """The nearest places to cut the rows, in their own order."""
        rows = np.arange(len(self._keys[0]))
        reach = rows
        for codes in self._keys:
            last = np.zeros(codes.max() + 1, np.intp)
            np.maximum.at(last, codes, rows)
            reach = np.maximum(reach, last[codes])
        return _nearest(np.flatnonzero(np.maximum.accumulate(reach) == rows)[:-1] + 1, wanted)

    def shuffled(self, wanted: Any, seed: int) -> NDArray[np.uint8]:
        """Each row's part, if the units were put in a random order and then cut."""
        _, first, codes = np.unique(self._joined(), return_index=True, return_inverse=True)
        # By first appearance, so that it does not matter how the codes were given out.
        order = np.random.default_rng(seed).permutation(first.argsort())
        ends = np.bincount(codes)[order].cumsum()
        parts = np.empty(len(order), np.uint8)
        parts[order] = np.searchsorted(_nearest(ends[:-1], wanted), ends)
        return parts[codes]

    def _joined(self) -> Indices:
        """One code for all the rows that a chain of shared codes links."""
        joined = self._keys[0]
        for codes in self._keys[1:]:
            from scipy.sparse import coo_array, csgraph

            others = codes + joined.max() + 1
            links = coo_array(
                (np.ones(len(codes), bool), (joined, others)), (others.max() + 1,) * 2
            )
            joined = csgraph.connected_components(links, directed=False)[1][joined]
        return joined


def _nearest(allowed: Indices, wanted: Any) -> Indices:
    """A different one of `allowed` for each of `wanted`. Both ascend."""
    if (spare := len(allowed) - len(wanted)) < 0:
        raise TooFewUnitsError
    nearest = np.searchsorted((allowed[:-1] + allowed[1:]) / 2, wanted)
    steps = np.arange(len(wanted))
    cuts: Indices = allowed[np.maximum.accumulate(nearest - steps).clip(0, spare) + steps]
    return cuts
