"""What one pass learns about the rows before any term can be built."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from service.design.columns.derived_levels import DerivedLevels
from service.design.columns.schema import KEY_USES, Schema
from service.design.rows.chunks import Chunk
from service.design.rows.keys import SeenKeys
from service.design.rows.labelled import Dropped
from service.design.rows.sample import merge_samples
from solvers.linalg.arrays import Floats, Matrix, densify, dot, is_sparse

_FOLDED_CELLS = 512


def _by_column(operation: Any, values: Matrix) -> Floats:
    rows, width = values.shape
    fold = width and _FOLDED_CELLS // width
    if fold > 1 and rows > fold and values.flags.c_contiguous:
        # NumPy is slow along short rows, so treat several rows as one.
        whole = rows // fold * fold
        folded = operation.reduce(values[:whole].reshape(-1, fold * width)).reshape(fold, width)
        values = np.concatenate([folded, values[whole:]])
    result: Floats = operation.reduce(values)
    return result


@dataclass
class Profile:
    """A gap that is to be filled is counted, and has no part in the ranges or the sums."""

    sample_rows: int
    schema: Schema
    rows: int = 0
    low: Any = np.inf
    high: Any = -np.inf
    sums: Any = 0.0
    gaps: Any = 0
    # By position, derived categories included.
    levels: dict[int, set[str]] = field(default_factory=dict)
    # For the schema's `only_multiplied`, by position and level.
    level_weights: Counter[tuple[int, str]] = field(default_factory=Counter)
    # It starts with an entry for each key column, at its first position.
    keys: dict[int, SeenKeys] = field(default_factory=dict)
    sample: Chunk | None = None
    dropped: Dropped = field(default_factory=Dropped)

    def see(self, chunk: Chunk) -> None:
        values, schema, sample = chunk.values, self.schema, chunk
        if is_sparse(values):
            low, high = (densify(edge(axis=0)).ravel() for edge in (values.min, values.max))
        elif schema.imputes and (gaps := np.isnan(values)).any():
            low = np.fmin.reduce(values, initial=np.inf)
            high = np.fmax.reduce(values, initial=-np.inf)
            self.gaps, values = self.gaps + gaps.sum(axis=0), np.where(gaps, 0.0, values)
            sample = chunk.take(~gaps.any(axis=1)) if self.sample_rows else chunk
        else:
            low, high = _by_column(np.minimum, values), _by_column(np.maximum, values)
        with np.errstate(all="ignore"):
            sums = dot(np.ones(len(chunk)), values)
        for position, seen in self.keys.items():
            seen.see(chunk, position)
        keys = schema.positions(*KEY_USES)
        categories = (j for j in chunk.levels if j not in keys)
        levels = {j: set(chunk.present_levels(j).values()) for j in categories}
        if schema.derived or schema.only_multiplied:
            levels |= self._see_formula(schema, chunk)
        self._include(len(chunk), low, high, sums, levels, sample)

    def _see_formula(self, schema: Schema, chunk: Chunk) -> dict[int, set[str]]:
        """Weigh the levels that need it, and return those of the derived categories."""
        derived = {j: each for j, each in schema.derived_by_position.items() if each.part}
        values = densify(chunk.values)
        levels = {j: DerivedLevels(each, schema, []).present(values) for j, each in derived.items()}
        for j in schema.only_multiplied:
            if j in derived:
                labels = list(levels[j])
                codes = DerivedLevels(derived[j], schema, labels).codes(values)
            else:
                labels, codes = list(chunk.levels[j]), values[:, j].astype(np.intp)
            totals = np.bincount(codes, chunk.weights, len(labels)).tolist()
            for label, weight in zip(labels, totals, strict=True):
                self.level_weights[j, label] += weight
        return levels

    @property
    def key_bytes(self) -> int:
        return sum(seen.size for seen in self.keys.values())

    @property
    def gappy(self) -> list[int]:
        """The positions of the columns that have gaps."""
        positions: list[int] = np.flatnonzero(self.gaps).tolist() if self.schema.imputes else []
        return positions

    def add(self, other: "Profile") -> Self:
        self.dropped.add(other.dropped)
        self.gaps = self.gaps + other.gaps
        self.level_weights += other.level_weights
        for position, seen in self.keys.items():
            seen.add(other.keys[position])
        if other.rows:
            self._include(other.rows, other.low, other.high, other.sums, other.levels, other.sample)
        return self

    def _include(
        self,
        rows: int,
        low: Any,
        high: Any,
        sums: Any,
        levels: dict[int, set[str]],
        sample: Chunk | None,
    ) -> None:
        if self.sample_rows and sample:
            mine = self.sample or sample.take(slice(0))
            self.sample = merge_samples([(mine, self.rows), (sample, rows)], self.sample_rows)
        if self.rows:
            low, high = np.minimum(self.low, low), np.maximum(self.high, high)
            with np.errstate(all="ignore"):
                sums = self.sums + sums
        self.rows, self.low, self.high, self.sums = self.rows + rows, low, high, sums
        for position, labels in levels.items():
            self.levels.setdefault(position, set()).update(labels)
