"""Rows of text that were split in Python, held in one array so that width costs nothing."""

from collections.abc import Collection
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.tables.cells.columns import floats_of
from service.tables.cells.numbers import without_gaps
from service.tables.cells.style import Style
from service.tables.table import Batch, Column

_WAITING_CELLS = 50_000


class TextRows:
    """Gathers rows, and moves them to Arrow before Python's strings pile up."""

    def __init__(self, width: int) -> None:
        self.width, self.count, self.blank = width, 0, 0
        self._waiting: list[str] = []
        self._arrays: list[Column] = []

    def append(self, row: list[str]) -> None:
        self._waiting += row
        self.count += 1
        if len(self._waiting) > _WAITING_CELLS:
            self._arrays.append(pa.array(self._waiting, pa.string()))
            self._waiting = []

    def cells(self) -> Column:
        return pa.concat_arrays([*self._arrays, pa.array(self._waiting, pa.string())])


class TextBatch(Batch):
    def __init__(self, rows: TextRows) -> None:
        self._cells, self.rows, self.blank_rows = rows.cells(), rows.count, rows.blank
        self._positions = np.arange(len(self._cells), dtype=np.int32).reshape(-1, rows.width)

    def column(self, index: int) -> Column:
        return self._cells.take(self._positions[:, index].copy())

    def with_numbers(self, wanted: Collection[int], decimal: str | None) -> Self:
        """With a matrix of the wanted columns, if all their cells are plain numbers or gaps."""
        indices = sorted(wanted)
        text = without_gaps(self._cells.take(self._positions[:, indices].ravel()), Style())
        if decimal != "." and pc.match_substring(text, ".").true_count:
            return self
        with suppress(pa.ArrowInvalid):
            numbers = floats_of(text.cast(pa.float64())).reshape(self.rows, len(indices))
            self.matrix = np.zeros(self._positions.shape)
            self.matrix[:, indices] = numbers
        return self
