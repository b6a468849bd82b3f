"""Arrays of floats in the stored format."""

import binascii
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from solvers.linalg.arrays import Floats


def unpack(value: Any) -> Floats:
    if isinstance(value, np.ndarray):
        return value
    if not isinstance(value, str):
        raise ValueError("must be float64 values in base64")
    array = np.frombuffer(binascii.a2b_base64(value, strict_mode=True), "<f8")
    if not np.isfinite(array).all():
        raise ValueError("must be finite")
    return array


def pack(array: Floats) -> str:
    return binascii.b2a_base64(np.ascontiguousarray(array, "<f8").data, newline=False).decode()


# Little-endian float64 in base64: exact, and far quicker than decimal text.
Packed = Annotated[
    Floats,
    PlainValidator(unpack),
    PlainSerializer(pack),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
