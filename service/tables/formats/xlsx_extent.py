"""Measuring a workbook before it is read.

The reader allocates a sheet's whole rectangle, so one far cell could end the process.
"""

import io
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import dropwhile
from string import ascii_letters
from xml.parsers import expat

import numpy as np

from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from solvers.linalg.arrays import Indices

MAX_UNZIPPED_BYTES = 512 * MIB
MAX_SHEET_CELLS = 20_000_000
_BYTES_PER_CELL = 80
# A cell with a value takes over 20 bytes, so a rectangle that takes fewer is mostly empty.
_FILLED_BYTES_PER_CELL = 2
_SMALL_CELLS = 100_000
_LONGEST_NUMBER, _OVERLAP = 12, 32
_SPACE, _EQUALS = b" ="


def check_extent(data: bytes, workspace: Workspace) -> None:
    size = cells = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.getinfo("xl/workbook.xml")
        for member in archive.infolist():
            size += member.file_size
            if size > MAX_UNZIPPED_BYTES:
                raise too_large()
            pieces = partial(_pieces, archive, member, workspace.check)
            extent = _mentioned_cells(pieces())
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


def _mentioned_cells(pieces: Iterator[bytes]) -> int:
    """At least the rectangle of the cells: quick, but it counts mere formatting."""
    rows = columns = unnumbered_rows = unnumbered_cells = 0
    # A picture's bytes may look like references.
    for data in dropwhile(lambda data: b"sheetData" not in data, _overlapping(pieces)):
        text = np.frombuffer(data, np.uint8)
        references = _places(text, b"r=")
        lower = text | 32
        starts = references[lower.take(references - 1) - np.uint8(ord("a")) >= 26] + len('r="')
        columns = max(columns, 1, _largest_number(lower, starts, b"a", 26, first=1))
        rows = max(rows, _largest_number(text, starts, b"0", 10, first=0))
        unnumbered_rows += _count_unnumbered(text, b"row")
        unnumbered_cells += _count_unnumbered(text, b"c")
    return (rows + unnumbered_rows) * (columns + unnumbered_cells)


def _overlapping(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """With no space beside an equals sign, and with a margin to look ahead into."""
    data = b""
    for piece in pieces:
        data = data[-_OVERLAP:] + piece
        text = np.frombuffer(data, np.uint8)
        equals, spaces = text == _EQUALS, text <= _SPACE
        if spaces[-1] or (equals[1:] & spaces[:-1]).any() or (equals[:-1] & spaces[1:]).any():
            data = b" ".join((data + b"#").split())[:-1].replace(b" =", b"=").replace(b"= ", b"=")
        yield data + b"#" * _OVERLAP


def _places(text: np.ndarray, word: bytes) -> Indices:
    length = len(text) - _OVERLAP
    found = text[:length] == word[0]
    for place in range(1, len(word)):
        found &= text[place : place + length] == word[place]
    return np.flatnonzero(found)


def _largest_number(text: np.ndarray, at: Indices, lowest: bytes, base: int, first: int) -> int:
    """Of those that start `at`, which moves past them. The digit `lowest` is worth `first`."""
    numbers = np.zeros(len(at), np.int64)
    for _ in range(_LONGEST_NUMBER):
        digits = text.take(at) - np.uint8(ord(lowest))
        if not (more := digits < base).any():
            return int(numbers.max(initial=0))
        numbers = np.where(more, numbers * base + (digits + first), numbers)
        at += more
    return MAX_SHEET_CELLS


def _count_unnumbered(text: np.ndarray, tag: bytes) -> int:
    """The tags that do not start with a reference. Each may lie one further than the last."""
    starts = _places(text, tag)
    before = text.take(starts - 1)
    ends = starts[(before == ord("<")) | (before == ord(":"))] + len(tag)
    # One that is cut short is whole in the next piece.
    ends = ends[ends + 2 < len(text) - _OVERLAP]
    after = text.take(ends)
    numbered = (text.take(ends + 1) == ord("r")) & (text.take(ends + 2) == _EQUALS)
    bare = (after == ord("/")) | (after == ord(">"))
    return int(np.count_nonzero(bare | (after <= _SPACE) & ~numbered))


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


def _column_number(letters: bytes) -> int:
    return sum((c - 64) * 26**place for place, c in enumerate(letters.upper()[::-1]))


def too_large() -> TooLargeError:
    return TooLargeError(
        "too_many_cells",
        f"A workbook may unzip to {MAX_UNZIPPED_BYTES // MIB} MiB and span {MAX_SHEET_CELLS:,} "
        "cells. Delete stray far cells, or save it as CSV or Parquet.",
    )
