"""Finding gaps and infinities in dense or sparse rows."""

from typing import Any

import numpy as np

from service.runtime.errors import RowError
from solvers.linalg.arrays import Matrix, is_sparse


def all_finite(values: Matrix) -> bool:
    """True proves it. False may also mean only that the squares overflow."""
    flat = values.data if is_sparse(values) else values.ravel("K")
    return bool(np.vdot(flat, flat) < np.inf)


def cells_where(test: Any, values: Matrix) -> tuple[Any, Any]:
    """The rows and columns, in row order, of the cells that pass `test`."""
    if not is_sparse(values):
        rows, columns = np.nonzero(test(values))
        return rows, columns
    found = np.flatnonzero(test(values.data))
    return np.searchsorted(values.indptr, found, side="right") - 1, values.indices[found]


def infinite(index: int, column: str) -> RowError:
    return RowError(
        "not_finite", index, "the value is infinite. Correct it or leave it empty.", column
    )
