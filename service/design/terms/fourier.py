"""Sines and cosines of one period and of its whole fractions, for a smooth cycle."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from service.design.terms.numeric import Numeric
from service.design.terms.term import Graph
from solvers.linalg.arrays import EPSILON, Matrix

MAX_PAIRS = 200


class Fourier(Numeric):
    kind: Literal["fourier"] = "fourier"
    period: PositiveFloat
    pairs: int = Field(ge=1, le=MAX_PAIRS)

    @property
    def suffixes(self) -> list[str]:
        return [f"[{wave}{k}]" for k in range(1, self.pairs + 1) for wave in ("sin", "cos")]

    def transform(self, raw: Matrix) -> Matrix:
        turns = np.arange(1, self.pairs + 1)[:, None] * raw.T / self.period
        angles = math.tau * (turns - np.rint(turns))
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=1)
        # The sixth sine of twelve months is all rounding, which a solver would take for a signal.
        waves[np.abs(waves) < 4 * math.tau * EPSILON * np.abs(turns)[:, None]] = 0.0
        return waves.reshape(2 * self.pairs, len(raw)).T

    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        for k in range(1, self.pairs + 1):
            angle = graph("Mul", graph.feature(position), math.tau * k / self.period)
            yield graph("Sin", angle)
            yield graph("Sin", graph("Add", angle, math.pi / 2))  # Runtimes lack Cos in float64.
