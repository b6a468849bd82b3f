"""x, x², x³ and so on, computed about a centre so that they stay accurate far from zero."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from service.design.terms.term import Codes, Graph, Key, Levels, Term
from solvers.linalg.arrays import Floats, Matrix
from solvers.summary.basis import working_powers


class Powers(Term):
    """Of a run of adjacent features, each with its centre."""

    kind: Literal["powers"] = "powers"
    first: NonNegativeInt
    centres: list[float] = Field(min_length=1)
    degree: int = Field(ge=2, le=20)
    # If no term supplies a constant, the first power is x itself and not x - centre.
    through_origin: bool = False

    @property
    def features(self) -> range:
        return range(self.first, self.first + len(self.centres))

    def width(self, levels: Levels) -> int:
        return self.degree * len(self.centres)

    def keys(self, levels: Levels) -> Iterator[Key]:
        suffixes = ["", *(f"^{power}" for power in range(2, self.degree + 1))]
        return (((position, suffix),) for position in self.features for suffix in suffixes)

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        raw = values[:, self.first : self.features.stop]
        return working_powers(raw, np.array(self.centres), self.degree, not self.through_origin)

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        parts, by_feature = [], coefficients.reshape(-1, self.degree)
        for position, centre, slopes in zip(self.features, self.centres, by_feature, strict=True):
            shifted = graph("Sub", graph.feature(position), centre)
            power = graph.feature(position) if self.through_origin else shifted
            for index, slope in enumerate(slopes):
                power = graph("Mul", power, shifted) if index else power
                parts.append(graph("Mul", power, slope))
        return parts
