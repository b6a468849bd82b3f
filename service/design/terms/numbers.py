"""Features that enter the model as they are."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt

from service.design.terms.numeric import Numeric
from service.design.terms.term import Graph
from solvers.linalg.arrays import Matrix


class Numbers(Numeric):
    """A run of adjacent features is one term, since there may be 100,000."""

    kind: Literal["numbers"] = "numbers"
    count: PositiveInt = 1

    @property
    def features(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def suffixes(self) -> list[str]:
        return [""]

    def transform(self, raw: Matrix) -> Matrix:
        return raw

    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        yield graph.feature(position)
