"""From a request to the data set of a new model: infer the columns' kinds, and read the rows."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from fitline.options import DesignOptions, FitOptions
from service.design.columns.categories import confirm_categories
from service.design.columns.extras import named_extras
from service.design.columns.inferring import InferredSchema
from service.design.language.parsing import parse
from service.design.rows.dataset import Dataset
from service.design.rows.upload import Upload
from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.request import RowRequest

if TYPE_CHECKING:
    from service.design.rows.files import Files

# Refusals that a look at every row may avoid, or may explain better.
_UNFORESEEN = ("not_a_number", "free_text")


@contextmanager
def training_rows(request: RowRequest[Any], workspace: Workspace) -> Iterator[Dataset]:
    """They can be read again until the block ends."""
    options, settings = request.options, workspace.settings
    listed = [options.target, options.weight_column, *(options.features or ())]
    listed += parse(options.formula).columns if options.formula else []
    expected = [name for name in listed if name] + [name for _, name in named_extras(options)]
    if not isinstance(options, FitOptions) or options.source is None:
        yield _read(Upload(request, expected, workspace), options)
        return
    from service.design.rows import cluster
    from service.design.rows.files import Files
    from service.tables.sources.finding import find_files

    if options.weights_last:
        detail = "source and weights_last cannot be used together. Give weight_column instead."
        raise UnusableError("conflicting_option", detail)
    if request.open is not None or request.lists:
        raise UnusableError("conflicting_rows", "Send rows or a source, not both.")
    files, address = find_files(options.source, settings.data_roots), settings.dask_scheduler
    with cluster.connect(address) if address else nullcontext() as runner:
        yield _read(Files(files, options, expected, workspace, runner), options)


def _read(rows: "Upload | Files", options: DesignOptions) -> Dataset:
    inferred, dataset = _infer_and_read(rows, options)
    if options.missing is None:
        inferred.check_gaps(dataset.profile)
    if not dataset.count:
        raise dataset.profile.dropped.nothing_left()
    dataset.notices = inferred.notices
    return dataset


def _infer_and_read(
    rows: "Upload | Files", options: DesignOptions
) -> tuple[InferredSchema, Dataset]:
    """The first rows nearly always tell how to read the rest. If not, judge by them all."""

    def read(found: InferredSchema) -> Dataset:
        if found.problems.causes:
            raise found.problems.refusal()
        keep_sample = isinstance(options, FitOptions) and options.keep_sample
        dataset = rows.read(found.schema, keep_sample=keep_sample)
        confirm_categories(found.schema, dataset.profile, found.guessed)
        return dataset

    quick = rows.infer(())
    try:
        dataset = read(quick)
    except UnusableError as error:
        if not (quick.problems.causes or error.code in _UNFORESEEN):
            raise
        found = rows.infer(None)
        objected = quick.problems.causes or found.problems.causes
        if found.schema == quick.schema and not objected:
            raise
        return found, read(found)
    if doubts := quick.doubts(dataset.profile):
        found = rows.infer(doubts)
        if found.schema != quick.schema or found.problems.causes:
            return found, read(found)
    return quick, dataset
