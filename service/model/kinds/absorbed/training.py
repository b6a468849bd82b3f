"""Fitting a model with absorbed effects, or appending to one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.recentring import change_of, recentred, refilled
from service.design.rows.dataset import Dataset
from service.design.rows.keys import KeyIndex
from service.model.conflicts import conflict
from service.model.model import Model
from service.model.sandwiches import check_clusters, sandwich_statistics
from service.model.spec import Spec
from service.model.stored import Statistics, StoredSummary
from service.model.stored_effects import AbsorbedColumn, Effects, LevelMeans
from service.model.training import Trained, guarded, parameters_of, sample_of
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.absorbing.fitting import checks_of, level_effects, panel_meat, solve_within
from solvers.absorbing.leverage import check_leverage_size
from solvers.absorbing.within import Within
from solvers.linalg.threads import blas_threads
from solvers.rows.keyed import KeyColumn
from solvers.solution import Options, Solution
from solvers.summary.summarize import check_summary_range


def train_absorbed(spec: Spec, dataset: Dataset, parent: Model | None) -> Trained:
    if not spec.formula.intercept:
        raise conflict("absorb", "a formula with no intercept", "the effects are intercepts")
    keys, factors, clusters = _keys(dataset, parent)
    if spec.robust and parent is None:
        check_leverage_size(factors)
    first = Design(spec.formula.with_levels(dataset.profile))
    rows = dataset.encoded(first, keys)
    solving = Options(solver="closed_form", ridge=spec.ridge)
    with guarded(rows, spec, solving, None, parent), blas_threads(1):
        if parent is None:
            rows.keep_blocks(len(keys))
            within = Within.of(rows, factors)
        else:
            earlier = _inherited(parent, first)
            design = refilled(recentred(first, rows, earlier.summary), dataset)
            rows, change = dataset.encoded(design, keys), change_of(first, design)
            earlier = earlier if change is None else earlier.transformed(change)
            within = earlier.merge(Within.of(rows, factors))
            check_summary_range(rows, within.summary)
        solution = replace(solve_within(within, spec.ridge, rows.design.basis), device=rows.device)
        effects = _effects(within, solution, keys[: len(factors)])
        spec = spec.model_copy(update={"formula": rows.design.formula})
        sandwich: dict[str, Any] = {}
        if spec.covariance != "ordinary" and not spec.ridge and parent is None:
            meat = panel_meat(solution, rows, within, factors, clusters, spec.hac_lags)
            sandwich = sandwich_statistics(meat, clusters)
    means = LevelMeans(weights=within.weights[0], offsets=within.effects[0].ravel())
    statistics = Statistics(
        squared_error=solution.squared_error,
        summary=StoredSummary.of(solution.summary),
        level_means=means if len(factors) == 1 else None,
        sample=sample_of(rows, parent),
        **sandwich,
    )
    parameters = parameters_of(spec, solution, rows, parent).model_copy(update={"effects": effects})
    names = [rows.schema.columns[key.position] for key in keys[: len(factors)]]
    counts = {name: factor.size for name, factor in zip(names, factors, strict=True)}
    return Trained(
        rows.design,
        solution,
        parameters,
        statistics,
        reply={"absorbed": counts},
        notices=_notices(within, solution, rows.design, names),
    )


def _keys(
    dataset: Dataset, parent: Model | None
) -> tuple[list[KeyIndex], list[KeyColumn], list[KeyColumn]]:
    """What codes the rows, and where the absorbed columns and the clusters are among that."""
    schema, stored = dataset.schema, parent and parent.parameters.effects
    keys = [
        dataset.key_index(position, stored.columns[index].labels if stored else None)
        for index, position in enumerate(schema.positions("absorb"))
    ]
    factors = [KeyColumn(index, len(key.labels)) for index, key in enumerate(keys)]
    by_name = {schema.columns[key.position]: each for key, each in zip(keys, factors, strict=True)}
    clusters = []
    for position in schema.positions("cluster"):
        if (column := by_name.get(schema.columns[position])) is None:
            keys.append(dataset.key_index(position))
            column = KeyColumn(len(keys) - 1, len(keys[-1].labels))
        check_clusters(schema.columns[position], column.size)
        clusters.append(column)
    return keys, factors, clusters


def _inherited(parent: Model, design: Design) -> Within:
    """With room for new category values."""
    summary, means = parent.statistics.summary, parent.statistics.level_means
    assert summary is not None
    assert means is not None
    offsets = means.offsets.reshape(len(means.weights), -1)
    places = design.places_of(Design(parent.spec.formula))
    return Within.of_means(summary.summary(), means.weights, offsets).widened(places, design.width)


def _effects(within: Within, solution: Solution, keys: Sequence[KeyIndex]) -> Effects:
    checks, values = checks_of(within, solution), level_effects(within, solution)
    columns = [
        AbsorbedColumn(labels=key.labels, effects=values[j], checks=checks and checks.levels[j])
        for j, key in enumerate(keys)
    ]
    if checks is None:
        return Effects(columns=columns)
    return Effects(columns=columns, null=checks.null, slack=checks.slack)


def _notices(within: Within, solution: Solution, design: Design, names: list[str]) -> list[Notice]:
    assert solution.system is not None
    notices = []
    if explained := [design.names[j] for j in np.flatnonzero(solution.system.norms == 0)]:
        message = (
            f"The effects of {listing(names)} leave nothing of {listing(explained)} to estimate. "
            "Drop such a term, or do not absorb the column that fixes its value."
        )
        notices.append(notice("absorbed_terms", message))
    if within.null_effects is not None:
        message = (
            f"The rows do not link all the values of {listing(names)} to each other. Coefficients "
            "are not affected, but a row that joins unlinked values is not estimable."
        )
        notices.append(notice("disconnected_effects", message))
    return notices
