"""Scoring several models on the rows that all of them can predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitline.options import EvaluateModelsOptions
from service.design.columns.arithmetic import outside_domains
from service.design.rows.chunks import Chunk
from service.design.rows.labelled import Dropped, LabelledReader
from service.features.predict.answering import store_notices
from service.features.predict.comparable import (
    check_positions,
    common_measure,
    common_target,
    common_weights,
)
from service.features.predict.evaluating import merged, score_batches, scoring_schema
from service.model.predictor import Predictor
from service.model.scoring import Fitted, Tally, claim_errors, undefined_notices
from service.runtime.errors import RowError, UnusableError
from service.runtime.notices import counted, notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload
from service.tables.request import decode
from service.tables.table import Batch
from solvers.linalg.arrays import Mask
from solvers.linalg.threads import checkpoint, ordered_map, thread_count

# While a batch is scored, each model holds a row's fitted value, its flags and its target.
_SCORING_BYTES = 20


@dataclass
class _Entry:
    """How a model did on some rows."""

    predictor: Predictor
    # Of the rows that every model can predict.
    tally: Tally | None = None
    # The rows that have a target and that it cannot predict.
    unpredictable: int = 0


@dataclass
class _Round:
    """How all the models did on one batch."""

    entries: list[_Entry]
    rows: int
    unlabelled: int


def rank_models(payload: Payload, services: Services, workspace: Workspace) -> dict[str, Any]:
    watch = Stopwatch()
    request = decode(payload.unwrapped(workspace), EvaluateModelsOptions, workspace)
    options = request.options
    found = [services.cache.get(reference) for reference in options.models]
    # An alias and a number may mean one version.
    predictors = list({each.reference: each for each, _ in found}.values())
    measure = common_measure(predictors)
    target, notices = common_target(predictors, request)
    weight_column, more = common_weights(predictors, request)
    notices += more
    # Without its derived columns, a reader lets through the rows that are outside their domains.
    common: dict[str, Any] = {"target": target, "weight_column": weight_column, "derived": []}
    schemas = [scoring_schema(each).model_copy(update=common) for each in predictors]
    table = request.table([*schemas[0].inputs, target])
    if table.names is None:
        check_positions(predictors)
    # Models that read rows alike share a reader.
    readers: dict[LabelledReader, list[Predictor]] = {}
    for index, schema in enumerate(schemas):
        if schemas.index(schema) == index:
            alike = [each for each, own in zip(predictors, schemas, strict=True) if own == schema]
            with _naming(alike[0]):
                reader = LabelledReader(table, schema, options, request.lists, workspace.settings)
            readers[reader] = alike
    entries = {each: _Entry(each) for each in predictors}
    count, unlabelled, weighted = 0, 0, reader.weighted

    def claim(rows: int) -> None:
        cells = rows * len(entries)
        workspace.reserve(8 * (1 + weighted) * cells, "The models' errors")
        workspace.reserve_at_least(_SCORING_BYTES * cells * thread_count(), "The predictions")

    score = partial(_score, readers, options.unseen_levels == "error")
    for part in score_batches(table, list(readers), claim, score, watch):
        count, unlabelled = count + part.rows, unlabelled + part.unlabelled
        for addition in part.entries:
            entry = entries[addition.predictor]
            entry.tally = merged(entry.tally, addition.tally)
            entry.unpredictable += addition.unpredictable
    worst = max(entries.values(), key=lambda each: (each.unpredictable, each.predictor.reference))
    if not count:
        raise _nothing_shared(worst)
    claim_errors(workspace, count * min(len(entries), thread_count()), weighted=weighted)
    results = list(ordered_map(_result, entries.values()))
    results.sort(key=lambda each: _last_if_null(each["metrics"][measure]))
    watch.lap("compute_ms")
    if worst.unpredictable or unlabelled:
        message = (
            f"Left out rows that lack a target or that some model cannot predict. Every model is "
            f"scored on the same {counted(count, 'row')}."
        )
        notices.append(notice("rows_dropped", message))
    return {
        "ranked_by": measure,
        "rows": count,
        "results": results,
        "warnings": notices + store_notices(any(stale for _, stale in found)),
        "timing": watch.report(),
    }


def _last_if_null(value: float | None) -> float:
    return np.inf if value is None else value


@contextmanager
def _naming(predictor: Predictor, before: int = 0) -> Iterator[None]:
    try:
        yield
    except (UnusableError, RowError) as error:
        refusal = error.at(before) if isinstance(error, RowError) else error
        raise refusal.within(f"For {predictor.reference}") from None


def _score(
    readers: dict[LabelledReader, list[Predictor]], refuses_unseen: bool, before: int, batch: Batch
) -> _Round:
    shared = np.ones(batch.rows, bool)
    entries: list[_Entry] = []
    predicted: list[tuple[_Entry, Mask | None, Chunk, Fitted]] = []
    for reader, predictors in readers.items():
        checkpoint.get()()
        with _naming(predictors[0], before):
            chunk, dropped = reader.read(batch), Dropped()
            kept = reader.usable(before, chunk, dropped)
        if kept is not None:
            chunk, shared = chunk.take(kept), shared & kept
        # Without the features, which are not needed once they have been multiplied.
        labels = Chunk(np.empty((len(chunk), 0)), {}, chunk.target, chunk.weights)
        for predictor in predictors:
            entries.append(entry := _Entry(predictor, None, dropped.rows - dropped.unlabelled))
            if len(chunk):
                fitted, usable = _predict(predictor, chunk, refuses_unseen)
                shared[slice(None) if kept is None else kept] &= usable
                entry.unpredictable += len(usable) - int(np.count_nonzero(usable))
                predicted.append((entry, kept, labels, fitted))
    rows = int(np.count_nonzero(shared))
    for entry, kept, labels, fitted in predicted if rows else ():
        if rows < len(labels):
            chosen = shared if kept is None else shared[kept]
            labels, fitted = labels.take(chosen), fitted.take(chosen)
        entry.tally = Tally.of(entry.predictor, labels, fitted)
    return _Round(entries, rows, dropped.unlabelled)


def _predict(predictor: Predictor, chunk: Chunk, refuses_unseen: bool) -> tuple[Fitted, Mask]:
    """Also gives the rows that it can predict."""
    fitted = Fitted.of(predictor, chunk)
    fitted.codes, usable = {}, np.isfinite(fitted.values)
    if (outside := outside_domains(predictor.schema, chunk.values, remedy=None)) is not None:
        usable &= ~outside
    return fitted, usable & ~fitted.unseen if refuses_unseen else usable


def _nothing_shared(worst: _Entry) -> UnusableError:
    cause = f"{worst.predictor.reference} cannot predict {counted(worst.unpredictable, 'row')}. "
    return UnusableError(
        "no_rows",
        f"No row has a target and can be predicted by every model. "
        f"{cause * bool(worst.unpredictable)}Send complete rows, or use unseen_levels=average.",
    )


def _result(entry: _Entry) -> dict[str, Any]:
    assert entry.tally is not None
    metrics = entry.tally.metrics()
    return {
        "model": entry.predictor.reference,
        "metrics": metrics,
        "warnings": entry.tally.notices() + undefined_notices(metrics),
        "rows_unpredictable": entry.unpredictable,
    }
