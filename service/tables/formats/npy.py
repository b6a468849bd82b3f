"""NumPy's .npy format, read a batch at a time. Nothing is ever unpickled."""

import io
import math
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fitline.options import ReadOptions
from service.runtime.errors import MalformedError, UnusableError
from service.runtime.workspace import Workspace
from service.tables.limits import check_size, claim_reading
from service.tables.table import Load, MatrixBatch, Source, Table
from solvers.linalg.arrays import Floats

_MAX_HEADER_BYTES = 10_000
# Smaller batches cost more in Python than they save by staying in the cache.
_BATCH_CELLS = 1 << 19
_PARALLEL_CELLS = 1 << 22
_FORTRAN_ROWS = 4096


@lru_cache(maxsize=256)  # Parsing a header costs more than predicting a row.
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            return np.lib.format.read_array_header_1_0(stream)
        return np.lib.format.read_array_header_2_0(stream)
    except Exception:  # The header is a Python literal, and bad ones fail in many ways.
        raise MalformedError(
            "malformed_npy", "The body is not an npy array. Write it with numpy.save."
        ) from None


def _data_start(lead: bytes) -> int:
    end = 10 if lead[6:7] == b"\x01" else 12
    return min(end + int.from_bytes(lead[8:end], "little"), _MAX_HEADER_BYTES)


def small_matrix(data: bytes) -> Floats | None:
    """A whole array of float64 rows, uncopied. None leaves anything else to `open_npy`."""
    start = _data_start(data)
    try:
        shape, fortran, dtype = _parse_header(data[:start])
        if dtype == np.float64 and not fortran and len(shape) == 2 and min(shape) > 0:
            return np.frombuffer(data, offset=start).reshape(shape)
    except (MalformedError, TypeError, ValueError):
        pass
    return None


def open_npy(
    source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
) -> Table:
    start = _data_start(source.read(0, 12))
    shape, fortran, dtype = _parse_header(source.read(0, start))
    if dtype.kind not in "biuf":
        held = "pickled objects, which are never loaded" if dtype.hasobject else "other things"
        raise UnusableError(
            "not_numbers", f"The npy array must hold real numbers, but it holds {held}."
        )
    if len(shape) != 2 or min(shape) < 1:
        raise UnusableError(
            "not_rows",
            f"The npy array must be 2-D with at least one row and column, but its shape is "
            f"{shape}. For one feature use reshape(-1, 1).",
        )
    check_size(*shape, workspace.settings)
    size = shape[0] * shape[1] * dtype.itemsize
    if source.size - start != size:
        raise MalformedError(
            "malformed_npy",
            f"An npy array of shape {shape} takes {size:,} bytes, but "
            f"{source.size - start:,} arrived. The file is truncated or has more after it.",
        )
    claim_reading(workspace, shape[0] * shape[1] // 4, shape[1], 500)
    return RawTable(source, start, (shape[0], shape[1]), dtype, fortran)


class RawTable(Table):
    """A matrix laid out in memory order, from `start`."""

    numeric = target_is_last = True
    passes_unkept = math.inf

    def __init__(
        self,
        source: Source,
        start: int,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        fortran: bool,
    ) -> None:
        self._source, self._start, self._dtype, self._fortran = source, start, dtype, fortran
        self._rows, self._columns = shape
        self.names, self.width = None, self._columns
        self.parallel = self._rows * self._columns > _PARALLEL_CELLS

    def plain_columns(self) -> Collection[int]:
        return self._load(0, 1).plain_columns()

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        # In Fortran order a batch takes a read for each column, which should not be a short one.
        wanted = max(_BATCH_CELLS // self._columns, _FORTRAN_ROWS if self._fortran else 1)
        step = min(wanted, 4 * _BATCH_CELLS // self._columns + 1)
        for first in range(0, self._rows, step):
            self.progress = first / self._rows
            yield partial(self._load, first, min(step, self._rows - first))

    def _load(self, first: int, rows: int) -> MatrixBatch:
        read, size, width = self._source.read, self._dtype.itemsize, self._columns
        if not self._fortran:
            data = read(self._start + first * width * size, rows * width * size)
            return MatrixBatch(np.frombuffer(data, self._dtype).reshape(rows, width))
        columns = np.empty((width, rows), self._dtype)
        for j in range(width):
            data = read(self._start + (j * self._rows + first) * size, rows * size)
            columns[j] = np.frombuffer(data, self._dtype)
        return MatrixBatch(columns.T)
