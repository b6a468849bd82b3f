"""How large compressed Arrow IPC messages become, read from their headers.

PyArrow decompresses a record batch whole and cannot say beforehand what that will take.
Field numbers are those of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from service.tables.table import Source

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


class _FlatTable:
    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._at = pointer + self._number("<I", pointer)

    def _number(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self._data, at)[0])

    def position(self, field: int) -> int:
        """Where a field is, or 0 if it is absent."""
        index, slot = self._at - self._number("<i", self._at), 4 + 2 * field
        offset = self._number("<H", index + slot) if slot < self._number("<H", index) else 0
        return offset and self._at + offset

    def byte(self, field: int) -> int:
        return self.position(field) and self._data[self.position(field)]

    def table(self, field: int) -> "_FlatTable":
        return _FlatTable(self._data, self.position(field))

    def structs(self, field: int, form: str) -> list[tuple[int, ...]]:
        if not (pointer := self.position(field)):
            return []
        start = pointer + self._number("<I", pointer) + 4
        size = self._number("<I", start - 4) * struct.calcsize(form)
        return list(struct.iter_unpack(form, self._data[start : start + size]))


def decompressed_sizes(source: Source, is_file: bool) -> tuple[int, int]:
    """Bytes for all the dictionaries, and for the largest record batch. 0 if not compressed."""
    dictionaries = largest = 0
    try:
        for message in _messages(source, is_file):
            root = _FlatTable(message.metadata.to_pybytes())
            if root.byte(1) == _DICTIONARY_BATCH:
                dictionaries += _batch_size(root.table(2).table(1), message.body)
            elif root.byte(1) == _RECORD_BATCH:
                largest = max(largest, _batch_size(root.table(2), message.body))
            source.drop_pages()
    except (struct.error, TypeError, OverflowError) as error:
        raise ValueError("damaged Arrow metadata") from error
    return dictionaries, largest


def _messages(source: Source, is_file: bool) -> Iterator[Any]:
    file = source.arrow_file()
    if not is_file:
        yield from pa.ipc.MessageReader.open_stream(file)
        return
    length = int.from_bytes(source.read(source.size - 10, 4), "little")
    footer = _FlatTable(source.read(source.size - 10 - length, length))
    for offset, _, _ in footer.structs(2, "<qqq") + footer.structs(3, "<qqq"):
        file.seek(offset)
        yield pa.ipc.read_message(file)


def _batch_size(batch: _FlatTable, body: Any) -> int:
    if not batch.position(3):
        return 0
    # Each compressed buffer starts with its real length, or -1 if it was left as it was.
    starts = [offset for offset, length in batch.structs(2, "<qq") if length]
    return sum(max(0, struct.unpack_from("<q", body, start)[0]) for start in starts)
