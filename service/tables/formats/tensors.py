"""The inputs of an Open Inference Protocol request, as a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitline.cells import column_of
from service.runtime.errors import MalformedError, UnusableError, quote
from service.runtime.workspace import Workspace
from service.tables.formats import json_scan
from service.tables.formats.json_scan import Layout, Piece, Pieces
from service.tables.formats.npy import RawTable
from service.tables.limits import check_size
from service.tables.names import folded
from service.tables.table import ArrowBatch, Column, MatrixBatch, MemoryTable, Source, Table

_DTYPES = {
    name: np.dtype(code)
    for name, code in {
        "BOOL": "u1",
        **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
        **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
        **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    }.items()
}
_FLOATS = ("FP32", "FP64")
_JSON_INFLATION, _TEXT_INFLATION = 10, 20


def _flatten(piece: Piece) -> Any:
    """Row-major values: floats, or a list if they are not all numbers."""
    if not isinstance(piece, list):
        return piece.ravel()
    if type(piece[0]) is list:
        if any(type(row) is not list or len(row) != len(piece[0]) for row in piece):
            raise _bad_tensor("", "its rows differ in length")
        piece = [value for row in piece for value in row]
    if set(map(type, piece)) <= {int, float, type(None)}:
        return np.array(piece, np.float64)
    return piece


_LAYOUT: Layout = {"inputs": [{"data": _flatten}]}


def _bad_tensor(name: str, reason: str) -> MalformedError:
    return MalformedError("malformed_tensor", f"Input {quote(name) if name else 'data'}: {reason}.")


@dataclass(frozen=True)
class _Head:
    """The JSON at the start of a body."""

    body: Source
    size: int

    def read(self, offset: int, length: int) -> bytes:
        return self.body.read(offset, max(0, min(length, self.size - offset)))


@dataclass(slots=True)
class Tensor:
    name: str
    shape: list[int]
    datatype: str
    data: Pieces | None
    # Where its bytes are in the body, if it is binary.
    start: int
    size: int

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None unless it holds numbers."""
        return None if self.datatype == "BOOL" else _DTYPES.get(self.datatype)

    def matrix_shape(self, features: Sequence[str]) -> tuple[int, int] | None:
        """For a request's only input. None if it is one feature's column."""
        if self.name != "X" and folded(self.name) in map(folded, features):
            return None
        if len(self.shape) == 2:
            return self.shape[0], self.shape[1]
        return (1, self.shape[0]) if len(features) > 1 else (self.shape[0], 1)

    def is_column(self, rows: int) -> bool:
        return self.shape in ([rows], [rows, 1])


