"""Binary BYTES tensors, read with no Python for each row. What is unusual is declined."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from service.tables.cells.zones import DAY, SECOND_DAY, from_local
from solvers.linalg.arrays import Floats

# Each text follows its length, which takes this many bytes.
_PREFIX = 4
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_ISO_SHAPE = re.compile(rb"0000-00-00(?:[T ]00:00(?::00)?(Z)?)?")


def short_texts(data: bytes, rows: int) -> list[str] | None:
    """For texts of 1 to 255 bytes with no NUL, where only a length can come before a zero."""
    octets = np.frombuffer(bytearray(data), np.uint8)
    starts = (octets == 0).nonzero()[0][:: _PREFIX - 1] - 1
    if len(starts) != rows or starts[0]:
        return None
    ends = starts + _PREFIX + octets.take(starts)
    if ends[-1] != len(data) or ends[:-1].tobytes() != starts[1:].tobytes():
        return None
    octets[starts] = 0
    try:
        texts = octets.tobytes().decode().split("\0" * _PREFIX)[1:]
    except UnicodeDecodeError:
        return None
    return texts if len(texts) == rows else None


def iso_days(data: bytes, rows: int, zone: tzinfo) -> Floats | None:
    """For times of one shape, such as 2024-01-31T09:30:00."""
    width, shapes = len(data) // rows - _PREFIX, data.translate(_AS_ZEROS)
    shape = _ISO_SHAPE.fullmatch(shapes, _PREFIX, _PREFIX + width)
    if shape is None or shapes != (width.to_bytes(_PREFIX, "little") + shape[0]) * rows:
        return None
    in_utc = bool(shape[1])
    texts = np.ndarray(rows, f"S{width - in_utc}", data, _PREFIX, (_PREFIX + width,))
    if (seconds := _seconds_reader(rows, texts.itemsize)(texts.tobytes())) is None:
        return None
    if (days := seconds / DAY).item(days.argmin()) <= SECOND_DAY:
        return None
    return days if in_utc else from_local(days, zone)


@lru_cache(maxsize=16)
def _seconds_reader(rows: int, width: int) -> Callable[[bytes], NDArray[np.int64] | None]:
    """By Arrow, since NumPy's own cast ends the process if a long array holds 30 February.

    Setting up the cast takes longer than reading a few dozen times.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    ends = pa.py_buffer(np.arange(0, rows * width + 1, width, dtype=np.int32))
    cast, options, kind = pc.get_function("cast"), pc.CastOptions(pa.timestamp("s")), pa.string()

    def read(data: bytes) -> NDArray[np.int64] | None:
        texts = pa.Array.from_buffers(kind, rows, [None, ends, pa.py_buffer(data)])
        try:
            return np.frombuffer(cast.call([texts], options).buffers()[1], np.int64, rows)
        except pa.ArrowInvalid:
            return None

    return read
