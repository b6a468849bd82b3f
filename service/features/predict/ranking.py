"""Scoring several models on the rows that all of them can predict."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fitline.options import EvaluateModelsOptions
from service.design.columns.arithmetic import outside_domains
from service.design.columns.matching import Names
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.design.rows.labelled import Dropped, labelled_rows
from service.features.predict.answering import store_notices
from service.features.predict.comparable import (
    check_positions,
    common_measure,
    common_target,
    common_weights,
)
from service.features.predict.evaluating import scoring_schema
from service.model.predictor import Predictor
from service.model.scoring import Fitted, Tally, claim_errors, undefined_notices
from service.runtime.errors import UnusableError
from service.runtime.notices import counted, notice
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.payload import Payload
from service.tables.request import RowRequest, decode
from service.tables.table import ArrowBatch, Batch, MemoryTable, Table
from solvers.linalg.arrays import Indices, Mask
from solvers.linalg.threads import ordered_map, thread_count

# For each model: a row's fitted value and flags; and its place, target and weight.
_FITTED_BYTES, _LABEL_BYTES = 12, 24


@dataclass
class _Entrant:
    predictor: Predictor
    # For each batch: its rows' places in the table, their labels, and what the model made of them.
    batches: list[tuple[Indices, Chunk, Fitted]] = field(default_factory=list)
    # The rows that have a target, and lack a feature.
    incomplete: int = 0


def rank_models(payload: Payload, services: Services, workspace: Workspace) -> dict[str, Any]:
    watch = Stopwatch()
    request = decode(payload.unwrapped(workspace), EvaluateModelsOptions, workspace)
    options = request.options
    found = [services.cache.get(reference) for reference in options.models]
    # An alias and a number may mean one version.
    entrants = list({each.reference: _Entrant(each) for each, _ in found}.values())
    predictors = [each.predictor for each in entrants]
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
    distinct = [schema for index, schema in enumerate(schemas) if schemas.index(schema) == index]
    if len(distinct) > 1:
        table = _parsed_once(table, predictors, options, [target, weight_column], workspace)
    for schema in distinct:
        alike = [each for each, own in zip(entrants, schemas, strict=True) if own == schema]
        rows, unlabelled = _predict(alike, schema, table, request, workspace, watch)
    shared, unpredictable = _shared_rows(entrants, rows, options)
    count = int(shared.sum())
    weighted = entrants[0].batches[0][1].weights is not None
    claim_errors(workspace, count * min(len(entrants), thread_count()), weighted=weighted)
    results = list(ordered_map(partial(_result, shared), entrants))
    for result, lost in zip(results, unpredictable, strict=True):
        result["rows_unpredictable"] = lost
    results.sort(key=lambda each: _last_if_null(each["metrics"][measure]))
    watch.lap("compute_ms")
    if any(unpredictable) or unlabelled:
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


def _parsed_once(
    table: Table,
    predictors: list[Predictor],
    options: EvaluateModelsOptions,
    labels: list[str | None],
    workspace: Workspace,
) -> Table:
    """The same table with every column that a model wants at hand, if there is room for them."""
    if table.names is None or isinstance(table, MemoryTable) or table.sparse:
        return table
    readers, names = [], Names(table.names)
    for each in predictors:
        with _naming(each):
            readers.append(each.reader(table, options))
    others = {index for name in labels if name and (index := names.find(name)) is not None}
    others.update(*(reader.others for reader in readers))
    others.update(() if table.trailing_weights is None else [table.trailing_weights])
    numbers = set().union(*(reader.numbers for reader in readers)) - others

    def parsed(batch: Batch) -> ArrowBatch:
        return ArrowBatch({index: batch.column(index) for index in numbers | others}, batch.rows)

    batches = []
    for _, batch in table.scan(parsed, numbers, others):
        if not workspace.try_hold(sum(column.nbytes for column in batch.columns.values())):
            return table
        batches.append(batch)
    table = copy(table)
    table.loads = lambda numbers, others: iter(batches)  # type: ignore[method-assign]
    return table


@contextmanager
def _naming(predictor: Predictor) -> Iterator[None]:
    try:
        yield
    except UnusableError as error:
        raise error.within(f"For {predictor.reference}") from None


def _predict(
    entrants: list[_Entrant],
    schema: Schema,
    table: Table,
    request: RowRequest[EvaluateModelsOptions],
    workspace: Workspace,
    watch: Stopwatch,
) -> tuple[int, int]:
    """For models that read rows alike. Gives the count of all rows, and of those with no label."""
    rows, dropped, settings = 0, Dropped(), workspace.settings
    with _naming(entrants[0].predictor):
        for before, kept, chunk in labelled_rows(
            table, schema, request.options, request.lists, settings, False, dropped
        ):
            watch.lap("parse_ms")
            rows = before + len(chunk if kept is None else kept)
            if not len(chunk):
                continue
            size = len(chunk) * (_LABEL_BYTES + _FITTED_BYTES * len(entrants))
            workspace.reserve(size, "The models' predictions")
            places = np.arange(before, rows) if kept is None else before + np.flatnonzero(kept)
            weights = None if chunk.weights is None else chunk.weights.copy()
            labels = Chunk(np.empty((len(chunk), 0)), {}, chunk.y.copy(), weights)
            for each in entrants:
                fitted = replace(Fitted.of(each.predictor, chunk), codes={})
                outside = outside_domains(each.predictor.schema, chunk.values, remedy=None)
                if outside is not None:
                    fitted.values[outside] = np.nan
                each.batches.append((places, labels, fitted))
            watch.lap("compute_ms")
    for each in entrants:
        each.incomplete = dropped.rows - dropped.unlabelled
    return rows, dropped.unlabelled


def _shared_rows(
    entrants: list[_Entrant], rows: int, options: EvaluateModelsOptions
) -> tuple[Mask, list[int]]:
    """The rows that every model can predict, and how many each cannot."""
    votes, unpredictable = np.zeros(rows, np.uint8), []
    for each in entrants:
        lost = each.incomplete
        for places, _, fitted in each.batches:
            usable = np.isfinite(fitted.values)
            if options.unseen_levels == "error":
                usable &= ~fitted.unseen
            votes[places] += usable
            lost += len(usable) - int(usable.sum())
        unpredictable.append(lost)
    if not (shared := votes == len(entrants)).any():
        lost, worst = max(
            zip(unpredictable, (e.predictor.reference for e in entrants), strict=True)
        )
        cause = f"{worst} cannot predict {counted(lost, 'row')}. "
        raise UnusableError(
            "no_rows",
            f"No row has a target and can be predicted by every model. {cause * bool(lost)}"
            "Send complete rows, or use unseen_levels=average.",
        )
    return shared, unpredictable


def _result(shared: Mask, entrant: _Entrant) -> dict[str, Any]:
    tallies = []
    for places, labels, fitted in entrant.batches:
        if (chosen := shared[places]).all():
            tallies.append(Tally.of(entrant.predictor, labels, fitted))
        elif chosen.any():
            tallies.append(Tally.of(entrant.predictor, labels.take(chosen), fitted.take(chosen)))
    tally = reduce(Tally.add, tallies)
    metrics = tally.metrics()
    warnings = tally.notices() + undefined_notices(metrics)
    return {"model": entrant.predictor.reference, "metrics": metrics, "warnings": warnings}
