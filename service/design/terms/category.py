"""A category's indicator columns. A prediction looks its effect up, and never builds them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from service.design.terms.term import Codes, Effect, Graph, Key, Levels, Term
from solvers.linalg.arrays import Floats, Indices, Matrix, densify, is_sparse

DENSE_LEVELS = 256


class Indicators(Term):
    """A column for each combination of the levels of its `categories`."""

    @property
    def categories(self) -> Sequence["Category"]:
        raise NotImplementedError

    def width(self, levels: Levels) -> int:
        return math.prod(len(levels.labels[c.feature]) - c.skipped for c in self.categories)

    def entries(self, levels: Levels) -> int:
        return 1

    def table_size(self, levels: Levels) -> int:
        lines = math.prod(2 * len(levels.labels[each.feature]) for each in self.categories)
        return lines * self.entries(levels)

    def _table(self, levels: Levels) -> Matrix:
        """The columns' values, in a line for each combination, unseen levels included."""
        key = tuple((each.feature, each.complete) for each in self.categories)
        if key not in levels.tables:
            table = reduce(_kronecker, (each.contrast(levels) for each in self.categories))
            levels.tables[key] = densify(table) if table.shape[0] <= DENSE_LEVELS else table
        return levels.tables[key]

    def _shape(self, levels: Levels) -> dict[int, int]:
        return {each.feature: len(levels.labels[each.feature]) + 1 for each in self.categories}

    def column_codes(self, levels: Levels, codes: Codes) -> Indices:
        """Which combination each row has, or the code after the last. No level may be unseen."""
        widths = [each.width(levels) for each in self.categories]
        size, margins = math.prod(widths), [(each.skipped, 1) for each in self.categories]
        table = np.pad(np.arange(size).reshape(widths), margins, constant_values=size)
        return table.take(_lines(self._shape(levels), codes))

    def columns(self, levels: Levels, values: Matrix, codes: Codes) -> Matrix:
        table, lines = self._table(levels), _lines(self._shape(levels), codes)
        return table[lines] if is_sparse(table) else table.T.take(lines, axis=1).T

    def effect(self, levels: Levels, coefficients: Floats) -> Effect:
        effects: Floats = self._table(levels) @ coefficients
        position, *others = shape = self._shape(levels)
        lines = partial(_lines, shape) if others else itemgetter(position)
        return lambda values, codes: effects.take(lines(codes), axis=0)

    def contributions(
        self, levels: Levels, values: Floats, codes: Codes, coefficients: Floats, means: Floats
    ) -> Floats:
        """Its features share equally."""
        if coefficients.ndim == 1:
            total = self.effect(levels, coefficients)(values, codes) - coefficients @ means
        else:
            total = np.vecdot(densify(self.columns(levels, values, codes)) - means, coefficients.T)
        return total[:, None] / len(self.features)

    def onnx(self, levels: Levels, graph: Graph, coefficients: Floats) -> list[str]:
        shape = self._shape(levels)
        (first, _), *others = shape.items()
        line = graph.feature(first)
        for position, size in others:
            line = graph("Add", graph("Mul", line, size), graph.feature(position))
        effects = self._table(levels) @ coefficients
        # A graph cannot warn, so a level that training did not see gives NaN, not a guess.
        for axis in range(len(shape)):
            np.moveaxis(effects.reshape(list(shape.values())), axis, 0)[-1] = np.nan
        return [graph("Gather", effects, line)]


class Category(Indicators):
    kind: Literal["category"] = "category"
    feature: NonNegativeInt
    # Whether the baseline has a column too, as when there is no intercept.
    complete: bool = False

    @property
    def features(self) -> list[int]:
        return [self.feature]

    @property
    def categories(self) -> list["Category"]:
        return [self]

    @property
    def skipped(self) -> int:
        return int(not self.complete)

    def suits(self, levels: Levels) -> bool:
        return self.feature in levels.labels

    def keys(self, levels: Levels) -> Iterator[Key]:
        labels = levels.labels[self.feature][self.skipped :]
        return (((self.feature, f"[{label}]"),) for label in labels)

    def shares(self, means: Floats) -> Floats:
        """Of each level, in rows where its columns have these means."""
        return means if self.complete else np.append(1 - means.sum(), means)

    def contrast(self, levels: Levels) -> Matrix:
        """A line for each level, and a last one of the training shares."""
        size = len(levels.labels[self.feature])
        shares = levels.shares.get(self.feature, np.zeros(size))
        if size < DENSE_LEVELS:
            return np.vstack([np.eye(size), shares])[:, self.skipped :]
        from scipy import sparse

        lines = [sparse.eye_array(size), sparse.csr_array(shares[None])]
        return sparse.vstack(lines, format="csr")[:, self.skipped :]


def _kronecker(left: Matrix, right: Matrix) -> Matrix:
    from scipy import sparse

    return sparse.kron(sparse.csr_array(left), right, format="csr")


def _lines(shape: dict[int, int], codes: Codes) -> Indices:
    lines = None
    for position, size in shape.items():
        lines = codes[position] if lines is None else lines * size + codes[position]
    assert lines is not None
    return lines
