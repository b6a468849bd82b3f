"""Scoring a stored model on labelled rows."""

from typing import Any

import numpy as np

from fitline.options import EvaluateOptions
from service.design.rows.labelled import Dropped, labelled_rows
from service.features.predict.answering import store_notices
from service.model.scoring import Tally, undefined_notices
from service.runtime.errors import RowError
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload
from service.tables.request import decode

# The median keeps each row's error, and its weight and rank if it has a weight.
_BYTES_PER_ROW, _BYTES_PER_WEIGHTED_ROW = 16, 48


def evaluate(payload: Payload, services: Services, workspace: Workspace) -> dict[str, Any]:
    watch = Stopwatch()
    request = decode(payload.unwrapped(workspace), EvaluateOptions, workspace)
    options = request.options
    predictor, stale = services.cache.get(options.model)
    # Scoring is in the target's own units, where zero and less are as good as any value.
    schema = predictor.schema.model_copy(update={"log_target": False})
    table = request.table([*schema.inputs, options.target or schema.target])
    tally, dropped, settings = None, Dropped(), workspace.settings
    rows = labelled_rows(table, schema, options, request.lists, settings, False, dropped)
    for before, kept, chunk in rows:
        watch.lap("parse_ms")
        size = _BYTES_PER_ROW if chunk.weights is None else _BYTES_PER_WEIGHTED_ROW
        workspace.reserve(size * len(chunk), "The median error")
        try:
            if len(chunk):
                more = Tally.of(predictor, chunk, allow_unseen=options.unseen_levels == "average")
                tally = more if tally is None else tally.add(more)
        except RowError as error:
            error.index = error.index if kept is None else int(np.flatnonzero(kept)[error.index])
            raise error.at(before) from None
        watch.lap("compute_ms")
    if tally is None:
        raise dropped.nothing_left()
    metrics = tally.metrics()
    watch.lap("compute_ms")
    notices = dropped.notices() + tally.notices() + undefined_notices(metrics)
    return {
        "model": predictor.reference,
        "rows": tally.rows,
        "rows_dropped": dropped.rows,
        "metrics": metrics,
        "warnings": notices + store_notices(stale),
        "timing": watch.report(),
    }
