"""Binary BYTES tensors, read with no Python for each row. What is unusual is declined."""

import re
from datetime import tzinfo

import numpy as np

from service.tables.cells.zones import DAY, from_local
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
    import pyarrow as pa

    width, shapes = len(data) // rows - _PREFIX, data.translate(_AS_ZEROS)
    shape = _ISO_SHAPE.fullmatch(shapes, _PREFIX, _PREFIX + width)
    if shape is None or shapes != (width.to_bytes(_PREFIX, "little") + shape[0]) * rows:
        return None
    in_utc = bool(shape[1])
    texts = np.ndarray(rows, f"S{width - in_utc}", data, _PREFIX, (_PREFIX + width,))
    ends = np.arange(0, texts.nbytes + 1, texts.itemsize, dtype=np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(texts.tobytes())]
    try:
        # NumPy's own cast ends the process if a long array holds 30 February.
        moments = pa.Array.from_buffers(pa.string(), rows, buffers).cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        return None
    days = np.frombuffer(moments.buffers()[1], np.int64, rows) / DAY
    return days if in_utc else from_local(days, zone)
