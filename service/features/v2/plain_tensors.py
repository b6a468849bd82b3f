"""The commonest inference request: clean rows for a cached model, with no options.

Callers repeat the same JSON around their numbers, so what it says is checked once and remembered.
Anything else, every error included, is left to the general path, which checks, reads, multiplies
and replies with the same code.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from fitline import media
from fitline.cells import column_of
from service.features.predict.answering import INLINE_BYTES
from service.features.predict.plain_predictions import predict_inputs, takes_numbers
from service.features.v2.members import LENGTH_HEADER, given_options, json_length
from service.features.v2.outputs import tensor_reply, wanted_outputs
from service.features.v2.text_tensors import iso_days, short_texts
from service.http.call import OPAQUE, Call
from service.http.reply import Reply
from service.model.predictor import Predictor, Texts
from service.runtime.errors import RowError, ServiceError
from service.runtime.timing import Stopwatch
from service.tables.cells.zones import zone_named
from service.tables.formats import json_scan
from service.tables.formats.json_rows import FEW_ROWS
from service.tables.formats.tensors import Tensor, declared_tensor, unpacked
from solvers.linalg.arrays import Floats

# With its numbers taken out. It is enough for a hundred inputs.
_ENVELOPE_BYTES = 12 * 1024
_DATA_START = re.compile(rb'"data": ?\[')
_DATA = re.compile(_DATA_START.pattern + rb"([^\]]*)\]")
_EMPTY_DATA = b'"data":[]'
_MOST_INPUTS = 256
# Up to so many, a loop in Python is quicker than calling NumPy and Arrow.
_FEW_TEXTS = 16

# A column for each of a model's inputs, and the categories and keys that came as text.
_Rows: TypeAlias = tuple[Floats, Texts]


@dataclass(frozen=True, slots=True)
class _Envelope:
    """What a request says, besides its numbers."""

    # Only its id, since that is all that the reply repeats.
    request: dict[str, Any]
    # Their places are from the start of the binary data.
    tensors: list[Tensor]
    names: list[str]
    # It is 0 if the numbers are in the JSON.
    binary_bytes: int
    # None unless all the inputs are numbers of one type.
    dtype: np.dtype[Any] | None
    # The least of the whole numbers that some input's type may have rounded, if a key can be one.
    rounded_from: int | None
    binary_reply: bool


def infer_plainly(call: Call, data: bytes, reference: str) -> Reply | None:
    """None leaves the request, and any error in it, to the general path."""
    header = call.headers.get(LENGTH_HEADER)
    if not 0 < len(data) <= INLINE_BYTES[media.JSON if header is None else OPAQUE]:
        return None
    if (predictor := call.services.cache.fresh(reference)) is None:
        return None
    watch = Stopwatch()
    try:
        length = json_length(header, len(data))
        text, lists = (data[:length], []) if length < len(data) else _take_out_numbers(data)
        envelope = _envelope(text, len(lists)) if len(text) <= _ENVELOPE_BYTES else None
        if envelope is None or envelope.binary_bytes != len(data) - length:
            return None
        read = _read_mixed if envelope.dtype is None else _read_numbers
        # The slice is a copy, since NumPy is slow on numbers that are not aligned.
        rows = read(envelope, data[length:], lists, predictor)
    except (ServiceError, RowError):
        return None
    if rows is None or _may_be_rounded(envelope, rows[0], predictor):
        return None
    if (found := predict_inputs(predictor, *rows, call.services.settings, watch)) is None:
        return None
    outputs = [("predictions", found[0], envelope.binary_reply)]
    return tensor_reply(envelope.request, predictor, outputs, found[1], watch)


def _read_numbers(
    envelope: _Envelope, binary: bytes, lists: list[bytes], predictor: Predictor
) -> _Rows | None:
    """Inputs of one type, which are parsed together."""
    if not takes_numbers(predictor):
        return None
    first, names, inputs = envelope.tensors[0], envelope.names, predictor.schema.inputs
    shape = first.matrix_shape(inputs) if len(names) == 1 else None
    rows, width = shape or (first.shape[0], len(names))
    numbers: Floats | None
    if not lists:
        numbers = np.frombuffer(binary, envelope.dtype).astype(np.float64, copy=False)
    elif shape or rows == 1:  # An empty list cannot parse, so each of one row's lists has a number.
        numbers = json_scan.json_grid(b"[%b]" % b",".join(lists))
    else:
        numbers = json_scan.json_grid(b"[[%b]]" % b"],[".join(lists))
    if numbers is None or numbers.size != rows * width:
        return None
    if shape:
        return numbers.reshape(shape), {}
    if not first.is_column(rows) or (order := _order(envelope, predictor)) is None:
        return None
    columns = numbers.reshape(width, rows)
    return (columns if names == inputs else columns[order]).T, {}


def _order(envelope: _Envelope, predictor: Predictor) -> Sequence[int] | None:
    """Which tensor is each of the model's inputs, if they are those and no more."""
    names, inputs = envelope.names, predictor.schema.inputs
    if predictor.schema.signs:
        return None
    if names == inputs:
        return range(len(names))
    places = {name: index for index, name in enumerate(names)}
    if len(places) != len(names) or places.keys() != set(inputs):
        return None
    return [places[name] for name in inputs]


