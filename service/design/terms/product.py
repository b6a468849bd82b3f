"""An interaction: the product of some number features and categories."""

import itertools
from collections.abc import Iterator
from functools import partial, reduce
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from service.design.terms.category import Category, Indicators
from service.design.terms.numbers import Numbers
from service.design.terms.term import Codes, Effect, Graph, Key, Levels
from solvers.linalg.arrays import Floats, Matrix


class Product(Indicators):
    kind: Literal["product"] = "product"
    factors: list[Annotated[Numbers | Category, Field(discriminator="kind")]] = Field(min_length=2)

    @property
    def features(self) -> list[int]:
        return [factor.features[0] for factor in self.factors]

    @property
    def categories(self) -> list[Category]:
        return [factor for factor in self.factors if isinstance(factor, Category)]

    @property
    def _numbers(self) -> list[int]:
        return [factor.first for factor in self.factors if isinstance(factor, Numbers)]

    def suits(self, levels: Levels) -> bool:
        single = all(len(factor.features) == 1 and factor.suits(levels) for factor in self.factors)
        return single and len(set(self.features)) == len(self.factors)

    def keys(self, levels: Levels) -> Iterator[Key]:
        combinations = itertools.product(*(factor.keys(levels) for factor in self.factors))
        return (tuple(itertools.chain(*keys)) for keys in combinations)

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        block = super().columns(levels, values, codes) if self.categories else 1.0
        return block * _multiplied(self._numbers, values)[:, None] if self._numbers else block

    def effect(self, levels: Levels, coefficients: Floats) -> Effect:
        multiplier = partial(_multiplied, self._numbers)
        if not self.categories:
            return lambda values, codes: coefficients[0] * multiplier(values)
        looked_up = super().effect(levels, coefficients)
        if not self._numbers:
            return looked_up
        return lambda values, codes: looked_up(values, codes) * multiplier(values)

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        [first] = super().onnx(levels, graph, coefficients) if self.categories else coefficients
        return [reduce(partial(graph, "Mul"), map(graph.feature, self._numbers), first)]


def _multiplied(positions: list[int], values: Floats) -> Floats:
    product: Floats = reduce(np.multiply, (values[:, position] for position in positions))
    return product
