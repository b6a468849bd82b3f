"""A model made ready to predict."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from fitline.options import PredictOptions, ReadOptions
from service.design.columns.matching import bind
from service.design.matrix import Design, codes_among
from service.design.rows.chunks import Chunk
from service.design.rows.features import FeatureReader, clean_values, date_readers, style_for
from service.design.rows.keys import codes_in
from service.design.terms.term import Codes, Effect
from service.model.stored import Parameters
from service.model.whole_codes import WholeCodes
from service.runtime.errors import RowError, listing, quote, suggestion
from service.runtime.notices import Notice, counted, notice
from service.tables.cells.level_names import LevelIndex
from service.tables.cells.style import Style
from service.tables.table import BATCH_CELLS, Table
from solvers.inference.scores import Scores
from solvers.linalg.arrays import Floats, Mask, Matrix, densify
from solvers.linalg.threads import spans
from solvers.summary.relations import Relations

# The columns of categories and keys that came as text, by position.
Texts: TypeAlias = Mapping[int, list[str]]

_STYLE_OPTIONS = ReadOptions.model_fields.keys() - {"columns"}
_CACHED_READERS = 4
_CACHED_READER_COLUMNS = 256


class Predictor:
    """For one set of coefficients. Other kinds of model override what differs."""

    # The memory that it holds besides what its parameters and labels take.
    held_bytes = 0

    def __init__(
        self,
        name: str,
        version: int,
        parameters: Parameters,
        keys: Mapping[int, LevelIndex] | None = None,
    ) -> None:
        """`keys` hold the values that the model knows in its key columns, by position."""
        self.name, self.version, self.reference = name, version, f"{name}@{version}"
        self.parameters, formula = parameters, parameters.spec.formula
        self.design, self.schema = (
            Design(formula, parameters.means),
            formula.reading.for_prediction(),
        )
        self.known = {**self.design.known, **(keys or {})}
        self.labels = {position: index.labels for position, index in self.known.items()}
        # The cache's allowance for each label covers these.
        self._wholes = {position: WholeCodes(labels) for position, labels in self.labels.items()}
        # The positions of its categories and keys.
        self.coded = {*self.known, *self.schema.positions("group_by")}
        # For each derived category: its position, and the code of a value that it never had.
        self.unseen_derived = [(j, len(labels)) for j, labels in formula.derived_levels.items()]
        # With extras: where each column is in a row that has no names.
        order = self.schema.order
        self.places = list(map(order.index, self.schema.columns)) if order else None
        # The columns that `contributions` are for.
        self.explained = self.schema.features
        # From rows to fitted values, which under log_target are logarithms.
        self.fitted = self.design.times(parameters.theta)
        self.style = Style(missing=tuple(self.schema.missing_values))
        self.dates = date_readers(self.schema)
        self._readers: dict[Any, FeatureReader] = {}
        self._relations: tuple[Relations, Effect] | None = None
        if stored := parameters.relations:
            origin = parameters.means * formula.intercept
            gap = self.design.times(np.append(-origin @ stored.null, stored.null))
            self._relations = Relations(stored.null, origin, stored.slack), gap

    def prepare(self) -> None:
        """Build the look-up tables that a small request would otherwise build on the event loop."""
        for position, index in self.known.items():
            _ = index.by_value, self._wholes[position].table

    @cached_property
    def builds_terms(self) -> bool:
        """Whether predicting may build every term, where most models look their levels up."""
        return bool(self._relations or self.parameters.layers)

    @cached_property
    def line(self) -> Floats | None:
        """The intercept and slopes, if a row of numbers needs nothing else, not even a check."""
        schema = self.schema
        special = schema.kinds or schema.log_target or schema.missing_values or self._relations
        plain = type(self) is Predictor and self.design.plain and not special
        return self.parameters.theta if plain else None

    def check(self, options: PredictOptions) -> None:
        """Refuse what this kind of model cannot give."""

    def reader(self, table: Table, options: ReadOptions) -> FeatureReader:
        """Matching names costs more than predicting a row, so recent matches are kept."""
        names = table.width if table.names is None else tuple(table.names)
        key = (
            names,
            table.decimal,
            table.usual_decimal,
            table.parsed_decimal,
            type(table),
            table.numeric,
        )
        plain = options.model_fields_set.isdisjoint(_STYLE_OPTIONS)
        reusable = plain and table.width <= _CACHED_READER_COLUMNS
        reader = self._readers.get(key) if reusable else None
        if reader is None:
            style = style_for(self.schema, options, table, training=False)
            binding = bind(self.schema, table)
            reader = FeatureReader(self.schema, table, binding, style, self.known)
            if reusable and len(str(key)) < 100 * _CACHED_READER_COLUMNS:
                recent = self._readers if len(self._readers) < _CACHED_READERS else {}
                self._readers = recent | {key: reader}
        return reader

    def codes(self, chunk: Chunk) -> Codes:
        """For a chunk without gaps in its categories."""
        return codes_among(self.known, chunk) | self.design.derived_codes(chunk.values)

    def read_clean(
        self, rows: list[Any], keys: Sequence[Any] | None
    ) -> tuple[Floats, Codes] | None:
        """The values and codes of Python rows, unless a cell needs reading. See `clean_values`."""
        if (values := clean_values(rows, keys, self.known, self.style, self.dates)) is None:
            return None
        return values, self._read_codes(values)

    def _read_codes(self, values: Floats) -> Codes:
        """For values in which `clean_values` has put the codes of known levels."""
        codes = self.design.derived_codes(values)
        for position in self.known:
            codes[position] = values[:, position].astype(np.intp)
        return codes

    def clean_codes(self, values: Floats, texts: Texts) -> Codes | None:
        """None unless each level, in `texts` or else in `values`, is known as it stands."""
        codes = self.design.derived_codes(values)
        for position, index in self.known.items():
            if position in texts:
                codes[position] = codes_in(index.by_text, texts[position], -1)
                known = codes[position] >= 0
            else:
                codes[position], known = self._wholes[position].find(values[:, position])
            if np.count_nonzero(known) < len(known):
                return None
        return codes

    @property
    def baseline(self) -> float:
        """The fitted value of the average training row."""
        theta = self.parameters.theta
        return float(theta[0] + theta[1:] @ self.parameters.means)

    def contributions(self, values: Floats, codes: Codes) -> Floats:
        """How far each feature moves each fitted value from the baseline."""
        parameters = self.parameters
        return self.design.contributions(values, codes, parameters.theta, parameters.means)

    def in_target_units(self, fitted: Floats) -> Floats:
        return np.exp(fitted) if self.schema.log_target else fitted

    def in_target_shares(self, parts: Floats, fitted: Floats) -> Floats:
        """Contributions that keep their proportions, but add up in the target's own units."""
        if not self.schema.log_target:
            return parts
        gap = fitted - self.baseline
        stretch = np.divide(np.expm1(gap), gap, out=np.ones_like(gap), where=gap != 0)
        shares: Floats = parts * (np.exp(self.baseline) * stretch)[:, None]
        return shares

    def scores(self, chunk: Chunk, fitted: Floats) -> Scores:
        return Scores.of(chunk.y, self.in_target_units(fitted), chunk.weights)

    def predict(self, values: Matrix, codes: Codes) -> Floats:
        return self.in_target_units(self.fitted(values, codes))

    def inestimable(self, values: Matrix, codes: Codes) -> Mask | None:
        """The rows that break a pattern which every training row follows; None if none does."""
        if self._relations is None:
            return None
        (relations, gap), design = self._relations, self.design
        # A look-up clears most rows, with no need to build their terms.
        found = np.abs(gap(values, codes)) > relations.slack
        if not found.any():
            return None
        suspects = np.flatnonzero(found)
        for span in spans(
            len(suspects), BATCH_CELLS // (design.entries if design.sparse else design.width)
        ):
            rows = suspects[span]
            chosen = values[rows] if design.plain else densify(values[rows])
            found[rows] = relations.broken(
                design.matrix(chosen, {j: codes[j][rows] for j in codes})
            )
        return found if found.any() else None

    def unseen(self, chunk: Chunk, codes: Codes) -> Iterator[tuple[int, Mask]]:
        """Each feature that has levels which training did not see, and the rows that hold them."""
        design = self.design
        doubtful = {j: known for j, known in self.labels.items() if chunk.levels[j] is not known}
        for position, labels in (doubtful | design.formula.derived_levels).items():
            rows = codes[position] == len(labels)
            if self.schema.imputes and position in design.levels.labels and rows.any():
                rows &= ~design.gaps_at(position, chunk)
            if rows.any():
                yield position, rows

    def unseen_error(self, chunk: Chunk, position: int, rows: Mask) -> RowError:
        index, known = int(rows.argmax()), (self.design.levels.labels | self.labels)[position]
        label = self.design.label_at(position, chunk, index)
        return RowError(
            "unseen_level",
            index,
            f"the model never saw the level {quote(label)}.{suggestion(label, known)} It knows "
            f"{listing(known, 10)}. Use one of those, or unseen_levels=average.",
            self.design.variables[position],
        )


def inestimable_notices(rows: int, what: str = "row") -> list[Notice]:
    message = (
        f"{counted(rows, what)} broke a pattern that all the training rows follow (see the "
        "model's warnings), so the data does not determine the prediction. Fit "
        "without the constant or collinear terms, or add rows like these."
    )
    return [notice("not_estimable", message)] if rows else []


def averaged_notices(rows: int, what: str = "row") -> list[Notice]:
    message = f"{counted(rows, what)} had a level that training did not see, and got the average."
    return [notice("unseen_levels", message)] if rows else []


def imputed_notices(rows: int, what: str = "row") -> list[Notice]:
    message = (
        f"{counted(rows, what)} had a gap in a feature that had none in training, and got the "
        "mean or the average."
    )
    return [notice("gaps_imputed", message)] if rows else []
