"""Rows that arrive as Python values, from JSON, NDJSON or a spreadsheet."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from fitline.cells import column_of
from service.runtime.errors import RowError, TooLargeError
from service.tables.table import ArrowBatch, Batch, Column, MatrixBatch

_NUMBERS = {int, float}
MAX_BATCH_CELLS = 4_000_000


class PythonBatch(Batch):
    """Lists or objects; `keys` gives each column's index or name in them."""

    cells: Sequence[Any]

    def __init__(self, cells: Sequence[Any], keys: Sequence[Any]) -> None:
        self.cells, self.keys, self.rows = cells, keys, len(cells)

    def column(self, index: int) -> Column:
        key = self.keys[index]
        if isinstance(key, str):
            return column_of(list(map(dict.get, self.cells, repeat(key))))
        return column_of(list(map(itemgetter(key), self.cells)))

    def plain_columns(self) -> Collection[int]:
        first = self.cells[0]
        cells = map(first.get, self.keys) if type(first) is dict else first
        return {index for index, cell in enumerate(cells) if type(cell) in _NUMBERS}

    def compact(self, indices: Sequence[int]) -> ArrowBatch:
        """The same columns in Arrow, which takes a fraction of the memory."""
        if self.rows * len(indices) > MAX_BATCH_CELLS:
            raise TooLargeError(
                "too_many_cells", "The records have too few keys in common. Use the same keys."
            )
        if len(indices) > 1:
            # Row by row is quicker, since each is fetched once. It needs every key in every row.
            with suppress(KeyError):
                rows = map(itemgetter(*(self.keys[index] for index in indices)), self.cells)
                columns = map(column_of, zip(*rows, strict=True))
                return ArrowBatch(dict(zip(indices, columns, strict=False)), self.rows)
        return ArrowBatch({index: self.column(index) for index in indices}, self.rows)


def batch_of_rows(rows: list[Any]) -> Batch:
    """From a non-empty list of lists, which must be equally long."""
    for index, row in enumerate(rows):
        if type(row) is not list:
            raise RowError(
                "not_rows",
                index,
                "X must be a list of rows, such as [[1, 2], [3, 4]]. "
                "For one feature write [[1], [2]]; for objects use records.",
            )
        if len(row) != len(rows[0]):
            raise ragged(index, len(row), len(rows[0]))
    if set(map(type, chain.from_iterable(rows))) <= _NUMBERS:
        return MatrixBatch(np.array(rows, np.float64))
    return PythonBatch(rows, range(len(rows[0])))


def ragged(index: int, found: int, expected: int) -> RowError:
    return RowError(
        "ragged_rows",
        index,
        f"it has {found:,} values, but the rows before it have {expected:,}. "
        "Give every row the same length, with null for a gap.",
    )


def record_keys(records: list[Any]) -> list[str]:
    """The keys of some objects, in the order they first appear."""
    if (kinds := list(map(type, records))).count(dict) < len(kinds):
        index = next(index for index, kind in enumerate(kinds) if kind is not dict)
        raise RowError("not_records", index, 'each record must be an object, like {"x": 1}.')
    # Usually the first has them all, and a set finds that out faster than a dict keeps order.
    alike = records and len(set().union(*records)) == len(records[0])
    return list(records[0] if alike else dict.fromkeys(chain.from_iterable(records)))
