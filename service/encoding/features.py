"""From a batch of any format to a chunk, the same way for every route."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from service.encoding.chunks import Chunk
from service.encoding.matching import Binding
from service.encoding.schema import Schema
from service.reading.style import Style
from service.reading.table import Batch, as_floats
from service.runtime.errors import UnusableError
from solvers.arrays import Floats, Matrix, densify, is_sparse

_PLAIN_TYPES = {int, float, bool}
# By feature position: a model's levels, and their codes.
Known: TypeAlias = Mapping[int, tuple[list[str], Mapping[Any, int]]]


class FeatureReader:
    """`known` is given when it reads for a model that exists."""

    def __init__(
        self,
        schema: Schema,
        binding: Binding,
        style: Style,
        date_format: str | None = None,
        known: Known | None = None,
    ) -> None:
        self.schema, self._binding, self._style = schema, binding, style
        self._date_format, self._known = date_format, known
        self._level_readers: dict[str, Any] = {}
        features = binding.features
        special = {i for i, n in zip(features, schema.features, strict=True) if n in schema.kinds}
        labels = [index for index in (binding.target, binding.weight) if index is not None]
        self.numbers = {*features, *labels} - special
        self.others = special
        self._numbers_only = set(schema.kinds.values()) <= {"boolean"}
        self._levels = {position: levels for position, (levels, _) in (known or {}).items()}
        consecutive = list(features) == list(range(features[0], features[0] + len(features)))
        self._columns = slice(features[0], features[-1] + 1) if consecutive else list(features)

    def read(self, batch: Batch) -> Chunk:
        chunk = None
        if batch.matrix is not None and self._numbers_only:
            chunk = Chunk(self._from_matrix(batch.matrix, self._columns))
        elif batch.matrix is not None and is_sparse(batch.matrix):
            raise UnusableError(
                "not_numbers", "X_sparse cannot hold categories or dates. Send records."
            )
        elif batch.cells is not None and self._known is not None and not self.schema.has_dates:
            keys = [batch.keys[index] for index in self._binding.features]
            values = clean_values(batch.cells, keys, self._known, self._style)
            chunk = None if values is None else Chunk(values, self._levels)
        if chunk is None:
            chunk = self._from_columns(batch)
        if self._binding.target is not None:
            chunk.target = self._numbers(batch, self._binding.target, self.schema.target)
        if self._binding.weight is not None:
            chunk.weights = self._numbers(batch, self._binding.weight, "weights")
        return chunk

    def _from_matrix(self, matrix: Matrix, columns: slice | list[int]) -> Matrix:
        whole = columns == slice(0, matrix.shape[1])
        values = as_floats(matrix if whole else matrix[:, columns])
        if not (whole or is_sparse(values) or values.flags.forc):
            values = values.copy()  # Once, or every later pass would.
        return self._style.without_missing(values)

    def _numbers(self, batch: Batch, index: int, name: str) -> Floats:
        if batch.matrix is not None:
            return densify(self._from_matrix(batch.matrix, [index])).ravel()
        from service.reading.numbers import to_numbers

        return to_numbers(batch.column(index), name, self._style)

    def _from_columns(self, batch: Batch) -> Chunk:
        from service.reading.dates import to_days
        from service.reading.levels import LevelReader
        from service.reading.numbers import to_numbers

        schema, style = self.schema, self._style
        # A model keeps this object between requests, and must not keep their values with it.
        readers = self._level_readers if self._known is None else {}
        chunk = Chunk(np.empty((batch.rows, len(schema.features)), order="F"))
        for position, index in enumerate(self._binding.features):
            name, column = schema.features[position], batch.column(index)
            kind = schema.kind(name)
            if kind in ("category", "code"):
                reader = readers.setdefault(name, LevelReader(name, style, coded=kind == "code"))
                values, chunk.levels[position] = reader.read(column)
            elif kind == "date":
                form = self._date_format or schema.date_formats.get(name)
                values = to_days(column, name, style, form)
            else:
                values = to_numbers(column, name, style, booleans=kind == "boolean")
            chunk.values[:, position] = values
        return chunk


def clean_values(
    cells: Sequence[Any], keys: Sequence[Any] | None, known: Known, style: Style
) -> Floats | None:
    """Rows of numbers and known levels need no parsing, and Arrow's overhead would dwarf one.

    `keys` pick the features from each row, if it holds more. None if any cell needs reading.
    """
    try:
        rows = cells
        if keys is not None or known:
            rows = [list(row if keys is None else map(row.__getitem__, keys)) for row in cells]
        for position, (_, codes) in known.items():
            for row in rows:
                row[position] = codes[row[position]]
    except (KeyError, TypeError):
        return None
    if not _PLAIN_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        return None
    values = np.array(rows, np.float64)
    return None if style.missing and np.isin(values, style.missing_numbers).any() else values
