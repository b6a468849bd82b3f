"""The columns that a design leaves out for its baselines, as mixes of those that it keeps.

Under `standardize` they are penalised like any other level's, so that it does not matter which
level is the baseline.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

import numpy as np

from service.design.matrix import Design
from service.design.terms.gap import GAP_SUFFIX
from solvers.summary.penalized_terms import Coding

Factor: TypeAlias = tuple[int, str]
# A product of factors. With none, it is the constant.
Column: TypeAlias = frozenset[Factor]
# The design's columns, by index, each with its multiple.
Mix: TypeAlias = Counter[int]


def coding_of(design: Design) -> Coding | None:
    from scipy import sparse

    if design.plain:
        return None
    columns = _Columns(design)
    mixes = {each: columns.mix(each, set()) for each in columns.left_out()}
    left_out = {each: mix for each, mix in mixes.items() if mix}
    baselines = sparse.dok_array((design.width, len(left_out)))
    for at, mix in enumerate(left_out.values()):
        baselines[list(mix), at] = list(mix.values())
    scaled = [columns.is_number(each) for each in (*columns.kept, *left_out)]
    return Coding(baselines.tocsr(), np.array(scaled))


class _Columns:
    def __init__(self, design: Design) -> None:
        self.kept = list(map(frozenset, design.keys()))
        self._levels = {
            position: [(position, f"[{label}]") for label in labels]
            for position, labels in design.levels.labels.items()
        }
        self._mixes = {column: Counter([index]) for index, column in enumerate(self.kept)}
        if design.formula.intercept:
            self._mixes[frozenset()] = Counter()
        # Each group of columns that differ only in their levels: its other factors and categories.
        self._groups = list(dict.fromkeys(map(self._group, self.kept)))

    def _group(self, column: Column) -> tuple[Column, frozenset[int]]:
        others = frozenset(factor for factor in column if factor[0] not in self._levels)
        return others, frozenset(position for position, _ in column - others)

    def is_number(self, column: Column) -> bool:
        return any(j not in self._levels and suffix != GAP_SUFFIX for j, suffix in column)

    def left_out(self) -> list[Column]:
        every = (
            others.union(levels)
            for others, categories in self._groups
            for levels in product(*(self._levels[j] for j in sorted(categories)))
        )
        return [column for column in every if column not in self._mixes]

    def mix(self, column: Column, asked: set[Column]) -> Mix | None:
        """None if the design does not span it. `asked` keeps the search from going in circles."""
        if column in self._mixes or column in asked:
            return self._mixes.get(column)
        asked.add(column)
        for parts in self._identities(column):
            if all(self.mix(part, asked) is not None for part in parts):
                total: Mix = Counter()
                for part, sign in parts.items():
                    total.update({j: sign * times for j, times in self._mixes[part].items()})
                return self._mixes.setdefault(column, total)
        return None

    def _identities(self, column: Column) -> Iterator[dict[Column, int]]:
        """Ways to write it as a signed sum of others, since a category's levels add up to 1."""
        others, categories = self._group(column)
        for j in sorted(categories):
            if (baseline := self._levels[j][0]) in column:
                margin = column - {baseline}
                yield {margin: 1} | {margin | {level}: -1 for level in self._levels[j][1:]}
        wider = (more for alike, more in self._groups if alike == others and more > categories)
        for j in sorted(set().union(*wider) - categories):
            yield {column | {level}: 1 for level in self._levels[j]}
