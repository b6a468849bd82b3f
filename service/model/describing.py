"""The fit reply, which is a view of a trained model."""

from typing import Any

import numpy as np

from service.design.building import term_notices
from service.design.matrix import Design
from service.model.model import Model
from service.model.scoring import defined, fit_metrics
from service.model.training import Trained
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.rows.source import MAX_SUMMARY_TERMS
from solvers.solution import Solution


def _short_rank(solution: Solution, design: Design) -> str | None:
    system, names = solution.system, design.names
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
    parts = [f"The rank is {system.rank:,} of {design.width:,} terms."]
    if tied := np.setdiff1d(np.flatnonzero(system.dependence.involved), system.spanned).tolist():
        parts.append(
            f"{listing([names[j] for j in tied])} are constant or collinear, or the rows are too "
            "few or, with half_life, too old."
        )
        if not (solution.ridge or solution.lasso):
            shortest = system.gives_shortest and solution.method != "active_set"
            which = "the smallest" if shortest else "one of many sets"
            parts.append(f"Their coefficients are {which} that fit best.")
    if len(system.spanned):
        spanned = listing([names[j] for j in system.spanned])
        parts.append(f"Lower powers already give {spanned}, so each has a coefficient of 0.")
    return " ".join(parts)


def solution_notices(solution: Solution, design: Design) -> list[Notice]:
    notices, system = term_notices(design), solution.system
    if system is None:
        message = (
            "Descent ran over the rows and kept no sufficient statistics, so this model has no "
            f"rank, intervals, summary or append. With up to {MAX_SUMMARY_TERMS:,} terms, "
            "solver=closed_form gives them."
        )
        notices.append(notice("fitted_values_only", message))
    if shortfall := _short_rank(solution, design):
        notices.append(notice("rank_deficient", shortfall))
    if not solution.converged:
        message = (
            f"Descent stopped after {solution.iterations:,} steps short of the answer. "
            "Raise max_iterations, or use solver=closed_form."
        )
        notices.append(notice("not_converged", message))
    return notices


def described(
    trained: Trained,
    *,
    requested: str,
    options: dict[str, Any],
    dropped: int,
    notices: list[Notice],
) -> Model:
    """With its fit reply. `requested` is the solver asked for, and `options` those to echo."""
    design, solution, fading = trained.design, trained.solution, trained.parameters.spec.fading
    schema, cv = design.schema, {"cv": trained.cv} if trained.cv else {}
    description: dict[str, Any] = {
        "target": schema.target,
        "features": schema.features,
        "terms": design.names,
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
        "metrics": {"train": fit_metrics(solution.mse, solution.r2), **cv},
        "warnings": notices + solution_notices(solution, design) + trained.notices,
    }
    if (predicting := schema.for_prediction()).extras:
        description["inputs"] = predicting.inputs
    if fading is not None:
        description["effective_rows"] = fading.effective_rows(solution.rows)
    if solution.history is not None:
        steps, losses, points = zip(*solution.history.points, strict=True)
        description["history"] = {"iterations": steps, "loss": list(map(defined, losses))}
        if points[0] is not None:
            description["history"]["parameters"] = [point.tolist() for point in points]
    for key, value in trained.reply.items():
        description[key] = description.get(key, {}) | value if isinstance(value, dict) else value
    return Model(description, trained.parameters, trained.statistics)
