"""Opening a body or a file as the table of its format."""

from collections.abc import Sequence
from pkgutil import resolve_name

from fitline import media
from fitline.options import ReadOptions
from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.limits import check_size
from service.tables.names import check_named_once, given_names
from service.tables.table import Source, Table

# What opens each format, from (source, options, expected, workspace). They are in formats/, and
# named, not imported, so that pyarrow loads only on first use: start-up stays quick and small.
FORMATS = {
    media.NPY: "npy:open_npy",
    media.CSV: "csv_table:CsvTable",
    media.TSV: "csv_table:TsvTable",
    media.NDJSON: "ndjson:NdjsonTable",
    media.XLSX: "xlsx:XlsxTable",
    media.PARQUET: "columnar:ParquetTable",
    media.ARROW_FILE: "columnar:IpcTable",
    media.ARROW_STREAM: "columnar:IpcTable",
}


def check_row_choice(options: ReadOptions, media_type: str) -> None:
    """Passing over these options would read rows that the caller meant to leave out."""
    if options.sheet is not None and media_type != media.XLSX:
        detail = f"sheet is for xlsx, and these rows are {media_type}. Leave it out."
        raise UnusableError("conflicting_option", detail)
    if options.last_row is not None and media_type not in (media.CSV, media.TSV, media.XLSX):
        detail = f"last_row is for CSV and xlsx, and these rows are {media_type}."
        raise UnusableError("conflicting_option", f"{detail} Send only the rows that you want.")


def open_table(
    source: Source,
    media_type: str,
    options: ReadOptions,
    expected: Sequence[str],
    workspace: Workspace,
) -> Table:
    """`expected` are names that a header should hold, which is how it is told from a title."""
    check_row_choice(options, media_type)
    opener = resolve_name(f"service.tables.formats.{FORMATS[media_type]}")
    table: Table = opener(source, options, expected, workspace)
    check_size(0, table.width, workspace.settings)
    if table.names is None:
        table.names = given_names(options.columns, table.width)
    else:
        check_named_once(table.names, options.columns)
    return table
