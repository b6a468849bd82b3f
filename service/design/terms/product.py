"""An interaction: the product of some terms, each of one feature."""

import itertools
import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from service.design.terms.category import Category, Indicators
from service.design.terms.fourier import Fourier
from service.design.terms.gap import Gap
from service.design.terms.numbers import Numbers
from service.design.terms.numeric import Numeric
from service.design.terms.powers import Powers
from service.design.terms.spline import Spline
from service.design.terms.term import Codes, Effect, Graph, Key, Levels
from solvers.linalg.arrays import Floats, Matrix, is_sparse

Factor: TypeAlias = Numbers | Powers | Spline | Fourier | Gap | Category


class Product(Indicators):
    """Its columns go through the numbers' combinations, and within each, the levels'."""

    kind: Literal["product"] = "product"
    factors: list[Annotated[Factor, Field(discriminator="kind")]] = Field(min_length=2)

    @property
    def features(self) -> list[int]:
        return [factor.features[0] for factor in self.factors]

    @property
    def categories(self) -> list[Category]:
        return [factor for factor in self.factors if isinstance(factor, Category)]

    @property
    def numbers(self) -> list[Numeric]:
        return [factor for factor in self.factors if isinstance(factor, Numeric)]

    def width(self, levels: Levels) -> int:
        return self.entries(levels) * super().width(levels)

    def entries(self, levels: Levels) -> int:
        return math.prod(factor.width(levels) for factor in self.numbers)

    def suits(self, levels: Levels) -> bool:
        single = all(len(factor.features) == 1 and factor.suits(levels) for factor in self.factors)
        return single and len(set(self.features)) == len(self.factors)

    def keys(self, levels: Levels) -> Iterator[Key]:
        ordered = [*self.numbers, *self.categories]
        written = [[each.features[0] for each in ordered].index(j) for j in self.features]
        combinations = itertools.product(*(factor.keys(levels) for factor in ordered))
        return (tuple(keys[at][0] for at in written) for keys in combinations)

    def multipliers(self, levels: Levels, values: Floats) -> Floats:
        """The products of its numbers."""
        blocks = [each.columns(levels, values, {}) for each in self.numbers]
        products: Floats = reduce(_row_products, blocks)
        return products

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        if not self.categories:
            return self.multipliers(levels, values)
        indicators = super().columns(levels, values, codes)
        if not self.numbers:
            return indicators
        return _row_products(self.multipliers(levels, values), indicators)

    def effect(self, levels: Levels, coefficients: Floats) -> Effect:
        if not self.numbers:
            return super().effect(levels, coefficients)
        multipliers, (first, *others) = partial(self.multipliers, levels), self.numbers
        if self.categories and isinstance(first, Numbers) and not (others or first.fill):
            slope = super().effect(levels, coefficients)  # The usual case, made quick for one row.
            return lambda values, codes: slope(values, codes) * values[:, first.first]
        if not self.categories:
            return lambda values, codes: multipliers(values).dot(coefficients)
        slopes = super().effect(levels, coefficients.reshape(self.entries(levels), -1).T)
        return lambda values, codes: np.vecdot(slopes(values, codes), multipliers(values))

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        parts = []
        combinations = itertools.product(*(each.filled_nodes(graph) for each in self.numbers))
        by_combination = coefficients.reshape(self.entries(levels), -1)
        for nodes, slopes in zip(combinations, by_combination, strict=True):
            [first] = super().onnx(levels, graph, slopes) if self.categories else slopes
            parts.append(reduce(partial(graph, "Mul"), nodes, first))
        return parts


def _row_products(left: Floats, right: Matrix) -> Matrix:
    """Each column of `left` times each column of `right`."""
    if not is_sparse(right):
        return (left.T[:, None] * right.T).reshape(left.shape[1] * right.shape[1], len(left)).T
    from scipy import sparse

    return sparse.hstack([right * column[:, None] for column in left.T], format="csr")
