"""Fitting each group, and the overall fit. An append solves only the groups that it touches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset, KeyCoder
from service.design.rows.keys import check_group_count, codes_in, in_key_order, keys_of
from service.model.kinds.grouped.table import GroupTable
from service.model.kinds.grouped.views import with_line
from service.model.kinds.least_squares import cannot_append
from service.model.layers import Groups, GroupStatistics
from service.model.model import Model
from service.model.scoring import fit_metrics
from service.model.spec import Spec
from service.model.stored import Statistics, StoredSummary
from service.model.training import Trained, guarded, parameters_of, sample_of
from service.runtime.errors import listing
from service.runtime.notices import Notice, counted, notice
from solvers.fitting import fit_rows, fit_summary
from solvers.groups import (
    MAX_GROWTH,
    GroupFits,
    GroupSummaries,
    exchanged,
    fit_population,
    refine_groups,
    summarize_groups,
)
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.threads import blas_threads
from solvers.solution import Solution


def train_groups(spec: Spec, dataset: Dataset, parent: Model | None) -> Trained:
    spec = spec.model_copy(update={"formula": spec.formula.with_levels(dataset.profile)})
    keys, coder = _numbered(dataset)
    rows = dataset.encoded(Design(spec.formula), [coder])
    table, before = (GroupTable(spec, [], None), None) if parent is None else _resumed(parent, spec)
    rewritten = len(keys) + sum(layer.groups for layer in table.to_merge(len(keys)))
    purpose = f"Fitting {counted(len(keys), 'group')} of {counted(rows.terms, 'term')}"
    rows.workspace.reserve_at_least(table.working_bytes(rewritten, rows.count), purpose)
    with guarded(rows, spec, table.solving, None, parent), blas_threads(1):
        summaries = summarize_groups(rows, spec.fading)
        if before is None:
            table, whole = _started(table, summaries, rows, keys)
        else:
            table, whole = _appended(table, before, keys, summaries)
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
    notices = _open_notices(round(undetermined), whole.groups) if not spec.shrink else []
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


def _numbered(dataset: Dataset) -> tuple[list[str], KeyCoder]:
    """The keys in order, and what gives each row its key's index."""
    positions = dataset.schema.positions("group_by")
    if len(positions) == 1:
        index = dataset.key_index(positions[0])
        return index.labels, index
    found = dataset.reduce_chunks(partial(_keys_in, positions), _united, (1, 1 << 17))
    keys = in_key_order(found)
    return keys, partial(_codes, positions, dict(zip(keys, count())))


def _keys_in(positions: Sequence[int], _: int, chunk: Chunk) -> set[str]:
    return set(keys_of(chunk, positions)[0])


def _united(keys: set[str], more: set[str]) -> set[str]:
    keys |= more
    check_group_count(len(keys))
    return keys


def _codes(positions: Sequence[int], numbering: dict[str, int], chunk: Chunk) -> Indices:
    keys, rows = keys_of(chunk, positions)
    return codes_in(numbering, keys, -1).take(rows)


def _resumed(parent: Model, spec: Spec) -> tuple[GroupTable, _Whole]:
    """The parent's groups, with room for the terms of any new category values."""
    table, stored, design = GroupTable.of(parent), parent.statistics.groups, Design(spec.formula)
    assert stored is not None
    groups, undetermined = parent.description["groups"], stored.undetermined
    pooled = table.pooled(parent)
    if table.design.width == design.width:
        table = replace(table, spec=spec)
    elif spec.shrink:
        new = [name for name in design.names if name not in set(table.design.names)]
        raise cannot_append(
            f"These rows need the new terms {listing(new, 5)}, and an append to a model with "
            "shrink keeps its mean line."
        )
    else:
        position = dict(zip(design.keys(), count()))
        places = np.array([position[key] for key in table.design.keys()])  # noqa: SIM118
        table, pooled = table.under(spec, places), pooled.widened(places, design.width)
        undetermined = 0 if spec.ridge else groups
    totals = np.array([stored.squared_error, undetermined])
    return table, _Whole(groups, pooled, totals, stored.growth)


def _started(
    table: GroupTable, summaries: GroupSummaries, rows: Dataset, keys: list[str]
) -> tuple[GroupTable, _Whole]:
    solving = table.solving
    if table.spec.shrink:
        population = fit_population(
            summaries, fit_intercept=solving.fit_intercept, basis=solving.basis
        )
        table = replace(table, population=population)
    else:
        refine_groups(
            summaries,
            rows,
            fit_intercept=solving.fit_intercept,
            ridge=solving.ridge,
            basis=solving.basis,
        )
    fits = table.solve(summaries)
    whole = _Whole(len(keys), summaries.pooled(), _totals(fits))
    return table.with_groups(keys, summaries, fits), whole


def _appended(
    table: GroupTable, before: _Whole, keys: list[str], new: GroupSummaries
) -> tuple[GroupTable, _Whole]:
    old = table.find(keys)
    check_group_count(groups := before.groups + len(keys) - len(old))
    merged = old.merge(new) if len(old) else new
    fits = table.solve(merged)
    table, totals = table.with_groups(keys, merged, fits), _totals(fits)
    if len(old) == before.groups:
        return table, _Whole(groups, merged.pooled(), totals)
    totals += before.totals - (_totals(table.solve(old)) if len(old) else 0.0)
    if table.spec.fading is None or not len(old):
        return table, _Whole(groups, before.pooled.joined(new.pooled()), totals, before.growth)
    # The touched groups' earlier rows have lost weight, in the overall fit too.
    pooled, growth = exchanged(before.pooled, old.pooled(), merged.pooled())
    growth *= before.growth * max(1.0, before.totals[0] / max(totals[0], 1e-300))
    if growth <= MAX_GROWTH:
        return table, _Whole(groups, pooled, totals, float(growth))
    pools, sums = zip(
        *((own.pooled(), _totals(each)) for _, own, each in table.walk()), strict=True
    )
    return table, _Whole(groups, reduce(GroupSummaries.joined, pools), np.sum(sums, axis=0))


def _overall(
    pooled: GroupSummaries, rows: Dataset, table: GroupTable, parent: Model | None
) -> Solution:
    """One line through all the rows; with shrink, the mean line."""
    summary, reason = pooled.summary(0), "Each group is solved from its own sufficient statistics."
    solving, population = table.solving, table.population
    if pooled.squared is not None:
        solving = replace(solving, squared=pooled.squared.summary(0))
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
