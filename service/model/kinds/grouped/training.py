"""Fitting each group, and the overall fit. An append solves only the groups that it touches."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.rows.dataset import Dataset, KeyCoder
from service.design.rows.keys import check_group_count
from service.model.kinds.grouped.far_groups import check_far_groups
from service.model.kinds.grouped.new_rows import newest_times, numbered
from service.model.kinds.grouped.table import GroupTable, records_of
from service.model.kinds.grouped.views import with_line
from service.model.layers import Groups, GroupStatistics
from service.model.model import Model
from service.model.scoring import fit_metrics
from service.model.spec import Spec
from service.model.stored import Statistics, StoredSummary
from service.model.training import Trained, guarded, parameters_of, sample_of
from service.runtime.notices import Notice, counted, notice
from solvers.fitting import fit_rows, fit_summary
from solvers.groups import (
    MAX_GROWTH,
    GroupFits,
    GroupSummaries,
    exchanged,
    fit_population,
    refine_groups,
    summarize_centred,
    summarize_groups,
)
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import blas_threads
from solvers.solution import Solution

_RELEARNT = notice(
    "shrink_refitted",
    "These rows need new terms, so the mean line and the variances were estimated again, from all "
    "the rows. Every group's line has moved.",
)


def train_groups(spec: Spec, dataset: Dataset, parent: Model | None) -> Trained:
    spec = spec.model_copy(update={"formula": spec.formula.with_levels(dataset.profile)})
    table, before = (GroupTable(spec, [], None), None) if parent is None else _resumed(parent, spec)
    # Learning the mean line again changes every group.
    relearns = spec.shrink and before is not None and table.population is None
    keys, coder = numbered(dataset, chain.from_iterable(table.keys_in_layers()) if relearns else ())
    rows = dataset.encoded(table.design, [coder])
    rewritten = len(keys) + sum(layer.groups for layer in table.to_merge(len(keys)))
    purpose = f"Fitting {counted(len(keys), 'group')} of {counted(rows.terms, 'term')}"
    needed = table.working_bytes(rewritten, rows.count, dataset.profile.key_bytes)
    rows.workspace.reserve_at_least(needed, purpose)
    with guarded(rows, spec, table.solving, None, parent), blas_threads(1):
        table, whole = _with_rows(table, before, rows, keys, coder)
        solution = _overall(whole.pooled, rows, table, parent)
    squared_error, undetermined = np.maximum(whole.totals, 0.0).tolist()
    twin = whole.pooled.squared
    statistics = Statistics(
        squared_error=solution.squared_error,
        summary=StoredSummary.of(solution.summary),
        squared=StoredSummary.of(None if twin is None else twin.summary(0)),
        sample=sample_of(rows, parent),
        groups=GroupStatistics(
            squared_error=squared_error,
            undetermined=round(undetermined),
            pooled=whole.pooled.records()[0],
            growth=whole.growth,
            population=None if table.population is None else table.population.record(),
        ),
    )
    groups = Groups(count=whole.groups, layers=list(table.layers))
    parameters = parameters_of(spec, solution, rows, parent).model_copy(update={"groups": groups})
    # The metrics are those of the model's predictions, which come from each row's own group.
    own = replace(solution, squared_error=squared_error)
    reply: dict[str, Any] = {
        "groups": whole.groups,
        "metrics": {"train": fit_metrics(own.mse, own.r2)},
    }
    if twin is not None:
        reply["effective_rows"] = float(whole.pooled.faded_rows[0] ** 2 / twin.faded_rows[0])
    notices = [_RELEARNT] if relearns else []
    if not spec.shrink:
        notices = _open_notices(round(undetermined), whole.groups)
    return Trained(rows.design, solution, parameters, statistics, reply=reply, notices=notices)


@dataclass(frozen=True)
class _Whole:
    """What is known of all the groups together."""

    groups: int
    pooled: GroupSummaries
    totals: Floats
    growth: float = 1.0


def _totals(fits: GroupFits) -> Floats:
    """The squared error, and the count of groups that leave a coefficient open."""
    return np.array([fits.squared_error.sum(), fits.relations.tied.sum()])


def _resumed(parent: Model, spec: Spec) -> tuple[GroupTable, _Whole]:
    """The parent's groups, with room for the terms of any new category values."""
    table, stored, design = GroupTable.of(parent), parent.statistics.groups, Design(spec.formula)
    assert stored is not None
    groups, undetermined = parent.description["groups"], stored.undetermined
    pooled = table.pooled(parent)
    if table.design.width == design.width:
        table = replace(table, spec=spec)
    else:
        places = design.places_of(table.design)
        table, pooled = table.under(spec, places), pooled.widened(places, design.width)
        table = replace(table, population=None)
        undetermined = 0 if spec.ridge else groups
    totals = np.array([stored.squared_error, undetermined])
    return table, _Whole(groups, pooled, totals, stored.growth)


