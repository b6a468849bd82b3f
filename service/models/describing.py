"""From a solution to the model that is stored."""

import math
from typing import Any

from service.encoding.chunks import Chunk
from service.encoding.terms import Terms
from service.models.model import Model
from service.models.stored import Parameters, Sample, Statistics, StoredSummary
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.arrays import Floats
from solvers.fading import Fading
from solvers.solution import Solution
from solvers.summary import Summary


def defined(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def fit_metrics(mse: float, r2: float | None) -> dict[str, float | None]:
    return {"mse": defined(mse), "rmse": defined(math.sqrt(mse)), "r2": defined(r2)}


def solution_notices(solution: Solution, terms: Terms) -> list[Notice]:
    notices = []
    if solution.system is None:
        message = (
            "Descent ran over the rows and built no summary. It vouches for the fitted values, "
            "but not for the coefficients of collinear terms. For the rank, intervals, summary "
            "and append, fit with solver=closed_form."
        )
        notices.append(notice("fitted_values_only", message))
    elif solution.system.dependence is not None:
        tied = solution.system.dependence.involved
        names = [name for name, involved in zip(terms.names, tied, strict=True) if involved]
        answer = "" if solution.ridge else " Their coefficients are the smallest that fit best."
        message = (
            f"The rank is {solution.rank:,} of {terms.count:,} terms: {listing(names)} are "
            f"constant or collinear, or the rows are too few or have faded.{answer}"
        )
        notices.append(notice("rank_deficient", message))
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
        encoding=terms.encoding, theta=solution.working, means=solution.means, low=low, high=high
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
