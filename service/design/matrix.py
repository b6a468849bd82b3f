"""A formula made ready for rows: its design matrix, and that matrix times coefficients."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain

import numpy as np

from service.design.formula import Formula
from service.design.rows.chunks import Chunk
from service.design.terms import AnyTerm, Category, Numbers, Powers
from service.design.terms.category import DENSE_LEVELS
from service.design.terms.term import Codes, Effect, Key, Levels
from service.runtime.errors import TooLargeError, UnusableError
from service.runtime.settings import Settings
from service.tables.cells.level_names import LevelIndex
from solvers.linalg.arrays import Floats, Matrix, densify, dot, is_sparse
from solvers.summary.basis import PowerBasis


class Design:
    """`means` are the columns' training means, which give the shares used for unseen levels."""

    def __init__(self, formula: Formula, means: Floats | None = None) -> None:
        self.formula, self.schema = formula, formula.reading
        names = enumerate(self.schema.features if formula.levels else ())
        self.levels = Levels(
            {j: formula.levels[name] for j, name in names if name in formula.levels}
        )
        # Each term, with the columns that it fills.
        self.spans: list[tuple[AnyTerm, slice]] = []
        self.width = self.entries = 0
        for term in formula.terms:
            start, self.width = self.width, self.width + term.width(self.levels)
            self.spans.append((term, slice(start, self.width)))
            self.entries += term.entries(self.levels)
        self._only_numbers = len(formula.terms) == 1 and isinstance(formula.terms[0], Numbers)
        # Whether the matrix is a chunk's values themselves.
        self.plain = self._only_numbers and not self.schema.extras
        self.sparse = self.width > max(DENSE_LEVELS // 2, 16 * self.entries)
        if means is not None:
            self.levels.shares = self.level_shares(means)

    def check_width(self, settings: Settings) -> None:
        if self.width > settings.max_terms:
            raise TooLargeError(
                "too_many_terms",
                f"The model would have {self.width:,} terms, and the limit is "
                f"{settings.max_terms:,}. Use fewer levels, powers or interactions, or raise "
                "FITLINE_MAX_TERMS.",
            )
        if not self.width:
            raise UnusableError(
                "no_features",
                "Each feature has a single level, so there is nothing to fit. "
                "List other columns, such as a date, in features.",
            )

    def keys(self) -> Iterator[Key]:
        return chain.from_iterable(term.keys(self.levels) for term in self.formula.terms)

    @cached_property
    def names(self) -> list[str]:
        features = self.schema.features
        if self.plain:
            return features
        return [":".join(features[j] + suffix for j, suffix in key) for key in self.keys()]

    def level_shares(self, means: Floats) -> dict[int, Floats]:
        """Each category's mix of levels, in rows whose columns have these means."""
        return {
            t.feature: t.shares(means[span]) for t, span in self.spans if isinstance(t, Category)
        }

    @cached_property
    def powers(self) -> dict[int, tuple[int, float]]:
        """For each feature that has powers: the column of its first, and its centre."""
        return {
            position: (span.start + index * term.degree, term.centres[index])
            for term, span in self.spans
            if isinstance(term, Powers)
            for index, position in enumerate(term.features)
        }

    @cached_property
    def basis(self) -> PowerBasis | None:
        term = next((term for term in self.formula.terms if isinstance(term, Powers)), None)
        if term is None:
            return None
        # The parameters whose columns add up to 1 in every row: the intercept, or a category's.
        constant = range(not term.through_origin)
        for each, span in () if term.through_origin or self.formula.intercept else self.spans:
            if isinstance(each, Category) and each.complete:
                constant = range(span.start + 1, span.stop + 1)
        return PowerBasis(tuple(self.powers.values()), term.degree, constant)

    @cached_property
    def known(self) -> dict[int, LevelIndex]:
        return {
            j: LevelIndex(labels, coded=self.schema.kind(self.schema.features[j]) == "code")
            for j, labels in self.levels.labels.items()
        }

    def codes(self, chunk: Chunk) -> Codes:
        """For a chunk without gaps."""
        return codes_among(self.known, chunk)

    def target(self, chunk: Chunk) -> Floats:
        return np.log(chunk.y) if self.schema.log_target else chunk.y

    def matrix(self, values: Matrix, codes: Codes) -> Matrix:
        """A CSR array if nearly all of it is zero."""
        if self.plain:
            return values
        if self._only_numbers:
            return values[:, : self.width]
        with np.errstate(all="ignore"):
            blocks = [term.columns(self.levels, values, codes) for term in self.formula.terms]
        if self.sparse:
            from scipy import sparse

            pairs = zip(self.formula.terms, blocks, strict=True)
            parts = [
                _every_entry(block)
                if term.entries(self.levels) == block.shape[1] and not is_sparse(block)
                else sparse.csr_array(block)
                for term, block in pairs
            ]
            return sparse.hstack(parts, format="csr")
        matrix = np.empty((len(values), self.width), order="F")
        for (_, span), block in zip(self.spans, blocks, strict=True):
            matrix[:, span] = densify(block)
        return matrix

    def times(self, theta: Floats) -> Effect:
        """The fitted values for an intercept and coefficients, with no matrix built."""
        intercept, slopes, effects = float(theta[0]), np.zeros(len(self.schema.features)), []
        for term, span in self.spans:
            if isinstance(term, Numbers):  # All in one product, which copies nothing.
                slopes[term.first : term.features.stop] = theta[1:][span]
            else:
                effects.append(term.effect(self.levels, theta[1:][span]))

        extras = bool(self.schema.extras)

        def fitted(values: Matrix, codes: Codes) -> Floats:
            result = dot(values[:, : len(slopes)] if extras else values, slopes)
            for effect in effects:
                result += effect(densify(values), codes)
            result += intercept
            return result

        return fitted

    def contributions(self, values: Floats, codes: Codes, theta: Floats, means: Floats) -> Floats:
        """How far each feature moves each row's fitted value from the average row's."""
        if self.plain:
            return (values - means) * theta[1:]
        result = np.zeros((len(values), len(self.schema.features)))
        for term, span in self.spans:
            shares = term.contributions(self.levels, values, codes, theta[1:][span], means[span])
            result[:, term.features] += shares
        return result


def codes_among(known: Mapping[int, LevelIndex], chunk: Chunk) -> Codes:
    codes = {}
    for j, index in known.items():
        codes[j] = chunk.values[:, j].astype(np.intp)
        if chunk.levels[j] is not index.labels:
            lookup = [*index.codes(chunk.levels[j]), len(index.labels)]
            codes[j] = np.array(lookup, np.intp)[codes[j]]
    return codes


def _every_entry(dense: Floats) -> Matrix:
    """As CSR, without the search for zeros, which takes longer than keeping them."""
    from scipy import sparse

    rows, width = dense.shape
    columns = np.tile(np.arange(width, dtype=np.int32), rows)
    starts = np.arange(rows + 1, dtype=np.int32) * width
    return sparse.csr_array((dense.ravel(), columns, starts), dense.shape)
