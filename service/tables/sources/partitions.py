"""Columns that a partitioned data set keeps in its folders' names, as in store=a/p.parquet."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath
from typing import Any, cast
from urllib.parse import unquote

from service.runtime.errors import UnusableError
from service.tables.names import folded
from service.tables.table import Batch, Column, Load, Table

PARTITION = "?*=*"
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_keys(folder: PurePosixPath) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.parts if fnmatchcase(part, PARTITION))
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def with_keys(table: Table, keys: dict[str, str | None]) -> Table:
    """A column in the file wins over a key of the same name, which has lost its type."""
    if not keys:
        return table
    if table.names is None:
        raise UnusableError(
            "no_header", "The file has no header. Add one, or give the columns option."
        )
    held = set(map(folded, table.names))
    keys = {key: value for key, value in keys.items() if folded(key) not in held}
    return cast(Table, _KeyedTable(table, keys)) if keys else table


class _KeyedTable:
    """A table with its keys as further columns of text. In all else it is that table."""

    numeric = False
    scan = Table.scan

    def __init__(self, table: Table, keys: dict[str, str | None]) -> None:
        self._table, self._values = table, dict(enumerate(keys.values(), table.width))
        self.names, self.width = [*(table.names or ()), *keys], table.width + len(keys)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def is_dictionary(self, index: int) -> bool:
        return index not in self._values and self._table.is_dictionary(index)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        keys = self._values.keys()
        for load in self._table.loads({*numbers} - keys, {*others} - keys):
            yield partial(self._load, load)

    def _load(self, load: Load) -> Batch:
        return cast(Batch, _KeyedBatch(load() if callable(load) else load, self._values))


class _KeyedBatch:
    # These would hold only the file's own columns.
    matrix = cells = None

    def __init__(self, batch: Batch, values: dict[int, str | None]) -> None:
        self._batch, self._values = batch, values

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def column(self, index: int) -> Column:
        if index not in self._values:
            return self._batch.column(index)
        import pyarrow as pa

        return pa.repeat(pa.scalar(self._values[index], pa.string()), self._batch.rows)
