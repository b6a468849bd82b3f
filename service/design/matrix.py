"""From features to terms: powers, products and indicator columns."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from service.design.columns.schema import Encoding
from service.design.rows.chunks import Chunk
from service.runtime.errors import TooLargeError, UnusableError
from service.runtime.settings import Settings
from service.tables.cells.level_names import LevelIndex
from solvers.linalg.arrays import Floats, Indices, Matrix, densify, is_sparse
from solvers.summary.basis import PowerBasis, working_powers

# For each categorical feature's position, every row's index among the model's levels.
# The index after the last level stands for one that training did not see.
Codes: TypeAlias = dict[int, Indices]

_DENSE_LEVELS = 256


@dataclass(frozen=True)
class Indicators:
    """The terms of a category, of a category times a number, or of two categories."""

    span: slice
    categories: tuple[int, ...]
    multiplier: int | None
    # Whether the baseline has a term too.
    complete: bool = False


class Terms:
    """`means` are the terms' training means, which give the mix used for unseen levels."""

    def __init__(self, encoding: Encoding, means: Floats | None = None) -> None:
        self.encoding, self._means = encoding, means
        schema = encoding.reading
        self.plain = not (encoding.levels or encoding.interactions) and encoding.degree == 1
        self.levels: dict[int, list[str]] = {}
        self.groups: list[Indicators] = []
        # (feature, term), (feature, its first term) and (feature, feature, term).
        self.linear: list[tuple[int, int]] = []
        self.powered: list[tuple[int, int]] = []
        self.products: list[tuple[int, int, int]] = []
        self.count = len(schema.features) if self.plain else 0
        if self.plain:
            return
        for j, name in enumerate(schema.features):
            if name in encoding.levels:
                self.levels[j] = encoding.levels[name]
                self._add_group((j,), None, not encoding.fit_intercept and len(self.levels) == 1)
            elif encoding.degree > 1 and schema.kind(name) != "boolean":
                self.powered.append((j, self._claim(encoding.degree)))
            else:
                self.linear.append((j, self._claim(1)))
        position = {name: j for j, name in enumerate(schema.features)}
        for left, right in encoding.interactions:
            pair = position[left], position[right]
            categories = tuple(j for j in pair if j in self.levels)
            if categories:
                self._add_group(categories, next((j for j in pair if j not in self.levels), None))
            else:
                self.products.append((*pair, self._claim(1)))

    def _claim(self, terms: int) -> int:
        self.count += terms
        return self.count - terms

    def _add_group(
        self, categories: tuple[int, ...], by: int | None, complete: bool = False
    ) -> None:
        size = math.prod(len(self.levels[j]) - (not complete) for j in categories)
        self.groups.append(
            Indicators(slice(self._claim(size), self.count), categories, by, complete)
        )

    def check_count(self, settings: Settings) -> None:
        if self.count > settings.max_terms:
            raise TooLargeError(
                "too_many_terms",
                f"The model would have {self.count:,} terms, and the limit is "
                f"{settings.max_terms:,}. Use fewer levels, powers or interactions, or raise "
                "FITLINE_MAX_TERMS.",
            )
        if not self.count:
            raise UnusableError(
                "no_features",
                "Each feature has a single level, so there is nothing to fit. "
                "List other columns, such as a date, in features.",
            )

    def factors(self) -> Iterator[tuple[tuple[str, str], ...]]:
        """For each term, its factors as (feature, suffix). Unlike names, these cannot collide."""
        encoding = self.encoding
        complete = {group.categories[0] for group in self.groups if group.complete}
        powered = {j for j, _ in self.powered}

        def parts(name: str, first_level: int = 1) -> list[tuple[str, str]]:
            if name not in encoding.levels:
                return [(name, "")]
            return [(name, f"[{level}]") for level in encoding.levels[name][first_level:]]

        for j, name in enumerate(encoding.reading.features):
            yield from zip(parts(name, int(j not in complete)))
            if j in powered:
                yield from (((name, f"^{k}"),) for k in range(2, encoding.degree + 1))
        for left, right in encoding.interactions:
            yield from itertools.product(parts(left), parts(right))

    @cached_property
    def names(self) -> list[str]:
        if self.plain:
            return self.encoding.reading.features
        return [":".join(name + suffix for name, suffix in key) for key in self.factors()]

    @cached_property
    def centres(self) -> Floats:
        features = self.encoding.reading.features
        return np.array([self.encoding.centres.get(features[j], 0.0) for j, _ in self.powered])

    @cached_property
    def constant(self) -> range:
        """The parameters whose terms add up to 1 in every row: the intercept, or a category's."""
        if self.encoding.fit_intercept:
            return range(1)
        if not self.levels or self.encoding.through_origin:
            return range(0)
        return range(self.groups[0].span.start + 1, self.groups[0].span.stop + 1)

    @cached_property
    def basis(self) -> PowerBasis | None:
        groups = tuple((t, float(c)) for (_, t), c in zip(self.powered, self.centres, strict=True))
        return PowerBasis(groups, self.encoding.degree, self.constant) if groups else None

    @cached_property
    def known(self) -> dict[int, LevelIndex]:
        schema = self.encoding.reading
        return {
            j: LevelIndex(labels, coded=schema.kind(schema.features[j]) == "code")
            for j, labels in self.levels.items()
        }

    def codes(self, chunk: Chunk) -> Codes:
        """For a chunk without gaps."""
        codes = {}
        for j, index in self.known.items():
            codes[j] = chunk.values[:, j].astype(np.intp)
            if chunk.levels[j] is not index.labels:
                lookup = [*index.codes(chunk.levels[j]), len(index.labels)]
                codes[j] = np.array(lookup, np.intp)[codes[j]]
        return codes

    @cached_property
    def numeric_slots(self) -> Indices:
        """Where the columns of `numeric_terms` go among all the terms."""
        degree = self.encoding.degree
        powers = [first + k for _, first in self.powered for k in range(degree)]
        slots = [t for _, t in self.linear] + powers + [t for *_, t in self.products]
        return np.array(slots, np.intp)

    def numeric_terms(self, values: Floats) -> Floats:
        parts = [values[:, [j for j, _ in self.linear]]]
        with np.errstate(all="ignore"):
            if self.powered:
                raw, degree = values[:, [j for j, _ in self.powered]], self.encoding.degree
                parts.append(working_powers(raw, self.centres, degree, bool(self.constant)))
            parts += [(values[:, a] * values[:, b])[:, None] for a, b, _ in self.products]
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def contrast_rows(self, group: Indicators, codes: Codes) -> Indices:
        """Each row's line in the group's contrast."""
        if len(group.categories) == 1:
            return codes[group.categories[0]]
        first, second = group.categories
        return codes[first] * (len(self.levels[second]) + 1) + codes[second]

    def level_shares(self, means: Floats) -> dict[int, Floats]:
        """Each category's mix of levels in rows whose terms have these means."""
        shares = {}
        for group in self.groups[: len(self.levels)]:
            mix = means[group.span]
            shares[group.categories[0]] = mix if group.complete else np.append(1 - mix.sum(), mix)
        return shares

    @cached_property
    def contrasts(self) -> list[Matrix]:
        """For each group, a line of term values for every level, or pair of levels."""
        means = np.zeros(self.count) if self._means is None else self._means
        full = {j: _identity_above(mix) for j, mix in self.level_shares(means).items()}
        contrasts = []
        for group in self.groups:
            contrast, *second = (full[j][:, int(not group.complete) :] for j in group.categories)
            if second:
                from scipy import sparse

                contrast = sparse.kron(sparse.csr_array(contrast), second[0], format="csr")
            contrasts.append(densify(contrast) if contrast.shape[0] <= _DENSE_LEVELS else contrast)
        return contrasts

    @property
    def entries(self) -> int:
        """How many terms of a row can be other than zero."""
        return self.count if self.plain else len(self.numeric_slots) + len(self.groups)

    @property
    def sparse(self) -> bool:
        return self.count > max(_DENSE_LEVELS // 2, 16 * self.entries)

    def target(self, chunk: Chunk) -> Floats:
        return np.log(chunk.y) if self.encoding.reading.log_target else chunk.y

    def design(self, values: Matrix, codes: Codes) -> Matrix:
        """The rows as terms: a CSR array if nearly all are zero."""
        if self.plain:
            return values
        numeric = self.numeric_terms(values)
        blocks = []
        for group, contrast in zip(self.groups, self.contrasts, strict=True):
            cells = self.contrast_rows(group, codes)
            block = contrast[cells] if is_sparse(contrast) else contrast.T.take(cells, axis=1).T
            if group.multiplier is not None:
                with np.errstate(all="ignore"):
                    block = block * values[:, [group.multiplier]]
            blocks.append(block)
        if self.sparse:
            from scipy import sparse

            spans = [np.arange(group.span.start, group.span.stop) for group in self.groups]
            parts = [_every_entry(numeric), *map(sparse.csr_array, blocks)]
            joined = sparse.hstack(parts, format="csr")
            slots = np.concatenate([self.numeric_slots, *spans]).astype(joined.indices.dtype)
            return sparse.csr_array(
                (joined.data, slots[joined.indices], joined.indptr), joined.shape
            )
        design = np.empty((len(values), self.count), order="F")
        design[:, self.numeric_slots] = numeric
        for group, block in zip(self.groups, blocks, strict=True):
            design[:, group.span] = densify(block)
        return design


def _identity_above(row: Floats) -> Matrix:
    size = len(row)
    if size < _DENSE_LEVELS:
        return np.vstack([np.eye(size), row])
    from scipy import sparse

    return sparse.vstack([sparse.eye_array(size), sparse.csr_array(row[None])], format="csr")


def _every_entry(dense: Floats) -> Matrix:
    """As CSR, without the search for zeros, which takes longer than keeping them."""
    from scipy import sparse

    rows, width = dense.shape
    columns = np.tile(np.arange(width, dtype=np.int32), rows)
    starts = np.arange(rows + 1, dtype=np.int32) * width
    return sparse.csr_array((dense.ravel(), columns, starts), dense.shape)