class InferRequest:
    def __init__(self, body: Source, json_bytes: int, workspace: Workspace) -> None:
        workspace.reserve(_JSON_INFLATION * json_bytes, "Parsing this JSON")
        self._body, self._workspace = body, workspace
        head: Any = body if json_bytes == body.size else _Head(body, json_bytes)
        self.document = json_scan.parse(head, _LAYOUT)
        inputs = self.document.get("inputs")
        if type(inputs) is not list or not inputs:
            raise MalformedError("malformed_tensor", "inputs must list at least one tensor.")
        self._tensors = []
        for entry in inputs:
            self._tensors.append(tensor := _with_data(declared_tensor(entry, json_bytes), entry))
            json_bytes += tensor.size
        if json_bytes != body.size:
            raise MalformedError(
                "malformed_tensor",
                f"The JSON and the binary_data_size values add up to {json_bytes:,} bytes, but "
                f"the body has {body.size:,}.",
            )

    def table(self, features: Sequence[str]) -> Table:
        first, settings = self._tensors[0], self._workspace.settings
        if len(self._tensors) == 1 and (shape := first.matrix_shape(features)):
            rows, width = shape
            check_size(rows, width, settings)
            if first.data is None and first.datatype != "BYTES":
                return RawTable(
                    self._body, first.start, (rows, width), _DTYPES[first.datatype], False
                )
            values = self._values(first)
            if isinstance(values, np.ndarray):
                return MemoryTable([MatrixBatch(values.reshape(rows, width))], None, width)
            columns = {j: column_of(values[j::width]) for j in range(width)}
            return MemoryTable([ArrowBatch(columns, rows)], None, width)
        rows = first.shape[0]
        check_size(rows, len(self._tensors), settings)
        for tensor in self._tensors:
            if not tensor.is_column(rows):
                raise UnusableError(
                    "length_mismatch",
                    f"Input {quote(tensor.name)} has shape {tensor.shape}. With one input for each "
                    f"feature, all must be [{rows}] or [{rows}, 1].",
                )
        return self._columns(rows)

    def _columns(self, rows: int) -> Table:
        tensors = self._tensors
        first, names, width = tensors[0], [tensor.name for tensor in tensors], len(tensors)
        if first.datatype in _FLOATS and all(
            t.size and t.datatype == first.datatype for t in tensors
        ):
            # End to end, they are a matrix in Fortran order.
            table = RawTable(self._body, first.start, (rows, width), _DTYPES[first.datatype], True)
            table.names, table.numeric = names, False
            return table
        columns = {j: self._column(tensor) for j, tensor in enumerate(tensors)}
        return MemoryTable([ArrowBatch(columns, rows)], names, width)

    def _column(self, tensor: Tensor) -> Column:
        import pyarrow as pa

        if isinstance(values := self._values(tensor), list):
            return column_of(values)
        return pa.array(values != 0 if tensor.datatype == "BOOL" and tensor.size else values)

    def _values(self, tensor: Tensor) -> Any:
        """An array of numbers, or a list."""
        if tensor.data is None:
            text = tensor.datatype == "BYTES"
            self._workspace.reserve((_TEXT_INFLATION if text else 9) * tensor.size, "These inputs")
            data = self._body.read(tensor.start, tensor.size)
            return unpacked(tensor, data) if text else np.frombuffer(data, _DTYPES[tensor.datatype])
        if all(isinstance(piece, np.ndarray) for piece in tensor.data):
            return tensor.data[0] if len(tensor.data) == 1 else np.concatenate(tensor.data)
        return [v for p in tensor.data for v in (p if isinstance(p, list) else p.tolist())]


def declared_tensor(entry: Any, start: int) -> Tensor:
    """An input, without its JSON data."""
    if type(entry) is not dict or type(name := entry.get("name")) is not str:
        raise MalformedError("malformed_tensor", "Each input must be an object with a name.")
    shape, datatype = entry.get("shape"), entry.get("datatype")
    if type(shape) is not list or len(shape) not in (1, 2) or set(map(type, shape)) != {int}:
        raise _bad_tensor(name, "shape must be [rows] or [rows, columns]")
    if min(shape) < 1:
        raise _bad_tensor(name, "it is empty; send at least one row")
    if type(datatype) is not str or not (datatype in _DTYPES or datatype == "BYTES"):
        raise _bad_tensor(name, f"datatype must be BYTES or one of {', '.join(_DTYPES)}")
    parameters, count = entry.get("parameters"), math.prod(shape)
    size = parameters.get("binary_data_size") if type(parameters) is dict else None
    if size is None:
        return Tensor(name, shape, datatype, None, start, 0)
    least = 4 * count if datatype == "BYTES" else count * _DTYPES[datatype].itemsize
    if type(size) is not int or size < least or (datatype != "BYTES" and size != least):
        raise _bad_tensor(name, f"binary_data_size does not match its shape, which needs {least:,}")
    return Tensor(name, shape, datatype, None, start, size)


def _with_data(tensor: Tensor, entry: dict[str, Any]) -> Tensor:
    if not tensor.size:
        data, count = entry.get("data"), math.prod(tensor.shape)
        if not isinstance(data, Pieces) or sum(map(len, data)) != count:
            reason = f"shape {tensor.shape} needs a data list of {count:,} values"
            raise _bad_tensor(tensor.name, reason)
        tensor.data = data
    return tensor


def unpacked(tensor: Tensor, data: bytes) -> list[str]:
    """A binary BYTES tensor's strings."""
    texts, at = [], 0
    try:
        for _ in range(math.prod(tensor.shape)):
            end = at + 4 + int.from_bytes(data[at : at + 4], "little")
            texts.append(data[at + 4 : end].decode())
            at = end
    except UnicodeDecodeError:
        raise _bad_tensor(tensor.name, "its strings must be UTF-8") from None
    if at != len(data):
        raise _bad_tensor(tensor.name, "its strings' lengths do not add up to binary_data_size")
    return texts
