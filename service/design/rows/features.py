"""From a batch of any format to a chunk, the same way for every route.

The readers in `tables/cells` decide what a cell is. The paths for arrays and for a few clean rows
only agree with them sooner, or decline.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from fitline.options import ReadOptions
from service.design.columns.matching import Binding
from service.design.columns.outcomes import OutcomeReader
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.runtime.errors import UnusableError
from service.tables.cells.level_names import LevelIndex
from service.tables.cells.spelling import PERCENT
from service.tables.cells.style import Style, code_marks_for
from service.tables.cells.zones import zone_named
from service.tables.table import Batch, Column, Table, as_floats
from solvers.linalg.arrays import Floats, Matrix, densify, is_sparse

_NUMBER_TYPES, _PLAIN_TYPES = {int, float}, {int, float, bool}
# A model's levels, by feature position.
Known: TypeAlias = Mapping[int, LevelIndex]
DateReaders: TypeAlias = Mapping[int, Callable[[str], float | None]]
# One request's readers, by position or by a label's name. They remember earlier batches.
_Readers: TypeAlias = dict[int | tuple[int, str], Any]


def style_for(schema: Schema, options: ReadOptions, table: Table, *, training: bool) -> Style:
    """The request's style, with what the model remembers."""
    style = Style.of(options, table)
    decimal, usual, thousands = style.decimal, style.usual_decimal, style.thousands
    if schema.thousands and (training or not (options.decimal or options.thousands)):
        decimal, thousands = schema.decimal or decimal, schema.thousands
    elif training:
        # Only `infer_schema` assumes a mark, and never a dot for a file that gives cause for doubt.
        decimal, usual = (
            decimal or (schema.decimal if usual or schema.decimal == "," else None),
            None,
        )
    return style._replace(
        decimal=decimal,
        usual_decimal=usual,
        thousands=thousands,
        missing=(*schema.missing_values, *style.missing),
        suffixes=(*schema.ignore_suffixes, *style.suffixes),
        training=training,
        code_marks=code_marks_for(decimal) if schema.thousands and decimal else style.code_marks,
    )


