"""Rows after reading: one float64 column for each feature, and for each of the schema's extras."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from service.runtime.errors import RowError
from service.tables.cells.labels import labels_at, united
from solvers.linalg.arrays import Floats, Indices, Matrix, is_sparse, take_rows

# A source's rows are numbered from this times their file's position.
FILE_ROWS = 1 << 40


@dataclass(slots=True)
class Chunk:
    """A category's column holds indices into `levels[its position]`. NaN marks a gap.

    Each chunk has its own levels, so chunks can be read in any order, on any machine.
    """

    values: Matrix
    levels: Mapping[int, Sequence[str]] = field(default_factory=dict)
    target: Floats | None = None
    weights: Floats | None = None
    # Where the caller would find each row, if the fit will name some.
    numbers: Indices | None = None

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def y(self) -> Floats:
        """The target, of rows that are known to have one."""
        assert self.target is not None
        return self.target

    @property
    def cells(self) -> int:
        return int(self.values.size) + len(self)

    def take(self, index: Any) -> "Chunk":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            index = np.flatnonzero(index)  # Once, since each use of a mask is slow.
        labels = (self.target, self.weights, self.numbers)
        taken = [None if each is None else each[index] for each in labels]
        return Chunk(take_rows(self.values, index), self.levels, *taken)

    def first_columns(self, count: int) -> "Chunk":
        if count == self.values.shape[1]:
            return self
        levels = {j: labels for j, labels in self.levels.items() if j < count}
        return Chunk(self.values[:, :count], levels, self.target, self.weights)

    def present_labels(self, position: int) -> tuple[Indices, Sequence[str]]:
        """The codes that occur, and their labels. There may be too many for a loop in Python."""
        codes = np.flatnonzero(np.bincount(self.values[:, position].astype(np.intp)))
        return codes, labels_at(self.levels[position], codes)

    def present_levels(self, position: int) -> dict[int, str]:
        codes, labels = self.present_labels(position)
        return dict(zip(codes.tolist(), labels, strict=True))


def concatenate(chunks: list[Chunk]) -> Chunk:
    """Join chunks that have no gaps."""
    if len(chunks) == 1:
        return chunks[0]
    if is_sparse(chunks[0].values):
        from scipy import sparse

        values = sparse.vstack([chunk.values for chunk in chunks], format="csr")
    else:
        values = np.concatenate([chunk.values for chunk in chunks])
    levels = {}
    for position, first in chunks[0].levels.items():
        if all(chunk.levels[position] is first for chunk in chunks):
            levels[position] = first
            continue
        present = [chunk.present_labels(position) for chunk in chunks]
        levels[position], places = united([labels for _, labels in present])
        start = 0
        for chunk, (found, _) in zip(chunks, present, strict=True):
            codes = np.zeros(len(chunk.levels[position]))
            codes[found], places = places[: len(found)], places[len(found) :]
            column = values[start : start + len(chunk), position]
            column[:] = codes[column.astype(np.intp)]
            start += len(chunk)
    target, weights = _joined([c.target for c in chunks]), _joined([c.weights for c in chunks])
    return Chunk(values, levels, target, weights, _joined([c.numbers for c in chunks]))


def _joined(parts: list[Any]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)


def regroup(chunks: Iterable[Chunk], least: int, most: int) -> Iterator[Chunk]:
    """The same rows in chunks of at least `least` rows, but for the last, and at most `most`."""
    waiting: list[Chunk] = []
    rows = 0

    def flush() -> Iterator[Chunk]:
        whole = concatenate(waiting)
        waiting.clear()
        pieces = math.ceil(rows / most)
        step = math.ceil(rows / pieces)
        for first in range(0, rows, step):
            yield whole if step == rows else whole.take(slice(first, first + step))

    for chunk in chunks:
        if len(chunk):
            waiting.append(chunk)
            rows += len(chunk)
        if rows >= least:
            yield from flush()
            rows = 0
    if rows:
        yield from flush()


def all_finite(values: Matrix) -> bool:
    """True proves it. False may also mean only that the squares overflow."""
    flat = values.data if is_sparse(values) else values.ravel("K")
    return bool(np.vdot(flat, flat) < np.inf)


def cells_where(test: Any, values: Matrix) -> tuple[Any, Any]:
    """The rows and columns, in row order, of the cells that pass `test`."""
    if not is_sparse(values):
        return np.divmod(np.flatnonzero(test(values)), values.shape[1])  # `nonzero` is slower.
    found = np.flatnonzero(test(values.data))
    return np.searchsorted(values.indptr, found, side="right") - 1, values.indices[found]


def infinite(index: int, column: str) -> RowError:
    return RowError(
        "not_finite", index, "the value is infinite. Correct it or leave it empty.", column
    )
