"""The further pass over the rows that robust, clustered and Newey-West errors need."""

from collections.abc import Sequence
from typing import Any

from service.design.rows.dataset import Dataset
from service.design.rows.keys import KeyIndex
from service.model.spec import Spec
from service.model.stored import StoredSummary
from service.runtime.errors import UnusableError, quote
from solvers.inference.estimates import hc3_summary
from solvers.inference.intervals import Inference
from solvers.inference.rounding import check_meat
from solvers.inference.sandwich import (
    Scores,
    clustered_meat,
    newey_west_meat,
    residual_scores,
)
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import Rows
from solvers.solution import Solution
from solvers.summary.summary import Summary
from solvers.summary.system import System


def cluster_keys(dataset: Dataset) -> list[KeyIndex]:
    """They go last among the keys that the rows are encoded with."""
    keys = [dataset.key_index(position) for position in dataset.schema.positions("cluster")]
    for key in keys:
        check_clusters(dataset.schema.columns[key.position], len(key.labels))
    return keys


def check_clusters(name: str, count: int) -> None:
    if count < 2:
        raise UnusableError(
            "too_few_clusters",
            f"{quote(name)} has a single value in the training rows. cluster needs at least two, "
            "and is reliable from about 30.",
        )


def cluster_columns(clusters: Sequence[KeyIndex]) -> list[KeyColumn]:
    return [KeyColumn(j, len(key.labels)) for j, key in enumerate(clusters, -len(clusters))]


def correlated_meat(
    spec: Spec, system: System, rows: Rows, scores: Scores, clusters: Sequence[KeyColumn]
) -> Summary:
    """For a spec with `cluster` or `hac_lags`."""
    if spec.hac_lags is None:
        return clustered_meat(system, rows, scores, clusters)
    return newey_west_meat(system, rows, scores, spec.hac_lags)


def sandwich_statistics(meat: Summary | None, clusters: Sequence[KeyColumn]) -> dict[str, Any]:
    """The fields of `Statistics` that hold the meat."""
    if meat is None:
        return {}
    count = min((each.size for each in clusters), default=None)
    return {"robust": StoredSummary.of(meat), "clusters": count}


def least_squares_sandwich(
    spec: Spec,
    solution: Solution,
    rows: Rows,
    clusters: Sequence[KeyIndex],
    squared: Summary | None,
) -> dict[str, Any]:
    """Nothing if the errors are ordinary, or undefined. `squared` is as for `Inference`."""
    if spec.covariance == "ordinary" or solution.system is None or spec.why_no_errors():
        return {}
    system, theta = solution.system, solution.working
    sigma = Inference(system, solution.squared_error, spec.fading, squared).sigma
    meat, columns = None, cluster_columns(clusters)
    if spec.robust:
        meat = hc3_summary(system, sigma, rows, theta)
    elif sigma > 0:
        meat = correlated_meat(spec, system, rows, residual_scores(system, theta, sigma), columns)
    check_meat(system, meat, rows)
    return sandwich_statistics(meat, columns)