class FeatureReader:
    """`known` is given when it reads for a prediction."""

    def __init__(
        self,
        schema: Schema,
        table: Table,
        binding: Binding,
        style: Style,
        known: Known | None = None,
    ) -> None:
        self.schema, self._binding, self._style = schema, binding, style
        features = binding.features
        special = {i for i, n in zip(features, schema.features, strict=False) if n in schema.kinds}
        extras = enumerate(schema.extras, len(schema.features))
        unusual = {j: each.kind for j, each in extras if each.kind != "number"}
        special.update(features[j] for j in unusual)
        self._repeats = {j: first for j, first in schema.first_readings().items() if first < j}
        self._outcomes = None
        if schema.outcomes:
            self._outcomes = OutcomeReader(schema.target, schema.outcomes, style)
            if binding.target is not None and self._outcomes.is_text:
                special.add(binding.target)
        labels = [index for index in (binding.target, binding.weight) if index is not None]
        used = {*features, *labels}
        # A table that parses numbers itself does so by its own decimal mark.
        plain = table.parsed_decimal in (None, style.decimal or style.usual_decimal)
        self.others = special if plain else used
        self.numbers = used - self.others
        # A column of percentages must see all its cells, to refuse a mix of 5% and 5.
        percent = PERCENT in schema.signs.values()
        all_numbers = set(schema.kinds.values()) <= {"boolean"} and not unusual
        self._takes_arrays = all_numbers and (table.numeric or not percent)
        other_gaps = len(style.missing) > len(schema.missing_values)
        if known is None and all_numbers:
            known = {}
        needs_reading = percent or other_gaps or not unusual.keys() <= (known or {}).keys()
        self._known = None if needs_reading or schema.has_dates else known
        self._levels = {position: index.labels for position, index in (known or {}).items()}
        first, listed = next(iter(features), 0), list(features)
        consecutive = listed == list(range(first, first + len(listed)))
        self._columns = slice(first, first + len(listed)) if consecutive else listed

    def start(self) -> Callable[[Batch], Chunk]:
        """What reads the batches of one table."""
        return partial(self._read, {})

    def _read(self, readers: _Readers, batch: Batch) -> Chunk:
        schema, binding, chunk = self.schema, self._binding, None
        if batch.matrix is not None and self._takes_arrays:
            chunk = Chunk(self._from_matrix(batch.matrix, self._columns))
        elif batch.matrix is not None and is_sparse(batch.matrix):
            raise UnusableError(
                "not_numbers", "X_sparse cannot hold categories or dates. Send records."
            )
        elif batch.cells is not None and self._known is not None:
            keys = [batch.keys[index] for index in binding.features]
            values = clean_values(batch.cells, keys, self._known, self._style)
            chunk = None if values is None else Chunk(values, self._levels)
        if chunk is None:
            levels: dict[int, Sequence[str]] = {}
            chunk = Chunk(np.empty((batch.rows, len(binding.features)), order="F"), levels)
            for position, index in enumerate(binding.features):
                if (first := self._repeats.get(position)) is not None:
                    chunk.values[:, position] = chunk.values[:, first]
                    levels[position] = levels[first]
                    continue
                if position not in readers:
                    readers.setdefault(position, self._column_reader(position))
                found = readers[position](batch.column(index))
                if isinstance(found, tuple):
                    found, levels[position] = found
                chunk.values[:, position] = found
        if binding.target is not None and self._outcomes is not None:
            chunk.target = self._outcomes.read(batch.column(binding.target))
        elif binding.target is not None:
            chunk.target = self._labels(readers, batch, binding.target, schema.target)
        if binding.weight is not None:
            name = schema.weight_column or "weights"
            chunk.weights = self._labels(readers, batch, binding.weight, name)
        return chunk

    def _from_matrix(self, matrix: Matrix, columns: slice | list[int]) -> Matrix:
        whole = columns == slice(0, matrix.shape[1])
        values = as_floats(matrix if whole else matrix[:, columns])
        if not (whole or is_sparse(values) or values.flags.forc):
            values = values.copy()  # Once, or every later pass would.
        return self._style.without_missing(values)

    def _labels(self, readers: _Readers, batch: Batch, index: int, name: str) -> Floats:
        if batch.matrix is not None and (is_sparse(batch.matrix) or name not in self.schema.signs):
            return densify(self._from_matrix(batch.matrix, [index])).ravel()
        if batch.cells is not None and self._known is not None:
            clean = clean_values(batch.cells, [batch.keys[index]], {}, self._style)
            if clean is not None:
                return clean.ravel()
        readers.setdefault((index, name), self._number_reader(name))
        values: Floats = readers[index, name](batch.column(index))
        return values

    def read_list(self, name: str, pieces: list[Any]) -> Floats:
        """`y` or `weights`, whose pieces are arrays of floats or Arrow columns."""
        outcomes = self._outcomes if name == self.schema.target else None
        if outcomes is None and all(isinstance(piece, np.ndarray) for piece in pieces):
            values: Floats = self._style.without_missing(np.concatenate([np.empty(0), *pieces]))
            return values
        from service.tables.cells.columns import read_pieces

        return read_pieces(pieces, outcomes.read if outcomes else self._number_reader(name))

    def _number_reader(self, name: str, *, booleans: bool = True) -> Callable[[Column], Floats]:
        from service.tables.cells.numbers import NumberReader

        sign = self.schema.signs.get(name, "")
        return NumberReader(name, self._style, sign, booleans=booleans).read

    def _column_reader(self, position: int) -> Callable[[Column], Any]:
        """What gives a feature's numbers; or for a category, indices and their labels."""
        schema, style, kind = self.schema, self._style, self.schema.kind_at(position)
        extra = position - len(schema.features)
        name = schema.features[position] if extra < 0 else schema.extras[extra].name
        if kind == "date":
            from service.tables.cells.dates import to_days

            form = style.date_format or schema.date_formats.get(name)
            return partial(
                to_days, name=name, style=style, form=form, zone=zone_named(schema.timezone)
            )
        style = style._replace(code_marks=schema.code_marks.get(name, style.code_marks))
        if kind in ("category", "code") and extra >= 0:
            from service.tables.cells.keys import KeyReader

            return KeyReader(name, style, coded=kind == "code").read
        if kind in ("category", "code"):
            from service.tables.cells.levels import LevelReader

            kept = schema.not_missing.get(name, ())
            return LevelReader(name, style, kept, coded=kind == "code").read
        return self._number_reader(name, booleans=kind == "boolean" or not style.training)


def date_readers(schema: Schema) -> DateReaders:
    """For `clean_values`, by position. Each gives None, or a TypeError, for what it cannot read."""
    if not schema.has_dates:
        return {}
    from service.tables.cells.dates import parse_date

    zone, forms = zone_named(schema.timezone), schema.date_formats
    dates = ((j, name) for j, name in enumerate(schema.features) if schema.kind(name) == "date")
    return {j: partial(parse_date, form=forms.get(name), zone=zone) for j, name in dates}


def clean_values(
    cells: Sequence[Any],
    keys: Sequence[Any] | None,
    known: Known,
    style: Style,
    dates: DateReaders | None = None,
) -> Floats | None:
    """Rows of numbers and known levels need no parsing, and Arrow's overhead would dwarf one.

    `keys` pick the features from each row, if it holds more. None if any cell needs reading.
    """
    try:
        rows = cells
        if keys is not None or known or dates:
            rows = [list(row if keys is None else map(row.__getitem__, keys)) for row in cells]
        for position, index in known.items():
            codes = index.by_value
            for row in rows:
                if type(row[position]) is bool:  # As a key, True is 1.
                    return None
                row[position] = codes[row[position]]
        for position, read in dates.items() if dates else ():
            for row in rows:
                row[position] = None if style.missing else read(row[position])
    except (KeyError, TypeError):
        return None
    # A new fit takes true and false only in a column of them.
    allowed = _NUMBER_TYPES if style.training else _PLAIN_TYPES
    if not allowed.issuperset(map(type, chain.from_iterable(rows))):
        return None
    values = np.array(rows, np.float64)
    if style.missing and (
        np.isin(values, style.missing_numbers).any() or {"true", "false"} & {*style.missing}
    ):
        return None
    return values
