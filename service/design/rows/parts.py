"""Pieces of a data set that can each be read again: an upload, or a stretch of a file."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from fitline import media
from fitline.options import LabelledOptions
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk, regroup
from service.design.rows.labelled import Dropped, LabelledRows
from service.runtime.budgets import Resources
from service.runtime.errors import ServiceError, quote
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.tables.opening import open_table
from service.tables.sources.partitions import with_keys
from service.tables.sources.source_file import SourceFile
from service.tables.table import Table

_LEAST_CELLS = 1 << 17
_PART_CELLS = 1 << 26


class Part(ABC):
    @abstractmethod
    def chunks(self, dropped: Dropped) -> Iterator[Chunk]:
        """The usable rows. The first pass, at least, counts the others in `dropped`."""


def _sizeable(rows: LabelledRows, dropped: Dropped) -> Iterator[Chunk]:
    least = 1 if rows.table.sparse else max(1, _LEAST_CELLS // rows.table.width)
    return regroup(rows.chunks(dropped), least, 1 << 40)


class UploadPart(Part):
    """Parses once, and keeps the result in memory or, past a bound, in a spool file."""

    def __init__(self, rows: LabelledRows, workspace: Workspace) -> None:
        self._rows, self._workspace = rows, workspace
        self._spool = workspace.spool()
        self._kept: list[Chunk | list[tuple[int, int]]] | None = None

    def chunks(self, dropped: Dropped) -> Iterator[Chunk]:
        if self._kept is not None:
            yield from map(self._restore, self._kept)
            return
        table, whole = self._rows.table, True
        kept: list[Chunk | list[tuple[int, int]]] = []
        for chunk in _sizeable(self._rows, dropped):
            self._workspace.advance(0.5 * table.progress)
            if whole and self._workspace.try_hold(8 * chunk.cells):
                kept.append(chunk)
            elif table.cheap_to_reread:
                whole, kept = False, []
            else:
                kept.append(self._spill(chunk))
            yield chunk
        self._kept = kept if whole else None

    def _spill(self, chunk: Chunk) -> list[tuple[int, int]]:
        # Only this request writes and reads these bytes. Protocol 5 leaves arrays uncopied.
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append)
        extents = []
        for piece in (memoryview(frame), *(buffer.raw() for buffer in buffers)):
            extents.append((self._spool.size, len(piece)))
            self._spool.write_to_disk([piece])
        return extents

    def _restore(self, entry: Chunk | list[tuple[int, int]]) -> Chunk:
        if isinstance(entry, Chunk):
            return entry
        frame, *buffers = (self._spool.read(*extent) for extent in entry)
        chunk: Chunk = pickle.loads(frame, buffers=buffers)
        return chunk


@dataclass(frozen=True)
class FilePart(Part):
    """Names its rows without holding them, so that it can travel to the machine that reads."""

    file: SourceFile
    # Row groups of a Parquet file; None for all of it.
    groups: range | None
    schema: Schema
    options: LabelledOptions
    settings: Settings

    def chunks(self, dropped: Dropped) -> Iterator[Chunk]:
        workspace = Workspace(Resources(self.settings))
        try:
            expected = [*self.schema.features, self.schema.target]
            with self.file.staying_unchanged():
                table = open_file(self.file, self.options, expected, workspace, self.groups)
                rows = LabelledRows(
                    table, self.schema, self.options, {}, self.settings, training=True
                )
                yield from _sizeable(rows, dropped)
        except ServiceError as error:
            start = (
                f", from row group {self.groups.start}" if self.groups and self.groups[0] else ""
            )
            raise error.within(quote(self.file.name) + start) from None
        finally:
            workspace.close()


def open_file(
    file: SourceFile,
    options: LabelledOptions,
    expected: list[str],
    workspace: Workspace,
    groups: range | None = None,
) -> Table:
    if file.media_type == media.PARQUET:
        from service.tables.formats.columnar import ParquetTable

        return with_keys(ParquetTable(file.open(workspace.settings), workspace, groups), file.keys)
    table = open_table(file.open(workspace.settings), file.media_type, options, expected, workspace)
    return with_keys(table, file.keys)


def split_file(file: SourceFile, workspace: Workspace) -> Iterator[range | None]:
    """Ranges of row groups small enough to share out among workers."""
    if file.media_type != media.PARQUET or file.size < _PART_CELLS:
        yield None
        return
    from service.tables.formats.columnar import ParquetTable

    table = ParquetTable(file.open(workspace.settings), workspace)
    first = rows = 0
    for index, count in enumerate(table.group_rows, 1):
        rows += count
        if rows * table.width >= _PART_CELLS or index == len(table.group_rows):
            yield range(first, index)
            first, rows = index, 0
