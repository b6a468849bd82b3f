"""The header of an npy array whose values are written after it, piece by piece."""

import io
from functools import lru_cache

import numpy as np


@lru_cache(maxsize=256)  # Making one costs more than predicting a row.
def npy_header(shape: tuple[int, ...], dtype: str = "<f8") -> bytes:
    stream = io.BytesIO()
    description = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, description)
    return stream.getvalue()
