"""One JSON object a line."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import orjson

from service.reading.json_scan import MAX_VALUE_BYTES
from service.reading.python_rows import PythonBatch, record_keys
from service.reading.table import Load, Source, Table, check_size
from service.reading.text import BOM, undecodable
from service.runtime.errors import MalformedError, RowError, TooLargeError
from service.runtime.scratch import Scratch

_PIECE_BYTES = 256 * 1024


class NdjsonTable(Table):
    def __init__(self, source: Source, scratch: Scratch) -> None:
        self._source = source
        keys: dict[str, Any] = {}
        rows = 0
        # A key may first appear on the last line, so the names take a pass of their own.
        for records in self._pieces():
            scratch.check()
            try:
                keys |= record_keys(records)
            except RowError as error:
                raise error.at(rows) from None
            rows += len(records)
            check_size(rows, len(keys), scratch.settings)
        self.names, self.width = list(keys), len(keys)

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        for records in self._pieces():
            yield partial(PythonBatch, records, self.names or ())

    def _pieces(self) -> Iterator[list[Any]]:
        source, line = self._source, 0
        at = len(BOM) if source.read(0, len(BOM)) == BOM else 0
        while at < source.size:
            for size in (_PIECE_BYTES, MAX_VALUE_BYTES):
                data = source.read(at, size)
                end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if end := len(data) if len(data) < size else end:
                    break
            else:
                raise TooLargeError("value_too_long", f"Line {line + 1} is over 8 MiB long.")
            end += data[end - 1 : end] == b"\r" and source.read(at + end, 1) == b"\n"
            records = []
            for line, text in enumerate(data[:end].splitlines(), line + 1):  # noqa: B020
                if text.strip():
                    records.append(_record(text, line))
            at += end
            self.progress = at / source.size
            yield records


def _record(text: bytes, line: int) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "UTF-8" in error.msg:
            raise undecodable() from None
        raise MalformedError(
            "malformed_json", f"Line {line} is not a whole JSON object: {error.msg}."
        ) from None
