"""Scoring a stored model on labelled rows."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fitline.options import EvaluateOptions
from service.design.columns.schema import Schema
from service.design.rows.labelled import Dropped, LabelledReader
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
from service.tables.table import Batch, Table
from solvers.linalg.threads import ordered_map

Result = TypeVar("Result")

# Kept for as long as the cache keeps the predictor, which is the larger of the two.
_SPREADS: WeakKeyDictionary[Predictor, Spread | None] = WeakKeyDictionary()


@dataclass
class _Scored:
    """Some rows' share of the reply."""

    dropped: Dropped = field(default_factory=Dropped)
    tally: Tally | None = None
    # What `Coverage` and `Shift` make of them.
    covered: Any = 0
    sums: Any = 0

    @np.errstate(all="ignore")
    def add(self, other: "_Scored") -> None:
        self.dropped.add(other.dropped)
        self.tally = merged(self.tally, other.tally)
        self.covered, self.sums = self.covered + other.covered, self.sums + other.sums


def merged(first: Tally | None, second: Tally | None) -> Tally | None:
    return first.add(second) if first and second else first or second


def scoring_schema(predictor: Predictor) -> Schema:
    """Scoring is in the target's own units, where zero and less are as good as any value."""
    return predictor.schema.model_copy(update={"log_target": False})


def score_batches(
    table: Table,
    readers: list[LabelledReader],
    claim: Callable[[int], None],
    score: Callable[[int, Batch], Result],
    watch: Stopwatch,
) -> Iterator[Result]:
    """Parse the table once for all its readers, and score its batches on the threads.

    `claim` is first told a batch's rows. `score` is given the count of rows before it.
    """
    others = set[int]().union(*(reader.others for reader in readers))
    numbers = set[int]().union(*(reader.numbers for reader in readers)) - others
    rows = 0
    # Parsing runs ahead, so its fault waits for any that the earlier rows have.
    fault: ServiceError | None = None

    def batches() -> Iterator[tuple[int, Batch]]:
        nonlocal rows, fault
        try:
            for before, batch in table.scan(lambda batch: batch, numbers, others):
                watch.lap("parse_ms")
                claim(batch.rows)
                yield before, batch
                watch.lap("compute_ms")
                rows = before + batch.rows
        except ServiceError as error:
            fault = error

    def placed(found: tuple[int, Batch]) -> Result:
        try:
            return score(*found)
        except RowError as error:
            raise error.at(found[0]) from None

    yield from (ordered_map if table.parallel else map)(placed, batches())
    if fault:
        raise fault
    for reader in readers:
        reader.finish(rows)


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
    reader = LabelledReader(table, schema, options, request.lists, workspace.settings)

    def score(before: int, batch: Batch) -> _Scored:
        chunk, scored = reader.read(batch), _Scored()
        if (kept := reader.usable(before, chunk, scored.dropped)) is not None:
            chunk = chunk.take(kept)
        if not len(chunk):
            return scored
        try:
            fitted = Fitted.of(predictor, chunk, allow_unseen=options.unseen_levels == "average")
        except RowError as error:
            error.index = error.index if kept is None else int(np.flatnonzero(kept)[error.index])
            raise
        scored.tally = Tally.of(predictor, chunk, fitted)
        scored.covered = coverage.count(chunk, fitted) if coverage else 0
        scored.sums = shift.sums(chunk) if shift else 0
        return scored

    whole, claim = _Scored(), partial(claim_errors, workspace, weighted=reader.weighted)
    for part in score_batches(table, [reader], claim, score, watch):
        whole.add(part)
    if (tally := whole.tally) is None:
        raise whole.dropped.nothing_left()
    metrics = tally.metrics()
    watch.lap("compute_ms")
    notices = whole.dropped.notices() + tally.notices() + undefined_notices(metrics)
    return {
        "model": predictor.reference,
        "rows": tally.rows,
        "rows_dropped": whole.dropped.rows,
        "metrics": metrics,
        "coverage": coverage and coverage.share(whole.covered),
        "shift": shift and shift.by_feature(whole.sums),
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
            intervals = services.cache.intervals(predictor)
            coverage = Coverage(predictor, intervals.for_request(workspace))
    except ServiceError as error:
        missing = "coverage is" if shift else "coverage and shift are"
        return None, shift, [notice("statistics_unavailable", f"{missing} null. {error}")]
    return coverage, shift, []
