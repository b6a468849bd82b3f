"""What every kind of term does. Its fields are its stored form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from service.design.columns.schema import Stored
from solvers.linalg.arrays import Floats, Indices, Matrix, dot

# For each categorical feature's position, every row's index among the model's levels.
# The index after the last level stands for one that training did not see.
Codes: TypeAlias = dict[int, Indices]
# A column's factors, as (feature position, suffix). Unlike names, these cannot collide.
Key: TypeAlias = tuple[tuple[int, str], ...]
# From rows, as their features' values and codes, to one number for each.
Effect: TypeAlias = Callable[[Matrix, Codes], Floats]


@dataclass
class Levels:
    """A model's categories, by feature position."""

    labels: dict[int, list[str]]
    # Each level's share of the training rows, which is what an unseen level is given.
    shares: dict[int, Floats] = field(default_factory=dict)
    # What has been worked out from those, by the terms that it is for.
    tables: dict[Any, Matrix] = field(default_factory=dict)


class Graph(Protocol):
    """An ONNX graph in the making. A node's output is known by its name."""

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str: ...

    def feature(self, position: int) -> str:
        """A number feature's values, or a category's codes."""


class Term(Stored, ABC):
    """Some adjacent columns of the design matrix, made from features given by position."""

    @property
    @abstractmethod
    def features(self) -> Sequence[int]: ...

    @abstractmethod
    def width(self, levels: Levels) -> int: ...

    @abstractmethod
    def keys(self, levels: Levels) -> Iterator[Key]: ...

    @abstractmethod
    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix: ...

    @abstractmethod
    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        """Nodes that add up to its effect."""

    def suits(self, levels: Levels) -> bool:
        """Whether its features are of the kinds that it takes."""
        return levels.labels.keys().isdisjoint(self.features)

    def entries(self, levels: Levels) -> int:
        """How many of its columns can be other than zero in one row."""
        return self.width(levels)

    def table_size(self, levels: Levels) -> int:
        """A bound on the entries of the table that it looks levels up in."""
        return 0

    def effect(self, levels: Levels, coefficients: Floats) -> Effect:
        return lambda values, codes: dot(self.columns(levels, values, codes), coefficients)

    def contributions(
        self, levels: Levels, values: Floats, codes: Codes, coefficients: Floats, means: Floats
    ) -> Floats:
        """For each row and each of its features: how far that moves the row from the average.

        If each row has its own `coefficients`, they are the columns of a matrix.
        """
        parts = (self.columns(levels, values, codes) - means) * coefficients.T
        count = len(self.features)
        shares: Floats = parts.reshape(len(parts), count, -1).sum(axis=2)
        return shares
