"""`X_sparse`: rows in compressed sparse row form."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.formats.json_scan import Pieces
from service.tables.limits import check_size
from service.tables.names import given_names
from service.tables.table import BATCH_CELLS, Load, MatrixBatch, Table
from solvers.linalg.arrays import Floats, Matrix

_CSR_KEYS = {"shape", "indptr", "indices", "data"}


class SparseTable(Table):
    numeric = True

    def __init__(self, matrix: Matrix, columns: list[str] | None) -> None:
        self._matrix, self.width = matrix, matrix.shape[1]
        self.names = given_names(columns, self.width)
        self.entries_per_row = max(1.0, matrix.nnz / matrix.shape[0])

    def plain_columns(self) -> Collection[int]:
        return range(self.width)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        rows = self._matrix.shape[0]
        step = max(1, BATCH_CELLS * rows // (self._matrix.nnz + rows))
        for first in range(0, rows, step):
            yield MatrixBatch(self._matrix[first : first + step])


def checked_csr(parts: Any, workspace: Workspace) -> Matrix:
    from scipy import sparse

    def refuse(reason: str) -> UnusableError:
        return UnusableError("malformed_sparse", f"X_sparse is not a CSR matrix: {reason}.")

    if not isinstance(parts, dict) or parts.keys() != _CSR_KEYS:
        raise refuse("it must be an object of shape, indptr, indices and data")
    shape = parts["shape"]
    if not (type(shape) is list and [type(size) for size in shape] == [int, int]) or min(shape) < 1:
        raise refuse("shape must be [rows, columns], each 1 or more")
    check_size(0, shape[1], workspace.settings)
    indptr, indices, data = (_joined(parts.pop(k)) for k in ("indptr", "indices", "data"))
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


def _joined(pieces: object) -> Floats | None:
    if isinstance(pieces, Pieces) and all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate([np.empty(0), *pieces])
    return None
