"""x, x², x³ and so on, computed about a centre so that they stay accurate far from zero."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import Field

from service.design.terms.numeric import Fill, Numeric
from service.design.terms.term import Graph
from solvers.linalg.arrays import Matrix
from solvers.summary.basis import PowerBasis, working_powers

MAX_DEGREE = 20


class Powers(Numeric):
    """Of a run of adjacent features, each with its centre."""

    kind: Literal["powers"] = "powers"
    centres: list[float] = Field(min_length=1)
    degree: int = Field(ge=2, le=MAX_DEGREE)
    # If no term supplies a constant, the first power is x itself and not x - centre.
    through_origin: bool = False

    @property
    def features(self) -> range:
        return range(self.first, self.first + len(self.centres))

    @property
    def suffixes(self) -> list[str]:
        return ["", *(f"^{power}" for power in range(2, self.degree + 1))]

    def about(self, centres: list[float]) -> Self:
        """The same powers about other centres. Their fills are means, and so move as they do."""
        fill = self.fill
        if fill is not None:
            steps = np.subtract(centres, self.centres).tolist()
            groups = tuple((k * self.degree, step) for k, step in enumerate(steps))
            basis = PowerBasis(groups, self.degree, range(not self.through_origin))
            means = np.append(1.0, fill.means) @ basis.matrix(len(fill.means))
            fill = Fill(means=np.nan_to_num(means[1:]).tolist(), weights=fill.weights)
        return self.model_copy(update={"centres": centres, "fill": fill})

    def transform(self, raw: Matrix) -> Matrix:
        return working_powers(raw, np.array(self.centres), self.degree, not self.through_origin)

    def nodes(self, graph: Graph, position: int) -> Iterator[str]:
        shifted = graph("Sub", graph.feature(position), self.centres[position - self.first])
        yield (power := graph.feature(position) if self.through_origin else shifted)
        for _ in range(1, self.degree):
            yield (power := graph("Mul", power, shifted))
