"""A formula made ready for rows: its design matrix, and that matrix times coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from service.design.columns.arithmetic import gaps_in, with_derived
from service.design.columns.derived_levels import DerivedLevels
from service.design.columns.schema import MISSING_LEVEL
from service.design.formula import Formula
from service.design.power_basis import basis_of, own_powers
from service.design.rows.chunks import Chunk
from service.design.terms import AnyTerm, Category, Fourier, Gap, Numbers, Product, factors_of
from service.design.terms.category import DENSE_LEVELS, Indicators
from service.design.terms.term import Codes, Effect, Key, Levels
from service.runtime.errors import TooLargeError, UnusableError
from service.runtime.settings import Settings
from service.tables.cells.labels import looked_up_once
from service.tables.cells.level_names import LevelIndex
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, densify, dot
from solvers.linalg.coded import CodedMatrix, Indicated
from solvers.summary.basis import PowerBasis

# A table has lines for baselines and unseen levels too, which deep products multiply.
_TABLE_ENTRIES_PER_TERM = 80
_DENSE_TERMS, _DENSE_CELLS = 48, 1 << 18


class Design:
    """`means` are the columns' training means, which give the shares used for unseen levels."""

    def __init__(self, formula: Formula, means: Floats | None = None) -> None:
        self.formula, self.schema = formula, formula.reading
        self.levels = Levels(formula.labels)
        derived = self._derived = self.schema.derived_by_position
        self.derived_categories = {j: each for j, each in derived.items() if each.part}
        self._computes = len(derived) > len(self.derived_categories)
        # Each term, with the columns that it fills.
        self.spans: list[tuple[AnyTerm, slice]] = []
        self.width = self.entries = 0
        for term in formula.terms:
            start, self.width = self.width, self.width + term.width(self.levels)
            self.spans.append((term, slice(start, self.width)))
            self.entries += term.entries(self.levels)
        every = [range(len(self.schema.features))]
        self._only_numbers = not self.schema.imputes and every == [
            isinstance(term, Numbers) and term.features for term in formula.terms
        ]
        # Whether the matrix is a chunk's values themselves.
        self.plain = self._only_numbers and not self.schema.extras
        self.sparse = self.width > max(DENSE_LEVELS // 2, 16 * self.entries)
        # Then counting gives the Gram matrix sooner than multiplying does.
        self.mostly_indicators = self.width > 8 * self.entries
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
        tables = sum(term.table_size(self.levels) for term in self.formula.terms)
        if tables > _TABLE_ENTRIES_PER_TERM * settings.max_terms:
            raise TooLargeError(
                "too_many_terms",
                "The products of categories have too many combinations of values. Multiply fewer.",
            )
        if not self.width and (self.schema.features or not self.formula.intercept):
            raise UnusableError(
                "no_features",
                "Each feature has a single level, so there is nothing to fit. "
                "List other columns, such as a date, in features.",
            )

    def keys(self) -> Iterator[Key]:
        return chain.from_iterable(term.keys(self.levels) for term in self.formula.terms)

    def places_of(self, earlier: "Design") -> Indices:
        """Where its columns lie among these, which new levels or gaps have added to."""
        place = {key: index for index, key in enumerate(self.keys())}
        return np.fromiter(map(place.__getitem__, earlier.keys()), np.intp)

    @cached_property
    def names(self) -> list[str]:
        if self.plain:
            return self.schema.features
        variables = self.variables
        return [":".join(variables[j] + suffix for j, suffix in key) for key in self.keys()]

    @cached_property
    def variables(self) -> list[str]:
        """The name at each position: a chunk's columns, and then the derived ones."""
        return [*self.schema.columns, *(each.name for each in self.schema.derived)]

    def sources(self, position: int) -> list[int]:
        """The features that the column at this position is made from."""
        return self._derived[position].sources if position in self._derived else [position]

    @cached_property
    def columns_by_feature(self) -> list[list[int]]:
        columns: list[list[int]] = [[] for _ in self.schema.features]
        for column, key in enumerate(self.keys()):
            for feature in {each for position, _ in key for each in self.sources(position)}:
                columns[feature].append(column)
        return columns

    @cached_property
    def unbounded(self) -> list[int]:
        """The features whose range means nothing, since they enter only as levels or cycles."""
        factors = (factor for term in self.formula.terms for factor in factors_of(term))
        measured = {
            source
            for factor in factors
            if not isinstance(factor, Category | Fourier | Gap)
            for position in factor.features
            for source in self.sources(position)
        }
        return [j for j in range(len(self.schema.features)) if j not in measured]

    def level_shares(self, means: Floats) -> dict[int, Floats]:
        """Each category's mix of levels, in rows whose columns have these means."""
        shares = {t.feature: t.shares(means[at]) for t, at in self.spans if isinstance(t, Category)}
        for position, by_label in self.formula.level_weights.items():
            weights = np.array([by_label[label] for label in self.levels.labels[position]])
            shares[position] = weights / weights.sum()
        return shares

    @cached_property
    def powers(self) -> dict[int, tuple[int, float]]:
        return own_powers(self.spans)

    @cached_property
    def basis(self) -> PowerBasis | None:
        return basis_of(self.spans, self.levels, self.formula.intercept)

    @cached_property
    def known(self) -> dict[int, LevelIndex]:
        return {
            j: LevelIndex(labels, coded=self.schema.kind(self.schema.features[j]) == "code")
            for j, labels in self.levels.labels.items()
            if j not in self._derived
        }

    @cached_property
    def _derived_levels(self) -> dict[int, DerivedLevels]:
        categories, labels = self.derived_categories.items(), self.levels.labels
        return {j: DerivedLevels(each, self.schema, labels[j]) for j, each in categories}

    def codes(self, chunk: Chunk) -> Codes:
        """For a chunk without gaps in its categories."""
        return codes_among(self.known, chunk) | self.derived_codes(chunk.values)

    def derived_codes(self, values: Matrix) -> Codes:
        if not self.derived_categories:
            return {}
        clocks: dict[int, Indices] = {}
        dense = densify(values)
        return {j: each.codes(dense, clocks) for j, each in self._derived_levels.items()}

    def gaps_at(self, position: int, chunk: Chunk) -> Mask:
        """The rows whose category at this position is a gap, if the model imputes."""
        if position in self._derived:
            return gaps_in(self._derived[position], densify(chunk.values))
        labels = enumerate(chunk.levels[position])
        return np.isin(
            chunk.values[:, position], [j for j, each in labels if each == MISSING_LEVEL]
        )

    def unforeseen_gaps(self, chunk: Chunk) -> Mask:
        """The rows that are filled in a feature that had no gap in training."""
        if not self.schema.imputes:
            return np.zeros(len(chunk), bool)
        gaps = np.isnan(densify(chunk.values)[:, : len(self.schema.features)])
        gaps[:, self.formula.gappy] = False
        for position, index in self.known.items():
            if chunk.levels[position] is not index.labels and MISSING_LEVEL not in index.labels:
                gaps[:, position] = self.gaps_at(position, chunk)
        return np.asarray(gaps.any(axis=1))

    def label_at(self, position: int, chunk: Chunk, row: int) -> str:
        """One row's value of a category, as the row has it."""
        if position in self._derived:
            return min(self._derived_levels[position].present(densify(chunk.values[[row]])))
        return chunk.levels[position][int(chunk.values[row, position])]

    def _widened(self, values: Matrix) -> Floats:
        return with_derived(self.schema, values) if self._computes else densify(values)

    def target(self, chunk: Chunk) -> Floats:
        return np.log(chunk.y) if self.schema.log_target else chunk.y

    def is_sparse_for(self, rows: int) -> bool:
        """Over many rows, a narrower matrix too repays SciPy's cost for each call."""
        mostly_zero = self.width > max(_DENSE_TERMS, 12 * self.entries)
        return self.sparse or (mostly_zero and rows * self.width > _DENSE_CELLS)

    def matrix(self, values: Matrix, codes: Codes, *, as_csr: bool = False) -> Matrix:
        """A CSR array if nearly all of it is zero."""
        if self.plain:
            return values
        if self._only_numbers:
            return values[:, : self.width]
        labels, as_csr = self.levels.labels.items(), as_csr or self.sparse
        if as_csr and all(codes[j].max(initial=0) < len(known) for j, known in labels):
            return self.coded(values, codes).tocsr()
        values = self._widened(values)
        with np.errstate(all="ignore"):
            blocks = [term.columns(self.levels, values, codes) for term in self.formula.terms]
        if as_csr:
            from scipy import sparse

            return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
        matrix = np.empty((len(values), self.width), order="F")
        for (_, span), block in zip(self.spans, blocks, strict=True):
            matrix[:, span] = densify(block)
        return matrix

    @np.errstate(all="ignore")
    def coded(self, values: Matrix, codes: Codes) -> CodedMatrix:
        """The matrix with no category expanded, for rows whose levels it knows."""
        values, levels = self._widened(values), self.levels
        dense, places, indicated = [np.empty((0, len(values)))], list[int](), []
        for term, span in self.spans:
            if not (isinstance(term, Indicators) and term.categories):
                dense.append(term.columns(levels, values, codes).T)
                places += range(span.start, span.stop)
            elif span.stop > span.start:
                scales: Any = [None]
                if isinstance(term, Product) and term.numbers:
                    scales = term.multipliers(levels, values).T
                which = term.column_codes(levels, codes)
                width = (span.stop - span.start) // len(scales)
                for at, scale in zip(range(span.start, span.stop, width), scales, strict=True):
                    indicated.append(Indicated(slice(at, at + width), which, scale))
        shape = len(values), self.width
        return CodedMatrix(shape, np.concatenate(dense), np.array(places, np.intp), indicated)

    def times(self, theta: Floats) -> Effect:
        """The fitted values for an intercept and coefficients, with no matrix built."""
        features, computes, imputes = len(self.schema.features), self._computes, self.schema.imputes
        width = len(self.variables) if computes else features
        intercept, slopes, effects = np.array(theta[0]), np.zeros(width), []
        for term, span in self.spans:
            if isinstance(term, Numbers) and not imputes:  # In one product, which copies nothing.
                slopes[term.first : term.features.stop] = theta[1:][span]
            else:
                effects.append(term.effect(self.levels, theta[1:][span]))
        extras, schema = bool(self.schema.extras), self.schema

        def fitted(values: Matrix, codes: Codes) -> Floats:
            values = with_derived(schema, values) if computes else values
            if imputes:
                result = np.zeros(values.shape[0])
            else:
                result = dot(values[:, :width] if extras else values, slopes)
            dense = densify(values) if effects else values
            # For one row, adding in place or adding a float takes longer than the product.
            for effect in effects:
                result = result + effect(dense, codes)
            total: Floats = result + intercept
            return total

        return fitted

    def contributions(self, values: Floats, codes: Codes, theta: Floats, means: Floats) -> Floats:
        """How far each feature moves each row's fitted value from the average row's."""
        if self.plain:
            return (values - means) * theta[1:]
        result, values = np.zeros((len(values), len(self.variables))), self._widened(values)
        for term, span in self.spans:
            shares = term.contributions(self.levels, values, codes, theta[1:][span], means[span])
            result[:, term.features] += shares
        for position, derived in self._derived.items():
            result[:, derived.sources] += result[:, [position]] / len(derived.sources)
        return result[:, : len(self.schema.features)]


def codes_among(known: Mapping[int, LevelIndex], chunk: Chunk) -> Codes:
    codes = {}
    for j, index in known.items():
        codes[j] = chunk.values[:, j].astype(np.intp)
        if chunk.levels[j] is not index.labels:
            codes[j] = looked_up_once(chunk.levels[j], index, partial(_codes_in, index))[codes[j]]
    return codes


def _codes_in(index: LevelIndex, labels: Sequence[str]) -> Indices:
    """With a spare at the end, for the gaps in a column that has no labels."""
    return np.array([*index.codes(labels), len(index.labels)], np.intp)
