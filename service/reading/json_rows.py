"""The rows of a JSON body: `X`, `records` or `X_sparse`, with the lists `y` and `weights`."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from service.reading.json_scan import Layout, Piece, Pieces
from service.reading.names import check_named_once, given_names
from service.reading.python_rows import PythonBatch, batch_of_rows, column_of, ragged, record_keys
from service.reading.table import (
    BATCH_CELLS,
    Batch,
    Load,
    MatrixBatch,
    MemoryTable,
    Table,
    check_size,
)
from service.runtime.errors import RowError, UnusableError
from service.runtime.scratch import Scratch
from solvers.arrays import Floats, Matrix

ROW_KEYS = ("X", "records", "X_sparse")
_CSR_KEYS = {"shape", "indptr", "indices", "data"}
# More rows than this are converted to Arrow at once, so that Python objects never pile up.
FEW_ROWS = 64


class JsonRows:
    """Receives the pieces of one body's arrays as they are parsed, then makes their table."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._width: int | None = None
        self._names: dict[str, int] = {}

    @property
    def layout(self) -> Layout:
        return {
            "X": self._rows,
            "records": self._records,
            "y": list_piece,
            "weights": list_piece,
            "X_sparse": {"indptr": list_piece, "indices": list_piece, "data": list_piece},
        }

    def _rows(self, piece: Piece) -> Batch:
        if isinstance(piece, list) or piece.ndim != 2:
            batch = batch_of_rows(piece if isinstance(piece, list) else [0])
        else:
            batch = MatrixBatch(piece)
        width = len(piece[0])
        if self._width not in (None, width):
            raise ragged(0, width, self._width or 0)
        self._width = width
        check_size(0, width, self._scratch.settings)
        return self._compacted(batch, range(width)) if isinstance(batch, PythonBatch) else batch

    def _records(self, piece: Piece) -> Batch:
        records, names = list(piece), self._names
        indices = [names.setdefault(key, len(names)) for key in record_keys(records)]
        check_size(0, len(names), self._scratch.settings)
        return self._compacted(PythonBatch(records, ()), indices)

    def _compacted(self, batch: PythonBatch, indices: Any) -> Batch:
        if batch.rows <= FEW_ROWS and self._scratch.try_hold(100 * batch.rows * len(indices)):
            return batch
        batch.keys = batch.keys or list(self._names)
        compact = batch.compact(indices)
        self._scratch.reserve(sum(c.nbytes + 500 for c in compact.columns.values()), "The JSON")
        return compact

    @staticmethod
    def queried_list(values: list[str]) -> Pieces:
        return Pieces([list_piece(values)])

    def table(self, document: dict[str, Any], columns: list[str] | None) -> Table | None:
        """The table of the rows taken out of the body, or None if it had none."""
        if not document:
            return None
        if len(document) > 1:
            raise UnusableError("conflicting_rows", f"Send only one of {' and '.join(document)}.")
        [(key, value)] = document.items()
        if key == "X_sparse":
            return SparseTable(_csr(value, self._scratch), columns)
        if not isinstance(value, Pieces):
            example = "[[1, 2], [3, 4]]" if key == "X" else '[{"x": 1}, {"x": 2}]'
            raise UnusableError("not_rows", f"{key} must be a list of rows, such as {example}.")
        if not value:
            raise UnusableError("no_rows", f"{key} is empty. Send at least one row.")
        if key == "X":
            return MemoryTable(value, given_names(columns, self._width or 0), self._width or 0)
        names = list(self._names)
        check_named_once(names, columns)
        for batch in value:
            batch.keys = names
        return MemoryTable(value, names, len(names))


def list_piece(piece: Piece) -> Any:
    """Part of a flat list: floats if it is all numbers and nulls, otherwise an Arrow column."""
    if isinstance(piece, list):
        if set(map(type, piece)) <= {int, float, type(None)}:
            return np.array(piece, np.float64)
        if not any(isinstance(value, list | dict) for value in piece):
            return column_of(piece)
    elif piece.ndim == 1:
        return piece
    raise RowError("not_flat", 0, "this list takes one number a row, such as [1, 2, 3].")


def joined_numbers(pieces: object) -> Floats | None:
    if isinstance(pieces, Pieces) and all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate([np.empty(0), *pieces])
    return None


class SparseTable(Table):
    numeric = True

    def __init__(self, matrix: Matrix, columns: list[str] | None) -> None:
        self._matrix, self.width = matrix, matrix.shape[1]
        self.names = given_names(columns, self.width)
        self.entries_per_row = max(1.0, matrix.nnz / matrix.shape[0])

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        rows = self._matrix.shape[0]
        step = max(1, BATCH_CELLS * rows // (self._matrix.nnz + rows))
        for first in range(0, rows, step):
            yield MatrixBatch(self._matrix[first : first + step])


def _csr(parts: Any, scratch: Scratch) -> Matrix:
    from scipy import sparse

    def refuse(reason: str) -> UnusableError:
        return UnusableError("malformed_sparse", f"X_sparse is not a CSR matrix: {reason}.")

    if not isinstance(parts, dict) or parts.keys() != _CSR_KEYS:
        raise refuse("it must be an object of shape, indptr, indices and data")
    shape = parts["shape"]
    if not (type(shape) is list and [type(size) for size in shape] == [int, int]) or min(shape) < 1:
        raise refuse("shape must be [rows, columns], each 1 or more")
    check_size(0, shape[1], scratch.settings)
    indptr, indices, data = (joined_numbers(parts.pop(k)) for k in ("indptr", "indices", "data"))
    if indptr is None or indices is None or data is None:
        raise refuse("indptr, indices and data must be lists of numbers")
    if len(indptr) != shape[0] + 1 or len(indices) != len(data):
        raise refuse("indptr needs rows + 1 entries, and indices as many as data")
    if not (np.array_equal(indptr, indptr.round()) and np.array_equal(indices, indices.round())):
        raise refuse("indptr and indices must be whole numbers")
    if indptr[0] != 0 or indptr[-1] != len(data) or (np.diff(indptr) < 0).any():
        raise refuse("indptr must rise from 0 to the length of data")
    if len(indices) and not 0 <= indices.min() <= indices.max() < shape[1]:
        raise refuse(f"indices must be from 0 to {shape[1] - 1}")
    matrix = sparse.csr_array(
        (data, indices.astype(np.int32), indptr.astype(np.int32)), shape=shape
    )
    matrix.sum_duplicates()
    return matrix
