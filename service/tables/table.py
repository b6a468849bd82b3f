"""The one interface that every format presents: named or unnamed columns, in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from service.runtime.errors import RowError, UnusableError
from service.tables.names import folded
from solvers.linalg.arrays import Matrix, densify
from solvers.linalg.threads import checkpoint, ordered_map

# A pyarrow array. pyarrow loads only when a request needs it, which plain numbers never do.
Column: TypeAlias = Any
Result = TypeVar("Result")

BATCH_CELLS = 1 << 20


class Source(Protocol):
    """Bytes that can be read again: a spooled body or a file."""

    size: int

    def read(self, offset: int, length: int) -> bytes: ...
    def arrow_file(self) -> Any: ...
    def drop_pages(self) -> None: ...


class Batch(ABC):
    rows: int
    # Set when the rows came as one array of numbers.
    matrix: Matrix | None = None
    # Set when they came as a few lists or objects of Python values, with each column's key.
    cells: Sequence[Any] | None = None
    keys: Sequence[Any] = ()
    # Rows of separators only, which were skipped.
    blank_rows = 0

    @abstractmethod
    def column(self, index: int) -> Column: ...

    def plain_columns(self) -> Collection[int]:
        """The columns that hold numbers, and not only gaps."""
        return ()


class MatrixBatch(Batch):
    matrix: Matrix

    def __init__(self, matrix: Matrix, integers: Collection[int] = ()) -> None:
        """The columns `integers` are given as such, if they hold numbers, and all are whole."""
        self.matrix, self.rows, self._integers = matrix, matrix.shape[0], integers

    def column(self, index: int) -> Column:
        import pyarrow as pa

        values = densify(self.matrix[:, [index]])[:, 0]
        column = pa.array(values, from_pandas=True)
        if index not in self._integers or (np.abs(values - np.rint(values)) > 0).any():
            return column
        return column.cast(pa.int64()) if column.null_count < self.rows else pa.nulls(self.rows)

    def plain_columns(self) -> Collection[int]:
        return {index for index, cell in enumerate(self.matrix[0].tolist()) if cell == cell}


class ArrowBatch(Batch):
    def __init__(self, columns: dict[int, Column], rows: int, blank_rows: int = 0) -> None:
        self.columns, self.rows, self.blank_rows = columns, rows, blank_rows

    def column(self, index: int) -> Column:
        import pyarrow as pa

        return self.columns[index] if index in self.columns else pa.nulls(self.rows)

    def plain_columns(self) -> Collection[int]:
        from service.tables.cells.columns import is_number

        return {index for index, column in self.columns.items() if is_number(column)}


# A batch, or a function that makes one and is worth running on the threads.
Load: TypeAlias = Batch | Callable[[], Batch]


class Table(ABC):
    """A format sets the traits that apply to it, and gives `loads`."""

    names: Sequence[str] | None
    width: int
    # Whether every cell is known to be a number.
    numeric = False
    # The mean count of entries in a row, if the rows are sparse.
    entries_per_row: float | None = None
    # Whether the target, unless it is named, is the last column.
    target_is_last = False
    # The index of a column of weights that follows the `width` others.
    trailing_weights: int | None = None
    # Whether people edit the format, so that it may end in a row of totals.
    spreadsheet = False
    # Whether rows of separators count as rows of gaps. Otherwise they are skipped.
    keeps_blank_rows = False
    # Whether loading a batch is work worth spreading over the threads.
    parallel = False
    # For up to so many passes, reading it each time is quicker than keeping a copy on disk.
    passes_unkept: float = 0
    # The decimal mark of numbers written as text, if the file shows it, and the one assumed if not.
    decimal: str | None = None
    usual_decimal: str | None = "."
    # Whether semicolons part its fields, as in locales with decimal commas.
    semicolons = False
    # The mark by which it turns text into numbers itself. With None it takes only whole ones.
    parsed_decimal: str | None = None
    # Whether it came as JSON, whose parser turns an integer of over 64 bits into a float.
    rounds_long_integers = False
    # The columns that the writer marked as categories, and those that hold a pandas index.
    category_columns: Collection[int] = ()
    index_columns: Collection[str] = ()
    # Those that hold pandas' periods, as counts from 1970.
    period_columns: Collection[int] = ()
    # Columns after the file's own, each with one value: the keys of its partition.
    constants: Mapping[int, str | None] = {}
    # The name of its file, for a table among several.
    origin = ""
    # How much the latest pass has read, from 0 to 1.
    progress = 0.0

    @property
    def sparse(self) -> bool:
        return self.entries_per_row is not None

    @abstractmethod
    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        """The rows, in order. Wanted are the columns `numbers`, and `others` left unparsed."""

    def plain_columns(self) -> Collection[int]:
        """Columns that start with numbers which raise no question, so a new fit need not count."""
        first = next(self.loads((), ()), None)
        return () if first is None else _loaded(first).plain_columns()

    def check_totals(self) -> None:  # noqa: B027
        """Refuse a row that is labelled as a total."""

    def scan(
        self,
        task: Callable[[Batch], Result],
        numbers: Collection[int],
        others: Collection[int],
        *,
        lookahead: bool = True,
    ) -> Iterator[tuple[int, Result]]:
        """Yield (rows before, task(batch)) for every batch that has rows, in order."""

        def run(load: Load) -> tuple[int, Result | None]:
            batch = _loaded(load)
            if self.constants:
                batch = self._with_constants(batch, {*numbers, *others})
            return batch.rows, task(batch) if batch.rows else None

        if self.constants:
            numbers, others = ({*each} - self.constants.keys() for each in (numbers, others))
        loads, before, check = self.loads(numbers, others), 0, checkpoint.get()
        results = ordered_map(run, loads) if self.parallel and lookahead else map(run, loads)
        try:
            for rows, result in results:
                check()
                if result is not None:
                    yield before, result
                before += rows
        except RowError as error:
            raise error.at(before) from None

    def _with_constants(self, batch: Batch, wanted: Collection[int]) -> Batch:
        import pyarrow as pa

        columns = {index: batch.column(index) for index in wanted}
        for index, value in self.constants.items():
            columns[index] = pa.repeat(pa.scalar(value, pa.string()), batch.rows)
        return ArrowBatch(columns, batch.rows, batch.blank_rows)

    def with_weights_last(self) -> Self:
        """The same table, with its last column set aside as the weights."""
        if self.width < 2:
            raise UnusableError("wrong_width", "With weights_last, rows need at least two values.")
        table = copy(self)
        table.names = self.names and self.names[:-1]
        table.width = table.trailing_weights = self.width - 1
        return table

    def add_partition_keys(self, keys: Mapping[str, str | None]) -> Self:
        """A column in the file wins over a key of the same name, which has lost its type."""
        if not keys:
            return self
        if self.names is None:
            raise UnusableError(
                "no_header", "The file has no header. Add one, or give the columns option."
            )
        held = set(map(folded, self.names))
        keys = {key: value for key, value in keys.items() if folded(key) not in held}
        self.constants = dict(enumerate(keys.values(), self.width))
        self.names, self.width = [*self.names, *keys], self.width + len(keys)
        return self


def _loaded(load: Load) -> Batch:
    return load() if callable(load) else load


class MemoryTable(Table):
    rounds_long_integers = True

    def __init__(self, batches: list[Batch], names: Sequence[str] | None, width: int) -> None:
        self._batches, self.names, self.width = batches, names, width
        self.numeric = all(batch.matrix is not None for batch in batches)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        return iter(self._batches)


def as_floats(matrix: Matrix) -> Matrix:
    return matrix if matrix.dtype == np.float64 else matrix.astype(np.float64)
