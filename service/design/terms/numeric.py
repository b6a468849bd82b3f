"""What the terms that are functions of numbers share, which is mainly how they fill gaps."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from service.design.columns.schema import Stored
from service.design.terms.term import Codes, Graph, Key, Levels, Term
from solvers.linalg.arrays import Floats, Matrix


class Fill(Stored):
    """For each column: its mean over the training rows that have no gap, and their weight."""

    means: list[float]
    weights: list[NonNegativeFloat]


class Numeric(Term):
    """The same few columns for each of a run of adjacent features."""

    first: NonNegativeInt
    fill: Fill | None = Field(None, exclude_if=lambda fill: fill is None)

    @property
    def features(self) -> range:
        return range(self.first, self.first + 1)

    @property
    @abstractmethod
    def suffixes(self) -> list[str]:
        """Of one feature's columns."""

    @abstractmethod
    def transform(self, raw: Matrix) -> Matrix:
        """From its features to its columns."""

    @abstractmethod
    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        """One feature's columns, in an ONNX graph."""

    def width(self, levels: Levels) -> int:
        return len(self.features) * len(self.suffixes)

    def keys(self, levels: Levels) -> Iterator[Key]:
        suffixes = self.suffixes
        return (((position, suffix),) for position in self.features for suffix in suffixes)

    def suits(self, levels: Levels) -> bool:
        sizes = {len(self.fill.means), len(self.fill.weights)} if self.fill else set()
        return super().suits(levels) and sizes <= {self.width(levels)}

    def inputs(self, values: Matrix) -> Matrix:
        return values[:, self.first : self.features.stop]

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        block = self.transform(raw := self.inputs(values))
        if self.fill is None or not (gaps := np.isnan(raw)).any():
            return block
        return np.where(gaps.repeat(len(self.suffixes), axis=1), self.fill.means, block)

    def filled_nodes(self, graph: Graph) -> Iterator[str]:
        means = iter(self.fill.means if self.fill else ())
        for position in self.features:
            gaps = self.fill and graph("IsNaN", graph.feature(position))
            for node in self.nodes(graph, position):
                yield graph("Where", gaps, next(means), node) if gaps else node

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        pairs = zip(self.filled_nodes(graph), coefficients, strict=True)
        return [graph("Mul", node, slope) for node, slope in pairs]
