"""From a solution to the model that is stored."""

import math
from typing import Any

import numpy as np

from service.design.matrix import Terms
from service.design.rows.chunks import Chunk
from service.model.model import Model
from service.model.stored import Parameters, Sample, Statistics, StoredRelations, StoredSummary
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.linalg.arrays import Floats
from solvers.rows.fading import Fading
from solvers.rows.source import MAX_SUMMARY_TERMS
from solvers.solution import Solution
from solvers.summary.summary import Summary


def defined(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def fit_metrics(mse: float, r2: float | None) -> dict[str, float | None]:
    return {"mse": defined(mse), "rmse": defined(math.sqrt(mse)), "r2": defined(r2)}


def _short_rank(solution: Solution, terms: Terms) -> str | None:
    system, names = solution.system, terms.names
    if system is None:
        if solution.relations is None:
            return None
        return (
            f"{listing([names[j] for j in np.flatnonzero(solution.relations.null)])} are constant "
            "or collinear, or the rows are too few. Other values for their coefficients fit as "
            "well. Drop some of them, or add ridge."
        )
    if system.dependence is None:
        return None
    parts = [f"The rank is {system.rank:,} of {terms.count:,} terms."]
    if tied := np.setdiff1d(np.flatnonzero(system.dependence.involved), system.spanned).tolist():
        parts.append(
            f"{listing([names[j] for j in tied])} are constant or collinear, or the rows are too "
            "few or have faded."
        )
        if not solution.ridge:
            parts.append("Their coefficients are the smallest that fit best.")
    if len(system.spanned):
        spanned = listing([names[j] for j in system.spanned])
        parts.append(f"Lower powers already give {spanned}, so each has a coefficient of 0.")
    return " ".join(parts)


def solution_notices(solution: Solution, terms: Terms) -> list[Notice]:
    notices, system = [], solution.system
    if system is None:
        message = (
            "Descent ran over the rows and kept no sufficient statistics, so this model has no "
            f"rank, intervals, summary or append. With up to {MAX_SUMMARY_TERMS:,} terms, "
            "solver=closed_form gives them."
        )
        notices.append(notice("fitted_values_only", message))
    if shortfall := _short_rank(solution, terms):
        notices.append(notice("rank_deficient", shortfall))
    if not solution.converged:
        message = (
            f"Descent stopped after {solution.iterations:,} steps short of the answer. "
            "Raise max_iterations, or use solver=closed_form."
        )
        notices.append(notice("not_converged", message))
    return notices


def build_model(
    solution: Solution,
    terms: Terms,
    *,
    requested: str,
    options: dict[str, Any],
    ranges: tuple[Floats, Floats],
    dropped: int,
    notices: list[Notice],
    metrics: dict[str, Any] | None = None,
    sample: Chunk | None = None,
    squared: Summary | None = None,
    robust: Summary | None = None,
) -> Model:
    schema = terms.encoding.reading
    description: dict[str, Any] = {
        "target": schema.target,
        "features": schema.features,
        "terms": terms.names,
        "intercept": solution.intercept,
        "coefficients": solution.coefficients.tolist(),
        "rows": solution.rows,
        "rows_dropped": dropped,
        "rank": solution.rank,
        "options": options | {"ridge": solution.ridge},
        "solver": {
            "requested": requested,
            "used": solution.solver,
            "method": solution.method,
            "reason": solution.reason,
            "iterations": solution.iterations,
            "converged": solution.converged,
            "device": solution.device,
        },
        "metrics": {"train": fit_metrics(solution.mse, solution.r2), **(metrics or {})},
        "warnings": notices + solution_notices(solution, terms),
    }
    if "half_life" in options:
        description["effective_rows"] = Fading(options["half_life"]).effective_rows(solution.rows)
    if solution.history is not None:
        steps, losses, points = zip(*solution.history.points, strict=True)
        description["history"] = {"iterations": steps, "loss": list(map(defined, losses))}
        if points[0] is not None:
            description["history"]["parameters"] = [point.tolist() for point in points]
    low, high = ranges
    parameters = Parameters(
        encoding=terms.encoding,
        theta=solution.working,
        means=solution.means,
        low=low,
        high=high,
        relations=StoredRelations.of(solution.relations),
        spanned=[] if solution.system is None else solution.system.spanned.tolist(),
    )
    statistics = Statistics(
        squared_error=solution.squared_error,
        summary=_stored(solution.summary),
        squared=_stored(squared),
        robust=_stored(robust),
        sample=None if sample is None else Sample.of(sample),
    )
    return Model(description, parameters, statistics)


def _stored(summary: Summary | None) -> StoredSummary | None:
    return None if summary is None else StoredSummary.of(summary)
