"""From a request's rows to the terms and row source that the solvers take."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from fitline.options import DesignOptions, FitOptions
from service.design.columns.categories import confirm_categories
from service.design.columns.inferring import InferredSchema, survey
from service.design.columns.schema import Encoding, Schema
from service.design.matrix import Terms
from service.design.planning import plan
from service.design.rows import cluster
from service.design.rows.dataset import Dataset, Runner, Share
from service.design.rows.labelled import LabelledRows
from service.design.rows.parts import FilePart, UploadPart, open_file, split_file
from service.design.rows.sample import sample_size
from service.design.rows.training_rows import TrainingRows
from service.runtime.errors import ServiceError, UnusableError, quote
from service.runtime.notices import Notice
from service.runtime.workspace import Workspace
from service.tables.request import RowRequest
from service.tables.sources.finding import find_files
from service.tables.sources.source_file import SourceFile
from service.tables.table import Table
from solvers.errors import OutOfRangeError
from solvers.solution import Options

# Refusals that a survey of every row may avoid, or may explain better.
_UNFORESEEN = ("not_a_number", "free_text")
_SOLVER_OPTIONS = {
    *("solver", "fit_intercept", "ridge", "tune_ridge", "learning_rate"),
    *("max_iterations", "tolerance", "history", "device"),
}


@dataclass
class Prepared:
    dataset: Dataset
    notices: list[Notice]
    # The mean count of entries in a row, for rows that came sparse.
    sparse_entries: float | None = None

    def plan(self, options: DesignOptions, *, raw_powers: bool) -> tuple[Terms, TrainingRows]:
        dataset = self.dataset
        return self.encode(plan(dataset.schema, dataset.profile, options, raw_powers=raw_powers))

    def encode(self, encoding: Encoding) -> tuple[Terms, TrainingRows]:
        terms = Terms(encoding)
        terms.check_count(self.dataset.workspace.settings)
        if self.sparse_entries is not None and not terms.plain:
            raise UnusableError(
                "conflicting_option",
                "X_sparse takes no degree or interactions. Send them as columns.",
            )
        return terms, TrainingRows(self.dataset, terms, self.sparse_entries)


def solver_options(options: DesignOptions, workspace: Workspace) -> Options:
    given = options.model_dump(include=_SOLVER_OPTIONS)
    return Options(**given, large_cells=workspace.settings.large_cells)


def _expected_names(options: DesignOptions) -> list[str]:
    listed = [options.target, options.weight_column, *(options.features or ())]
    return [name for name in listed if name]


def read_upload(rows: LabelledRows, workspace: Workspace, keep_sample: bool) -> Prepared:
    sample_rows = sample_size(len(rows.schema.features)) if keep_sample else 0
    dataset = Dataset([Share(UploadPart(rows, workspace))], rows.schema, sample_rows, workspace)
    return Prepared(dataset, dataset.profile.dropped.notices(), rows.table.entries_per_row)


@contextmanager
def prepare(request: RowRequest[Any], workspace: Workspace) -> Iterator[Prepared]:
    """Read the rows for a new model. They can be read again until the block ends."""
    options = request.options
    with ExitStack() as stack:
        rows: _Upload | _Files
        if isinstance(options, FitOptions) and options.source is not None:
            if request.open is not None or request.lists or options.weights_last:
                raise UnusableError("conflicting_rows", "Send rows or a source, not both.")
            files = find_files(options.source, workspace.settings.data_roots)
            address = workspace.settings.dask_scheduler
            runner = stack.enter_context(cluster.connect(address)) if address else None
            rows = _Files(files, options, workspace, runner)
        else:
            rows = _Upload(request, workspace)
        found, prepared = _survey_and_read(rows, options)
        profile = prepared.dataset.profile
        if options.missing is None:
            found.check_gaps(profile)
        if not profile.rows:
            raise profile.dropped.nothing_left()
        prepared.notices[:0] = found.notices
        yield prepared


def _survey_and_read(
    rows: "_Upload | _Files", options: DesignOptions
) -> tuple[InferredSchema, Prepared]:
    """The first rows nearly always tell how to read the rest. If not, survey them all."""

    def read(found: InferredSchema) -> Prepared:
        if found.objections.causes:
            raise found.objections.refusal()
        prepared = rows.read(found.schema)
        profile = prepared.dataset.profile
        confirm_categories(found.schema, profile, found.guessed, options.features is not None)
        return prepared

    quick = rows.survey(())
    try:
        prepared = read(quick)
    except UnusableError as error:
        if not (quick.objections.causes or error.code in _UNFORESEEN):
            raise
        found = rows.survey(None)
        if found.schema == quick.schema and not (
            quick.objections.causes or found.objections.causes
        ):
            raise
        return found, read(found)
    if doubts := quick.doubts(prepared.dataset.profile):
        found = rows.survey(doubts)
        if found.schema != quick.schema or found.objections.causes:
            return found, read(found)
    return quick, prepared


class _Upload:
    def __init__(self, request: RowRequest[Any], workspace: Workspace) -> None:
        self._options, self._lists, self._workspace = request.options, request.lists, workspace
        self._table = request.table(_expected_names(request.options))

    def survey(self, whole: Collection[str] | None) -> InferredSchema:
        return survey(self._table, self._options, self._lists, self._workspace, whole=whole)

    def read(self, schema: Schema) -> Prepared:
        options, settings = self._options, self._workspace.settings
        rows = LabelledRows(self._table, schema, options, self._lists, settings, training=True)
        keep_sample = isinstance(options, FitOptions) and options.keep_sample
        return read_upload(rows, self._workspace, keep_sample)


@dataclass
class _Files:
    files: list[SourceFile]
    options: FitOptions
    workspace: Workspace
    runner: Runner | None

    def __post_init__(self) -> None:
        self._current = self.files[0]

    def _each(self) -> Iterator[SourceFile]:
        for file in self.files:
            self._current = file
            yield file

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            raise error.within(quote(self._current.name)) from None

    def _tables(self) -> Iterator[Table]:
        for file in self._each():
            table = open_file(file, self.options, _expected_names(self.options), self.workspace)
            table.origin = file.name
            yield table

    def survey(self, whole: Collection[str] | None) -> InferredSchema:
        with self._naming_the_file():
            tables = self._tables()
            return survey(next(tables), self.options, {}, self.workspace, tables, whole)

    def read(self, schema: Schema) -> Prepared:
        # Parts may travel, and the keys and the database's address must not go with them.
        settings = self.workspace.settings.without_secrets()
        with self._naming_the_file():
            shares = [
                Share(FilePart(file, groups, schema, self.options, settings))
                for file in self._each()
                for groups in split_file(file, self.workspace)
            ]
        sample_rows = sample_size(len(schema.features)) if self.options.keep_sample else 0
        dataset = Dataset(shares, schema, sample_rows, self.workspace, self.runner)
        return Prepared(dataset, dataset.profile.dropped.notices())


@contextmanager
def naming_terms(terms: Terms) -> Iterator[None]:
    """The solvers know a column only by its position."""
    try:
        yield
    except OutOfRangeError as error:
        names = [*terms.names, terms.encoding.reading.target]
        raise OutOfRangeError(names[int(error.column)][:100], error.size) from None
