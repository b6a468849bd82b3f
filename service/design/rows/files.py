"""The rows in the files that `source` names."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from fitline import media
from fitline.options import FitOptions
from service.design.columns.inferring import InferredSchema, infer_schema
from service.design.columns.schema import Schema
from service.design.rows.chunks import FILE_ROWS, Chunk
from service.design.rows.dataset import Dataset, Part, Runner
from service.design.rows.labelled import Dropped, usable_rows
from service.runtime.budgets import Resources
from service.runtime.errors import ServiceError, quote
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.tables.formats.columnar import ParquetTable
from service.tables.opening import open_table
from service.tables.sources.source_file import SourceFile
from service.tables.table import Table

_PART_CELLS = 1 << 26


class Files:
    def __init__(
        self,
        files: list[SourceFile],
        options: FitOptions,
        expected: Sequence[str],
        workspace: Workspace,
        runner: Runner | None,
    ) -> None:
        self._files, self._options, self._expected = files, options, expected
        self._workspace, self._runner = workspace, runner

    def infer(self, whole: Collection[str] | None) -> InferredSchema:
        latest = self._files[0]

        def tables(files: list[SourceFile]) -> Iterator[Table]:
            nonlocal latest
            for latest in files:
                table = _open(latest, None, self._options, self._expected, workspace)
                table.origin = latest.name
                yield table

        try:
            with closing(self._workspace.apart()) as workspace:
                [first], others = tables(self._files[:1]), partial(tables, self._files[1:])
                return infer_schema(first, self._options, {}, workspace, others, whole)
        except ServiceError as error:
            raise error.within(quote(latest.name)) from None

    def read(self, schema: Schema, *, keep_sample: bool) -> Dataset:
        lender = _Lender(self._workspace)
        parts = [
            Part(partial(_read, file, index, groups, schema, self._options, lender))
            for index, file in enumerate(self._files)
            for groups in self._split(file)
        ]
        rows = Dataset(parts, schema, self._workspace, keep_sample=keep_sample, runner=self._runner)
        rows.files = [file.name for file in self._files]
        return rows

    def _split(self, file: SourceFile) -> Iterator[range | None]:
        """Ranges of row groups small enough to share out among workers. None is the whole file."""
        if file.media_type != media.PARQUET or file.size < _PART_CELLS:
            yield None
            return
        with closing(self._workspace.apart()) as workspace, _naming(file, None):
            table = ParquetTable(file.open(workspace), self._options, (), workspace)
        first = rows = 0
        for index, count in enumerate(table.group_rows, 1):
            rows += count
            if rows * table.width >= _PART_CELLS or index == len(table.group_rows):
                yield range(first, index)
                first, rows = index, 0


class _Lender:
    """Gives each reading of a file a workspace within the request's or, on a cluster, its own."""

    def __init__(self, workspace: Workspace) -> None:
        self.lend, self._settings = workspace.apart, workspace.settings

    def __getstate__(self) -> Settings:
        # The keys and the database's address must not travel.
        return self._settings.without_secrets()

    def __setstate__(self, settings: Settings) -> None:
        self.lend, self._settings = Workspace(Resources(settings)).apart, settings


@contextmanager
def _naming(file: SourceFile, groups: range | None) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        start = f", from row group {groups.start}" if groups and groups.start else ""
        raise error.within(quote(file.name) + start) from None


def _open(
    file: SourceFile,
    groups: range | None,
    options: FitOptions,
    expected: Sequence[str],
    workspace: Workspace,
) -> Table:
    table = open_table(file.open(workspace), file.media_type, options, expected, workspace)
    if groups is not None and isinstance(table, ParquetTable):
        table.groups = groups
    return table.add_partition_keys(file.keys)


def _read(
    file: SourceFile,
    index: int,
    groups: range | None,
    schema: Schema,
    options: FitOptions,
    lender: _Lender,
    dropped: Dropped,
) -> Iterator[Chunk]:
    workspace = lender.lend()
    with closing(workspace), _naming(file, groups), file.staying_unchanged():
        table = _open(file, groups, options, [*schema.inputs, schema.target], workspace)
        split = groups and isinstance(table, ParquetTable) and table.group_rows[: groups.start]
        for chunk in usable_rows(table, schema, options, {}, workspace.settings, True, dropped):
            if chunk.numbers is not None:
                chunk.numbers += index * FILE_ROWS + sum(split or ())
            yield chunk
