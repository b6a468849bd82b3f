"""Scoring a stored model on labelled rows."""

from contextlib import closing, suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fitline.options import EvaluateOptions
from service.design.columns.schema import Schema
from service.design.rows.labelled import Dropped, labelled_rows
from service.features.predict.answering import store_notices
from service.model.predictor import Predictor
from service.model.scoring import Fitted, Tally, claim_errors, undefined_notices
from service.model.spread import feature_spread
from service.model.stored_spread import Spread
from service.model.watching import Coverage, Shift
from service.runtime.errors import ConflictError, RowError, ServiceError, UnusableError
from service.runtime.notices import Notice, notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload
from service.tables.request import decode

# Kept for as long as the cache keeps the predictor, which is the larger of the two.
_SPREADS: WeakKeyDictionary[Predictor, Spread | None] = WeakKeyDictionary()


def scoring_schema(predictor: Predictor) -> Schema:
    """Scoring is in the target's own units, where zero and less are as good as any value."""
    return predictor.schema.model_copy(update={"log_target": False})


def evaluate(payload: Payload, services: Services, workspace: Workspace) -> dict[str, Any]:
    watch = Stopwatch()
    request = decode(payload.unwrapped(workspace), EvaluateOptions, workspace)
    options = request.options
    predictor, stale = services.cache.get(options.model)
    schema = scoring_schema(predictor)
    table = request.table([*schema.inputs, options.target or schema.target])
    watch.lap("parse_ms")
    coverage, shift, left_out = (
        (None, None, []) if stale else _watchers(predictor, services, workspace)
    )
    watch.lap("compute_ms")
    tally, dropped, settings = None, Dropped(), workspace.settings
    rows = labelled_rows(table, schema, options, request.lists, settings, False, dropped)
    for before, kept, chunk in rows:
        watch.lap("parse_ms")
        if not len(chunk):
            continue
        claim_errors(workspace, len(chunk), weighted=chunk.weights is not None)
        try:
            fitted = Fitted.of(predictor, chunk, allow_unseen=options.unseen_levels == "average")
        except RowError as error:
            error.index = error.index if kept is None else int(np.flatnonzero(kept)[error.index])
            raise error.at(before) from None
        more = Tally.of(predictor, chunk, fitted)
        tally = more if tally is None else tally.add(more)
        if coverage is not None:
            coverage.see(chunk, fitted)
        if shift is not None:
            shift.see(chunk)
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
        "coverage": coverage and coverage.share(),
        "shift": shift and shift.by_feature(),
        "warnings": notices + left_out + store_notices(stale),
        "timing": watch.report(),
    }


def _watchers(
    predictor: Predictor, services: Services, workspace: Workspace
) -> tuple[Coverage | None, Shift | None, list[Notice]]:
    """Only these need the model's statistics, so a failure to load them fails nothing else."""
    coverage = shift = None
    try:
        if predictor not in _SPREADS:
            with closing(workspace.apart()) as loading:
                _SPREADS[predictor] = feature_spread(
                    services.store.model(predictor.reference, loading)
                )
        if (spread := _SPREADS[predictor]) is not None:
            shift = Shift(predictor, spread)
        with suppress(ConflictError, UnusableError):  # It has no prediction intervals.
            coverage = Coverage(predictor, services.cache.intervals(predictor))
    except ServiceError as error:
        missing = "coverage is" if shift else "coverage and shift are"
        return None, shift, [notice("statistics_unavailable", f"{missing} null. {error}")]
    return coverage, shift, []
