"""The rows of a JSON body: `X`, `records` or `X_sparse`, with the lists `y` and `weights`."""

from typing import Any

import numpy as np

from fitline.cells import column_of
from service.runtime.errors import RowError, UnusableError
from service.runtime.workspace import Workspace
from service.tables.formats.json_scan import Layout, Piece, Pieces
from service.tables.formats.python_rows import PythonBatch, batch_of_rows, ragged, record_keys
from service.tables.formats.sparse import SparseTable, checked_csr
from service.tables.limits import check_size, claim_reading
from service.tables.names import check_named_once, given_names
from service.tables.table import Batch, MatrixBatch, MemoryTable, Table

ROW_KEYS = ("X", "records", "X_sparse")
# More rows than this are converted to Arrow at once, so that Python objects never pile up.
FEW_ROWS = 64


class JsonRows:
    """Receives the pieces of one body's arrays as they are parsed, then makes their table."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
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
        check_size(0, width, self._workspace.settings)
        return self._compacted(batch, range(width)) if isinstance(batch, PythonBatch) else batch

    def _records(self, piece: Piece) -> Batch:
        records, names = list(piece), self._names
        indices = [names.setdefault(key, len(names)) for key in record_keys(records)]
        check_size(0, len(names), self._workspace.settings)
        return self._compacted(PythonBatch(records, ()), indices)

    def _compacted(self, batch: PythonBatch, indices: Any) -> Batch:
        if batch.rows <= FEW_ROWS and self._workspace.try_hold(100 * batch.rows * len(indices)):
            return batch
        batch.keys = batch.keys or list(self._names)
        compact = batch.compact(indices)
        size = sum(column.get_total_buffer_size() + 500 for column in compact.columns.values())
        self._workspace.reserve(size, "The JSON")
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
            return SparseTable(checked_csr(value, self._workspace), columns)
        if not isinstance(value, Pieces):
            example = "[[1, 2], [3, 4]]" if key == "X" else '[{"x": 1}, {"x": 2}]'
            raise UnusableError("not_rows", f"{key} must be a list of rows, such as {example}.")
        if key == "X":
            return MemoryTable(value, given_names(columns, self._width or 0), self._width or 0)
        names = list(self._names)
        check_named_once(names, columns)
        claim_reading(self._workspace, 0, len(names))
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
