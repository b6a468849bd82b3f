"""The one interface that every format presents: named or unnamed columns, in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from service.runtime.errors import RowError, UnusableError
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


class MatrixBatch(Batch):
    matrix: Matrix

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.rows = matrix, matrix.shape[0]

    def column(self, index: int) -> Column:
        import pyarrow as pa

        return pa.array(densify(self.matrix[:, [index]])[:, 0], from_pandas=True)


class ArrowBatch(Batch):
    def __init__(self, columns: dict[int, Column], rows: int, blank_rows: int = 0) -> None:
        self.columns, self.rows, self.blank_rows = columns, rows, blank_rows

    def column(self, index: int) -> Column:
        import pyarrow as pa

        return self.columns[index] if index in self.columns else pa.nulls(self.rows)


# A batch, or a function that makes one and is worth running on the lanes.
Load: TypeAlias = Batch | Callable[[], Batch]


class Table(ABC):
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
    # Whether loading a batch is work worth spreading over the lanes.
    parallel = False
    # Whether reading again is as quick as writing a copy to disk and reading that.
    cheap_to_reread = False
    # The decimal mark of numbers written as text, if the file shows it, and the one assumed if not.
    decimal: str | None = None
    usual_decimal: str | None = "."
    # The mark by which it turns text into numbers itself. With None it takes only whole ones.
    parsed_decimal: str | None = None
    # Whether it came as JSON, whose parser turns an integer of over 64 bits into a float.
    rounds_long_integers = False
    # The columns that hold a pandas index.
    index_columns: Collection[str] = ()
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

    def is_dictionary(self, index: int) -> bool:
        """Whether the writer marked the column as categories."""
        return False

    def plain_columns(self) -> set[int]:
        """Columns whose first rows are known to be numbers that raise no question."""
        return set()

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
            batch = load() if callable(load) else load
            return batch.rows, task(batch) if batch.rows else None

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


class MemoryTable(Table):
    rounds_long_integers = True

    def __init__(self, batches: list[Batch], names: Sequence[str] | None, width: int) -> None:
        self._batches, self.names, self.width = batches, names, width
        self.numeric = all(batch.matrix is not None for batch in batches)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        return iter(self._batches)


class WeightsLast(Table):
    """A table with its last column set aside as the weights."""

    def __init__(self, table: Table) -> None:
        if table.width < 2:
            raise UnusableError("wrong_width", "With weights_last, rows need at least two values.")
        self._table, self.names = table, table.names and table.names[:-1]
        self.width = self.trailing_weights = table.width - 1
        for trait in (
            "numeric",
            "entries_per_row",
            "target_is_last",
            "spreadsheet",
            "parallel",
            "cheap_to_reread",
            "decimal",
            "usual_decimal",
            "parsed_decimal",
            "index_columns",
            "is_dictionary",
            "check_totals",
        ):
            setattr(self, trait, getattr(table, trait))

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        return self._table.loads(numbers, others)


def as_floats(matrix: Matrix) -> Matrix:
    return matrix if matrix.dtype == np.float64 else matrix.astype(np.float64)
