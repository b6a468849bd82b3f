"""The rows in a request's body."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from service.design.columns.inferring import InferredSchema, infer_schema
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset, Part
from service.design.rows.kept import KeptChunks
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

    @property
    def spreadsheet(self) -> bool:
        return self._table.spreadsheet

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
    """Keeps what it has parsed, unless that takes the disk and is no quicker than parsing again."""

    def __init__(
        self, read: Callable[[Dropped], Iterator[Chunk]], table: Table, workspace: Workspace
    ) -> None:
        self._read, self._table, self._workspace = read, table, workspace
        self._kept: KeptChunks | None = None
        self._passes = 0

    def __call__(self, dropped: Dropped) -> Iterator[Chunk]:
        if self._kept is not None:
            yield from self._kept
            return
        self._passes += 1
        kept: KeptChunks | None = KeptChunks(self._workspace)
        for chunk in self._read(dropped):
            self._workspace.advance(0.5 * self._table.progress)
            if kept is not None and self._passes > self._table.passes_unkept:
                kept.add(chunk)
            elif kept is not None and not kept.try_hold(chunk):
                kept = None
            yield chunk
        self._kept = kept