def _read_mixed(
    envelope: _Envelope, binary: bytes, lists: list[bytes], predictor: Predictor
) -> _Rows | None:
    """An input for each column, of any types."""
    first, schema = envelope.tensors[0], predictor.schema
    if len(envelope.tensors) == 1 and first.matrix_shape(schema.inputs):
        return None
    rows = first.shape[0]
    if not first.is_column(rows) or (order := _order(envelope, predictor)) is None:
        return None
    if rows * len(order) > len(binary) + sum(map(len, lists)):  # The shape is only a claim.
        return None
    columns, texts = np.zeros((len(order), rows)), {}
    for position, place in enumerate(predictor.places or range(len(order))):
        tensor = envelope.tensors[order[place]]
        data = lists[order[place]] if lists else binary[tensor.start : tensor.start + tensor.size]
        column: Any = None
        if (dtype := tensor.dtype) is None and position in predictor.dates:
            column = _days(tensor, data, predictor, position)
        elif dtype is None and position in predictor.coded:
            column = _texts(tensor, data)
        elif dtype is not None and position not in predictor.dates:
            column = json_scan.json_grid(b"[%b]" % data) if lists else np.frombuffer(data, dtype)
        if column is None or len(column) != rows:
            return None
        if type(column) is list:
            texts[position] = column
        else:
            columns[place] = column
    return columns.T, texts


def _texts(tensor: Tensor, data: bytes) -> list[str] | None:
    if tensor.size:
        rows = tensor.shape[0]
        return (rows > _FEW_TEXTS and short_texts(data, rows)) or unpacked(tensor, data)
    texts = json_scan.loads(b"[%b]" % data)
    return texts if set(map(type, texts)) == {str} else None


def _days(tensor: Tensor, data: bytes, predictor: Predictor, position: int) -> Floats | None:
    schema, style, name = predictor.schema, predictor.style, tensor.name
    zone, form = zone_named(schema.timezone), schema.date_formats.get(name)
    usual = tensor.size and tensor.shape[0] > _FEW_TEXTS and not (form or style.missing)
    if usual and (days := iso_days(data, tensor.shape[0], zone)) is not None:
        return days
    if (texts := _texts(tensor, data)) is None:
        return None
    if len(texts) <= FEW_ROWS and not style.missing:
        return np.array(list(map(predictor.dates[position], texts)), np.float64)
    from service.tables.cells.dates import to_days

    return to_days(column_of(texts), name, style, form, zone)


def _may_be_rounded(envelope: _Envelope, values: Floats, predictor: Predictor) -> bool:
    """A short float that large is spelled with fewer digits than its value has."""
    if envelope.rounded_from is None or not predictor.coded:
        return False
    places = [predictor.places[j] if predictor.places else j for j in predictor.coded]
    wrong_width = values.shape[1] != len(predictor.schema.inputs)
    return wrong_width or bool(np.abs(values[:, places]).max() >= envelope.rounded_from)


def _take_out_numbers(data: bytes) -> tuple[bytes, list[bytes]]:
    """The JSON with every `data` list emptied, and what they held."""
    if len(data) <= json_scan.SMALL_BYTES:
        parts = _DATA.split(data)
        return _EMPTY_DATA.join(parts[::2]), parts[1::2]
    # `find` is many times as fast over a long list.
    around, lists, at = list[bytes](), list[bytes](), 0
    while len(lists) <= _MOST_INPUTS and (
        start := _DATA_START.search(data, at, at + _ENVELOPE_BYTES)
    ):
        if (end := data.find(b"]", start.end())) < 0:
            break
        around.append(data[at : start.start()])
        lists.append(data[start.end() : end])
        at = end + 1
    return _EMPTY_DATA.join([*around, data[at:]]), lists


@lru_cache(maxsize=128)
def _envelope(text: bytes, lists: int) -> _Envelope | None:
    """`lists` were taken out of it. They must be the inputs' own, one for each."""
    document = json_scan.loads(text)
    inputs = document.get("inputs") if type(document) is dict else None
    if type(inputs) is not list or not 0 < len(inputs) <= _MOST_INPUTS or given_options(document):
        return None
    tensors, size = list[Tensor](), 0
    for entry in inputs:
        tensors.append(declared_tensor(entry, size))
        size += tensors[-1].size
    first, sizes = tensors[0], [tensor.size for tensor in tensors]
    if "BOOL" in (types := {tensor.datatype for tensor in tensors}):
        return None
    if len(tensors) > 1 and not all(each.is_column(first.shape[0]) for each in tensors):
        return None
    if lists:
        # No other key may end in `data`, or be spelled with escapes, and so pass for an input's.
        only_theirs = text.count(b'"data"') == lists == len(inputs) and b"\\" not in text
        if any(sizes) or not only_theirs or any(entry.get("data") != [] for entry in inputs):
            return None
    elif not all(sizes) or any("data" in entry for entry in inputs):
        return None
    [(_, binary_reply)] = wanted_outputs(document, ["predictions"])
    request = {"id": document["id"]} if type(document.get("id")) is str else {}
    names = [tensor.name for tensor in tensors]
    dtype = first.dtype if len(types) == 1 else None
    rounded_from = 2**11 if "FP16" in types else 2**24 if "FP32" in types else None
    return _Envelope(request, tensors, names, size, dtype, rounded_from, binary_reply)
