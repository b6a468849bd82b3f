"""Refusing a body, or the table in it, that is past a limit."""

from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB, Settings
from service.runtime.workspace import Workspace
from solvers.linalg.threads import thread_count

# Measured: what a cell takes on its way to the solver, and what the batches of one thread take.
_CELL_BYTES, _THREAD_BYTES = 64, 22 * MIB


def check_body_size(size: int, is_json: bool, settings: Settings) -> None:
    if is_json and size > settings.max_json_bytes:
        raise TooLargeError(
            "body_too_large",
            f"A JSON body may have {settings.max_json_bytes:,} bytes once decompressed. "
            "Send the rows as npy, Parquet, Arrow or CSV, or raise FITLINE_MAX_JSON_BYTES.",
        )
    if size > settings.max_body_bytes:
        raise TooLargeError(
            "body_too_large",
            f"A body may have {settings.max_body_bytes:,} bytes once decompressed. "
            "Send it in parts with append, or raise FITLINE_MAX_BODY_BYTES.",
        )


def check_size(rows: int, width: int, settings: Settings) -> None:
    if width > settings.max_terms + 2:
        raise TooLargeError(
            "too_many_terms",
            f"The rows have {width:,} columns, and the limit is {settings.max_terms:,}. "
            "Send fewer, or raise FITLINE_MAX_TERMS.",
        )
    if rows * max(width, 1) > settings.max_cells:
        raise TooLargeError(
            "too_many_cells",
            f"The rows decode to more than {settings.max_cells:,} cells. "
            "Send them in parts, or raise FITLINE_MAX_CELLS.",
        )


def claim_reading(workspace: Workspace, cells: int, width: int, column_bytes: int = 3000) -> None:
    """The batches in flight. A table takes no more than a few, however long it is."""
    batches = min(_CELL_BYTES * cells, (thread_count() + 2) * _THREAD_BYTES)
    workspace.reserve_at_least(batches + width * column_bytes, "Reading the rows")
