"""Features that enter the model as they are."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from service.design.terms.term import Codes, Graph, Key, Levels, Term
from solvers.linalg.arrays import Floats, Matrix


class Numbers(Term):
    """A run of adjacent features is one term, since there may be 100,000."""

    kind: Literal["numbers"] = "numbers"
    first: NonNegativeInt
    count: PositiveInt = 1

    @property
    def features(self) -> range:
        return range(self.first, self.first + self.count)

    def width(self, levels: Levels) -> int:
        return self.count

    def keys(self, levels: Levels) -> Iterator[Key]:
        return (((position, ""),) for position in self.features)

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        return values[:, self.first : self.first + self.count]

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        pairs = zip(self.features, coefficients, strict=True)
        return [graph("Mul", graph.feature(position), slope) for position, slope in pairs]
