"""Opening a body or a file as the table of its format."""

from collections.abc import Sequence

from fitline import media
from fitline.options import ReadOptions
from service.runtime.workspace import Workspace
from service.tables.formats.npy import open_npy
from service.tables.limits import check_size, claim_reading
from service.tables.names import check_named_once, given_names
from service.tables.table import Source, Table
from service.tables.text import as_utf8

_TEXT_COLUMN_BYTES = 2500


def open_table(
    source: Source,
    media_type: str,
    options: ReadOptions,
    expected: Sequence[str],
    workspace: Workspace,
    charset: str | None = None,
) -> Table:
    """Formats that need pyarrow are imported on first use, to keep start-up quick and small."""
    table: Table
    if media_type == media.NPY:
        table = open_npy(source, options.columns, workspace.settings)
        claim_reading(workspace, source.size // 16, table.width, 500)
        return table
    if media_type == media.NDJSON:
        from service.tables.formats.ndjson import NdjsonTable

        table = NdjsonTable(as_utf8(source, options.encoding or charset, workspace), workspace)
    elif media_type in (media.CSV, media.TSV):
        from service.tables.formats.csv_table import CsvTable

        text = as_utf8(source, options.encoding or charset, workspace)
        table = CsvTable(text, options, expected, "," if media_type == media.CSV else "\t")
    elif media_type == media.XLSX:
        from service.tables.formats.xlsx import XlsxTable

        table = XlsxTable(source, options, expected, workspace)
    else:
        from service.tables.formats.columnar import IpcTable, ParquetTable

        table = (ParquetTable if media_type == media.PARQUET else IpcTable)(source, workspace)
    check_size(0, table.width, workspace.settings)
    if table.spreadsheet:
        claim_reading(workspace, source.size // 4, table.width, _TEXT_COLUMN_BYTES)
    if table.names is None:
        table.names = given_names(options.columns, table.width)
    check_named_once(table.names, options.columns)
    return table
