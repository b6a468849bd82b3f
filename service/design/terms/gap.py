"""The indicator of a gap, which gives the rows that were filled an effect of their own."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from service.design.terms.numeric import Numeric
from service.design.terms.term import Graph
from solvers.linalg.arrays import Matrix

GAP_SUFFIX = "[missing]"


class Gap(Numeric):
    kind: Literal["gap"] = "gap"
    fill: None = None

    @property
    def suffixes(self) -> list[str]:
        return [GAP_SUFFIX]

    def transform(self, raw: Matrix) -> Matrix:
        return np.isnan(raw).astype(np.float64)

    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        yield graph("Where", graph("IsNaN", graph.feature(position)), 1.0, 0.0)