def _with_rows(
    table: GroupTable, before: _Whole | None, rows: Dataset, keys: list[str], coder: KeyCoder
) -> tuple[GroupTable, _Whole]:
    codes, records = table.look_up(keys)
    check_group_count(groups := (before.groups if before else 0) + len(keys) - len(codes))
    times = newest_times(rows, keys, coder, codes, records[:, -1]) if table.timed else None
    old, solving, fading = table.summaries(codes, records), table.solving, table.spec.fading
    fit_intercept, basis = solving.fit_intercept, solving.basis
    if basis is not None and table.centres:
        new, merged = summarize_centred(rows, fading, basis, old, len(keys))
    else:
        merged = old.merge(new := summarize_groups(rows, fading))
    if table.spec.shrink and table.population is None:
        population = fit_population(merged, fit_intercept=fit_intercept, basis=basis)
        table = replace(table, population=population)
    elif before is None:
        refine_groups(merged, rows, fit_intercept=fit_intercept, ridge=solving.ridge, basis=basis)
    fits = table.solve(merged)
    if not table.spec.shrink:
        check_far_groups(table.design, merged, fits, keys)
    table, totals = table.with_groups(keys, records_of(merged, times), fits), _totals(fits)
    if before is None or len(old) == before.groups:
        return table, _Whole(groups, table.pool(merged), totals)
    totals += before.totals - (_totals(table.solve(old)) if len(old) else 0.0)
    if fading is None or not len(old):
        return table, _Whole(groups, before.pooled.joined(table.pool(new)), totals, before.growth)
    # The touched groups' earlier rows have lost weight, in the overall fit too.
    pooled, growth = exchanged(before.pooled, table.pool(old), table.pool(merged))
    growth *= before.growth * max(1.0, before.totals[0] / max(totals[0], 1e-300))
    if growth > MAX_GROWTH:
        return table, _counted_afresh(table, groups)
    return table, _Whole(groups, pooled, totals, float(growth))


def _counted_afresh(table: GroupTable, groups: int) -> _Whole:
    batches = ((table.pool(summaries), _totals(fits)) for _, summaries, fits in table.walk())
    pools, totals = zip(*batches, strict=True)
    return _Whole(groups, reduce(GroupSummaries.joined, pools), np.sum(totals, axis=0))


def _overall(
    pooled: GroupSummaries, rows: Dataset, table: GroupTable, parent: Model | None
) -> Solution:
    """One line through all the rows; with shrink, the mean line."""
    summary, reason = pooled.summary(0), "Each group is solved from its own sufficient statistics."
    solving, population = table.solving, table.population
    if pooled.squared is not None:
        solving = solving.changed(squared=pooled.squared.summary(0))
    if parent is not None:
        reason = f"Appended to {parent.description['model']}."
    if parent or population or pooled.fading:
        solution = replace(fit_summary(summary, solving, reason), device=rows.device)
    else:
        solution = replace(fit_rows(rows, solving, (summary, "qr")), reason=reason)
    return solution if population is None else with_line(solution, population.theta, solving)


def _open_notices(undetermined: int, groups: int) -> list[Notice]:
    message = (
        f"In {undetermined:,} of {counted(groups, 'group')}, the rows are too few or too alike to "
        "determine every coefficient. Those estimates are null in /coefficients. With shrink or "
        "ridge, every group gets a line."
    )
    return [notice("rank_deficient", message)] if undetermined else []
