"""The commonest inference request: numbers of one type for a cached model, with no options.

Callers repeat the same JSON around their numbers, so what it says is checked once and remembered.
Anything else, every error included, is left to the general path, which checks, reads, multiplies
and replies with the same code.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fitline import media
from service.features.predict.answering import INLINE_BYTES
from service.features.predict.plain_predictions import predict_numbers, takes_numbers
from service.features.v2.members import LENGTH_HEADER, given_options, json_length
from service.features.v2.outputs import tensor_reply, wanted_outputs
from service.http.call import OPAQUE, Call
from service.http.reply import Reply
from service.model.predictor import Predictor
from service.runtime.errors import ServiceError
from service.runtime.timing import Stopwatch
from service.tables.formats import json_scan
from service.tables.formats.tensors import Tensor, declared_tensor
from solvers.linalg.arrays import Floats

# With its numbers taken out. It is enough for a hundred inputs.
_ENVELOPE_BYTES = 12 * 1024
_DATA_START = re.compile(rb'"data": ?\[')
_DATA = re.compile(_DATA_START.pattern + rb"([^\]]*)\]")
_EMPTY_DATA = b'"data":[]'
_MOST_INPUTS = 256


@dataclass(frozen=True, slots=True)
class _Envelope:
    """What a request says, besides its numbers."""

    # Only its id, since that is all that the reply repeats.
    request: dict[str, Any]
    first: Tensor
    names: list[str]
    # The size of the binary data, and the type of its numbers. It is 0 if they are in the JSON.
    binary_bytes: int
    dtype: np.dtype[Any]
    binary_reply: bool


def infer_plainly(call: Call, data: bytes, reference: str) -> Reply | None:
    """None leaves the request, and any error in it, to the general path."""
    header = call.headers.get(LENGTH_HEADER)
    if not 0 < len(data) <= INLINE_BYTES[media.JSON if header is None else OPAQUE]:
        return None
    predictor = call.services.cache.fresh(reference)
    if predictor is None or not takes_numbers(predictor):
        return None
    watch = Stopwatch()
    try:
        read = _read(data, json_length(header, len(data)), predictor)
    except ServiceError:
        return None
    if read is None:
        return None
    envelope, values = read
    if (found := predict_numbers(predictor, values, call.services.settings, watch)) is None:
        return None
    outputs = [("predictions", found[0], envelope.binary_reply)]
    return tensor_reply(envelope.request, predictor, outputs, found[1], watch)


def _read(data: bytes, length: int, predictor: Predictor) -> tuple[_Envelope, Floats] | None:
    text, lists = (data[:length], []) if length < len(data) else _take_out_numbers(data)
    envelope = _envelope(text, len(lists)) if len(text) <= _ENVELOPE_BYTES else None
    if envelope is None or envelope.binary_bytes != len(data) - length:
        return None
    names, schema = envelope.names, predictor.schema
    shape = envelope.first.matrix_shape(schema.features) if len(names) == 1 else None
    rows, width = shape or (envelope.first.shape[0], len(names))
    numbers: Floats | None
    if not lists:
        # A copy, since NumPy is slow on numbers that are not aligned.
        numbers = np.frombuffer(data[length:], envelope.dtype).astype(np.float64, copy=False)
    elif shape or rows == 1:  # An empty list cannot parse, so each of one row's lists has a number.
        numbers = json_scan.json_grid(b"[%b]" % b",".join(lists))
    else:
        numbers = json_scan.json_grid(b"[[%b]]" % b"],[".join(lists))
    if numbers is None or numbers.size != rows * width:
        return None
    if shape:
        return envelope, numbers.reshape(shape)
    if schema.signs or not envelope.first.is_column(rows):
        return None
    columns = numbers.reshape(width, rows)
    if names == schema.features:
        return envelope, columns.T
    places = {name: index for index, name in enumerate(names)}
    if len(places) != width or places.keys() != set(schema.features):
        return None
    return envelope, columns[[places[name] for name in schema.features]].T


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
    tensors = [declared_tensor(entry, 0) for entry in inputs]
    first, sizes = tensors[0], [tensor.size for tensor in tensors]
    if (dtype := first.dtype) is None or any(each.datatype != first.datatype for each in tensors):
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
    return _Envelope(request, first, names, sum(sizes), dtype, binary_reply)
