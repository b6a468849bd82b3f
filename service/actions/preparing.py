"""From a request's rows to the terms and row source that the solvers take."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from fitline.options import DesignOptions, FitOptions
from service.encoding import cluster
from service.encoding.categories import confirm_categories
from service.encoding.dataset import Dataset, Runner, Share
from service.encoding.labelled import LabelledRows
from service.encoding.parts import FilePart, UploadPart, open_file, split_file
from service.encoding.planning import plan
from service.encoding.sample import sample_size
from service.encoding.schema import Encoding
from service.encoding.survey import Survey, survey
from service.encoding.terms import Terms
from service.encoding.training_rows import TrainingRows
from service.reading.request import RowRequest
from service.reading.source_file import SourceFile
from service.reading.sources import find_files
from service.reading.table import Table
from service.runtime.errors import ServiceError, UnusableError, quote
from service.runtime.notices import Notice
from service.runtime.scratch import Scratch
from solvers.errors import OutOfRangeError
from solvers.solution import Options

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
        terms.check_count(self.dataset.scratch.settings)
        if self.sparse_entries is not None and not terms.plain:
            raise UnusableError(
                "conflicting_option",
                "X_sparse takes no degree or interactions. Send them as columns.",
            )
        return terms, TrainingRows(self.dataset, terms, self.sparse_entries)


def solver_options(options: DesignOptions, scratch: Scratch) -> Options:
    given = options.model_dump(include=_SOLVER_OPTIONS)
    return Options(**given, large_cells=scratch.settings.large_cells)


def _expected_names(options: DesignOptions) -> list[str]:
    listed = [options.target, options.weight_column, *(options.features or ())]
    return [name for name in listed if name]


def read_upload(rows: LabelledRows, scratch: Scratch, keep_sample: bool) -> Prepared:
    sample_rows = sample_size(len(rows.schema.features)) if keep_sample else 0
    dataset = Dataset([Share(UploadPart(rows, scratch))], rows.schema, sample_rows, scratch)
    return Prepared(dataset, dataset.profile.dropped.notices(), rows.table.entries_per_row)


@contextmanager
def prepare(request: RowRequest[Any], scratch: Scratch) -> Iterator[Prepared]:
    """Read the rows for a new model. They can be read again until the block ends."""
    options = request.options
    with ExitStack() as stack:
        if isinstance(options, FitOptions) and options.source is not None:
            if request.open is not None or request.lists or options.weights_last:
                raise UnusableError("conflicting_rows", "Send rows or a source, not both.")
            files = find_files(options.source, scratch.settings.data_roots)
            address = scratch.settings.dask_scheduler
            runner = stack.enter_context(cluster.connect(address)) if address else None
            found, prepared = _from_files(files, options, scratch, runner)
        else:
            found, prepared = _from_upload(request, scratch)
        profile = prepared.dataset.profile
        if not profile.rows:
            raise profile.dropped.nothing_left()
        confirm_categories(found.schema, profile, found.guessed, options.features is not None)
        prepared.notices[:0] = found.notices
        yield prepared


def _from_upload(request: RowRequest[Any], scratch: Scratch) -> tuple[Survey, Prepared]:
    options = request.options
    table = request.table(_expected_names(options))
    found = survey(table, options, has_y="y" in request.lists)
    rows = LabelledRows(table, found.schema, options, request.lists, scratch.settings)
    keep_sample = isinstance(options, FitOptions) and options.keep_sample
    return found, read_upload(rows, scratch, keep_sample)


def _from_files(
    files: list[SourceFile], options: FitOptions, scratch: Scratch, runner: Runner | None
) -> tuple[Survey, Prepared]:
    current = files[0]

    def tables() -> Iterator[Table]:
        nonlocal current
        for current in files:
            yield open_file(current, options, _expected_names(options), scratch)

    try:
        opened = tables()
        found = survey(next(opened), options, has_y=False, others=opened)
        schema, shares = found.schema, []
        # Parts may travel, and the keys and the database's address must not go with them.
        settings = scratch.settings.without_secrets()
        for current in files:
            for groups in split_file(current, scratch):
                shares.append(Share(FilePart(current, groups, schema, options, settings)))
    except ServiceError as error:
        raise error.within(quote(current.name)) from None
    sample_rows = sample_size(len(schema.features)) if options.keep_sample else 0
    dataset = Dataset(shares, schema, sample_rows, scratch, runner)
    return found, Prepared(dataset, dataset.profile.dropped.notices())


@contextmanager
def naming_terms(terms: Terms) -> Iterator[None]:
    """The solvers know a column only by its position."""
    try:
        yield
    except OutOfRangeError as error:
        names = [*terms.names, terms.encoding.reading.target]
        raise OutOfRangeError(names[int(error.column)][:100], error.size) from None
