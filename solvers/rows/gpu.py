"""Running a source's products on a GPU, through CuPy.

The tasks are the CPU's own: NumPy hands a function to CuPy when it is given CuPy arrays.
Blocks are copied over one at a time, so the data may be larger than the device's memory.
"""

import importlib
import threading
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np

from solvers.errors import InvalidOptionError
from solvers.linalg.arrays import Floats
from solvers.rows.source import Block, MappedRows, Merge, Result, Rows, Shape, Task

_STAGE_CELLS = 1 << 20
# Each block costs some thirty kernel launches under the GIL, so there should be few.
BLOCK_CELLS = 1 << 24

_thread = threading.local()


@cache
def find_cupy() -> Any:
    """CuPy, if it is installed and has a device; otherwise None."""
    try:
        cupy = importlib.import_module("cupy")
        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


def place(rows: Rows, device: str) -> Rows:
    """Return the rows as the chosen device should read them."""
    return GpuRows(rows, find_cupy()) if takes_gpu(rows, device) else rows


def takes_gpu(rows: Shape, device: str) -> bool:
    """`auto` does not, since this code has yet to be checked on a real device."""
    if device != "gpu":
        return False
    if rows.sparse or rows.device != "cpu":
        raise InvalidOptionError("device=gpu takes dense rows on one machine. Use device=auto.")
    if find_cupy() is None:
        raise InvalidOptionError(
            "device=gpu needs a CUDA device and Fitline's gpu extra, and one of them is missing. "
            "Use device=auto, or install the extra."
        )
    return True


class GpuRows(MappedRows):
    def __init__(self, rows: Rows, cupy: Any) -> None:
        super().__init__(rows)
        # Every pass copies the rows over again.
        self._cupy, self.device, self.costly_to_read = cupy, "gpu", True

    def reduce_products(self, task: Task[Result], merge: Merge[Result]) -> Result:
        def run(block: Block) -> Result:
            if getattr(_thread, "cupy", None) is not self._cupy:
                _thread.cupy, _thread.stage = self._cupy, _Stage(self._cupy)
            stage = _thread.stage
            with stage.stream:
                weights = None if block.weights is None else stage.upload(block.weights)
                result = task(Block(stage.upload(block.X), stage.upload(block.y), weights))
                stage.stream.synchronize()
            return result

        def merge_and_wait(left: Result, right: Result) -> Result:
            merged = merge(left, right)
            # `right` is freed on return, and its thread's stream would reuse the memory.
            self._cupy.cuda.get_current_stream().synchronize()
            return merged

        return cast(Result, self._download(self.reduce(run, merge_and_wait)))

    def _download(self, value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            parts = {part.name: self._download(getattr(value, part.name)) for part in fields(value)}
            return replace(value, **parts)
        return value.get() if isinstance(value, self._cupy.ndarray) else value


class _Stage:
    """A thread's stream and pinned buffer. Pinned memory copies about three times as fast."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self.stream = cupy.cuda.Stream(non_blocking=True)
        memory = cupy.cuda.alloc_pinned_memory(8 * _STAGE_CELLS)
        self._pinned = np.frombuffer(memory, np.float64, _STAGE_CELLS)

    def upload(self, array: Floats) -> Any:
        if array.ndim == 2 and array.strides[0] < array.strides[1]:
            return self.upload(array.T).T
        source = np.ascontiguousarray(array).ravel()
        target = self._cupy.empty(source.size, np.float64)
        for first in range(0, source.size, _STAGE_CELLS):
            piece = source[first : first + _STAGE_CELLS]
            self._pinned[: len(piece)] = piece
            target[first : first + len(piece)].set(self._pinned[: len(piece)], self.stream)
            self.stream.synchronize()
        return target.reshape(array.shape)
