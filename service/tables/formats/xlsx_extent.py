"""Measuring a workbook before it is read.

The reader allocates a sheet's whole rectangle, so one far cell could end the process.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from string import ascii_letters, digits
from xml.parsers import expat

from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace

MAX_UNZIPPED_BYTES = 512 * MIB
MAX_SHEET_CELLS = 20_000_000
_BYTES_PER_CELL = 80
_CELL_REFERENCE = re.compile(rb"""r(?<=\sr)\s*=\s*["']([A-Za-z]{0,9}\d{1,12})""")
# A cell with a value takes over 20 bytes, so a rectangle that takes fewer is mostly empty.
_FILLED_BYTES_PER_CELL = 2
_SMALL_CELLS = 100_000


def check_extent(data: bytes, workspace: Workspace) -> None:
    size = cells = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.getinfo("xl/workbook.xml")
        for member in archive.infolist():
            size += member.file_size
            if size > MAX_UNZIPPED_BYTES:
                raise too_large()
            pieces = partial(_pieces, archive, member, workspace.check)
            extent = _referred_cells(pieces())
            if extent > max(_SMALL_CELLS, member.file_size / _FILLED_BYTES_PER_CELL):
                extent = _FilledCells().measure(pieces())
            cells += extent
            if cells > MAX_SHEET_CELLS:
                raise too_large()
    workspace.reserve(size + _BYTES_PER_CELL * cells, "The workbook")


def _pieces(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, check: Callable[[], None]
) -> Iterator[bytes]:
    with archive.open(member) as file:
        while piece := file.read(MIB // 4):
            check()
            yield piece


def _referred_cells(pieces: Iterator[bytes]) -> int:
    """The rectangle of every cell that is mentioned: quick, but it counts mere formatting."""
    rows = columns = 0
    carried = b""
    for piece in pieces:
        if found := b" ".join(_CELL_REFERENCE.findall(carried + piece)):
            rows = max(rows, *map(int, _words(found, without=ascii_letters)))
            columns = max(columns, 1, *map(_column_number, _words(found, without=digits)))
        carried = piece[-64:]
    return rows * columns


class _FilledCells:
    """The rectangle of the cells that hold something. One with no reference follows the last."""

    def __init__(self) -> None:
        self._row = self._cell_row = self._column = self._rows = self._columns = 0

    def measure(self, pieces: Iterator[bytes]) -> int:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        for piece in pieces:
            parser.Parse(piece)
        return self._rows * self._columns

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag, reference = name.rpartition(":")[2], attributes.get("r", "")
        number = reference.lstrip(ascii_letters)
        if tag == "row":
            self._row, self._column = int(number or self._row + 1), 0
        elif tag == "c":
            letters = reference.removesuffix(number)[:9].encode()
            self._column = _column_number(letters) or self._column + 1
            self._cell_row = int(number or self._row)
        elif tag in ("v", "is"):
            self._rows = max(self._rows, self._cell_row)
            self._columns = max(self._columns, self._column)


def _words(text: bytes, without: str) -> set[bytes]:
    return set(text.translate(None, without.encode()).split())


def _column_number(letters: bytes) -> int:
    return sum((c - 64) * 26**place for place, c in enumerate(letters.upper()[::-1]))


def too_large() -> TooLargeError:
    return TooLargeError(
        "too_many_cells",
        f"A workbook may unzip to {MAX_UNZIPPED_BYTES // MIB} MiB and span {MAX_SHEET_CELLS:,} "
        "cells. Delete stray far cells, or save it as CSV or Parquet.",
    )
