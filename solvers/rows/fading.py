"""Weights that halve for every `half_life` later rows."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.linalg.arrays import Floats
from solvers.rows.source import AgedRows, Rows


@dataclass(frozen=True)
class Fading:
    half_life: float

    @property
    def squared(self) -> "Fading":
        """The fading whose weights are the squares of these."""
        return Fading(self.half_life / 2)

    def share(self, later_rows: int) -> float:
        return float(0.5 ** (later_rows / self.half_life))

    def apply(self, rows: Rows) -> Rows:
        return AgedRows(rows, partial(self.weights, rows.count))

    def weights(self, rows: int, start: int, stop: int) -> Floats:
        """Of the rows from `start` to `stop`, among so many."""
        return np.exp2((np.arange(start, stop) + 1 - rows) / self.half_life)

    def total(self, rows: int) -> float:
        """The sum of the weights of so many rows."""
        rate = -math.log(2) / self.half_life
        return math.expm1(rate * rows) / math.expm1(rate)

    def effective_rows(self, rows: int) -> float:
        """Kish's count: this many equal rows would pin down a mean as well."""
        return self.total(rows) ** 2 / self.squared.total(rows)
