"""The table of coefficients, as a page of JSON or as a whole file."""

from typing import Any

import numpy as np

from fitline import media
from service.features.models.loading import load_for_inference
from service.http.call import Call
from service.http.downloads import as_download
from service.http.reply import SENT_BYTES, Reply, dumps
from service.model.kinds import kind_named
from service.runtime.errors import UnusableError
from service.tables.writing import write_batches

OFFERS = (media.JSON, media.CSV, media.PARQUET, media.ARROW_STREAM, media.ARROW_FILE)
PAGE_ROWS, MAX_PAGE_ROWS = 1000, 10_000


def coefficients_reply(
    call: Call, reference: str, group: list[str] | None, cursor: str, limit: int
) -> Reply:
    accepted = call.accepted(OFFERS)
    paged = accepted == media.JSON
    if not paged and (cursor or limit != PAGE_ROWS):
        raise UnusableError(
            "conflicting_option",
            f"limit and cursor page JSON, and {accepted} holds the whole table. Leave them out.",
        )
    model = load_for_inference(call, reference, "This table")
    table = kind_named(model.spec.kind).coefficients(model, group, cursor, limit if paged else None)
    name = model.description["model"]
    if paged:
        rows = [row for batch in table.batches for row in _rows(batch)]
        return Reply(dumps({"model": name, "rows": rows, "next": table.next}))
    batches = (list(batch.items()) for batch in table.batches)
    spool = write_batches(batches, accepted, call.workspace)
    headers = [(b"fitline-model", name.encode()), *as_download("coefficients", accepted)]
    content_type = accepted + "; charset=utf-8" * (accepted == media.CSV)
    return Reply.of_pieces(spool.pieces(SENT_BYTES), spool.size, content_type, headers)


def _rows(batch: dict[str, Any]) -> list[dict[str, Any]]:
    columns = (each.tolist() if isinstance(each, np.ndarray) else each for each in batch.values())
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
