"""The rows in a request's body."""

import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from service.design.columns.inferring import InferredSchema, infer_schema
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset, Part
from service.design.rows.labelled import Dropped, usable_rows
from service.runtime.workspace import Workspace
from service.tables.request import RowRequest
from service.tables.table import Table


class Upload:
    def __init__(
        self, request: RowRequest[Any], expected: Sequence[str], workspace: Workspace
    ) -> None:
        """`expected` are names that its header should hold."""
        self._options, self._lists, self._workspace = request.options, request.lists, workspace
        self._table = request.table(expected)

    def infer(self, whole: Collection[str] | None) -> InferredSchema:
        return infer_schema(self._table, self._options, self._lists, self._workspace, whole=whole)

    def read(self, schema: Schema, *, keep_sample: bool, training: bool = True) -> Dataset:
        table, workspace = self._table, self._workspace
        rows = partial(
            usable_rows, table, schema, self._options, self._lists, workspace.settings, training
        )
        parts, entries = [Part(_ParsedOnce(rows, table, workspace))], table.entries_per_row
        return Dataset(parts, schema, workspace, keep_sample=keep_sample, entries_per_row=entries)


class _ParsedOnce:
    """Keeps what it has parsed, in memory or, past a bound, in a spool file."""

    def __init__(
        self, read: Callable[[Dropped], Iterator[Chunk]], table: Table, workspace: Workspace
    ) -> None:
        self._read, self._table, self._workspace = read, table, workspace
        self._spool = workspace.spool()
        self._kept: list[Chunk | list[tuple[int, int]]] | None = None

    def __call__(self, dropped: Dropped) -> Iterator[Chunk]:
        if self._kept is not None:
            yield from map(self._restore, self._kept)
            return
        whole, kept = True, list[Chunk | list[tuple[int, int]]]()
        for chunk in self._read(dropped):
            self._workspace.advance(0.5 * self._table.progress)
            if whole and self._workspace.try_hold(8 * chunk.cells):
                kept.append(chunk)
            elif self._table.cheap_to_reread:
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
