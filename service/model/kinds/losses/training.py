"""Training under a loss other than the squared error."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from service.design.matrix import Design
from service.design.rows.dataset import Dataset
from service.design.rows.keys import KeyIndex
from service.model.kinds.losses.outliers import outliers
from service.model.kinds.losses.predictor import LIKELIHOODS
from service.model.kinds.penalized.coding import coding_of
from service.model.sandwiches import (
    cluster_columns,
    cluster_keys,
    correlated_meat,
    sandwich_statistics,
)
from service.model.scoring import defined
from service.model.spec import Spec
from service.model.stored import Statistics, StoredSummary
from service.model.stored_losses import LossParameters, LossStatistics
from service.model.training import Trained, guarded, parameters_of, sample_of
from service.runtime.errors import UnusableError, quote
from service.runtime.notices import Notice, notice
from solvers.linalg.threads import blas_threads
from solvers.losses.fit import LossFit
from solvers.losses.huber import Huber
from solvers.losses.likelihood import fit_likelihood
from solvers.losses.measures import Measures, measure
from solvers.losses.newton import check_size
from solvers.losses.robust import fit_robust
from solvers.losses.separation import SeparationError
from solvers.solution import Options, Solution

# With more spread than this, errors that trust the Poisson distribution are a fifth too small.
_OVERDISPERSED = 1.5


def train_loss(spec: Spec, dataset: Dataset, solving: Options) -> Trained:
    clusters = cluster_keys(dataset)
    design = Design(spec.formula.with_levels(dataset.profile))
    rows, spec = (
        dataset.encoded(design, clusters),
        spec.model_copy(update={"formula": design.formula}),
    )
    solving = replace(
        solving,
        solver="closed_form",
        fit_intercept=spec.formula.intercept,
        ridge=spec.ridge,
        standardize=spec.standardize,
        coding=coding_of(design) if spec.standardize else None,
        basis=design.basis,
    )
    has_sandwich = spec.covariance != "ordinary" and not spec.ridge
    check_size(rows)
    with guarded(rows, spec, solving, None, None), blas_threads(1):
        fit = _fit(spec, rows, solving, has_sandwich)
        measures, sandwich = measure(rows, fit), {}
        if has_sandwich and rows.count > fit.parameters:
            sandwich = _sandwich(spec, fit, rows, clusters)
    loss, spare = fit.fitted.loss, rows.count - fit.parameters
    dispersion = defined(measures.pearson / spare) if spec.loss == "poisson" and spare else None
    statistics = Statistics(
        squared_error=0.0,
        summary=StoredSummary.of(fit.summary),
        sample=sample_of(rows, None),
        loss=LossStatistics(
            sigma=defined(fit.sigma),
            log_likelihood=defined(measures.log_likelihood),
            dispersion=dispersion,
        ),
        **sandwich,
    )
    solution = _solution(spec, fit, measures, rows)
    own = LossParameters(offset=measures.offset, scale=getattr(loss, "scale", None))
    parameters = parameters_of(spec, solution, rows, None).model_copy(update={"loss": own})
    reply = _reply(spec, solution, measures)
    if isinstance(loss, Huber):
        reply["outliers"] = outliers(rows, loss, fit.working)
    return Trained(
        design, solution, parameters, statistics, reply=reply, notices=_notices(spec, dispersion)
    )


def _fit(spec: Spec, rows: Dataset, solving: Options, has_sandwich: bool) -> LossFit:
    if spec.loss == "huber":
        return fit_robust(rows, solving, sandwich=has_sandwich)
    try:
        return fit_likelihood(LIKELIHOODS[spec.loss], rows, solving)
    except SeparationError as error:
        raise _separation(rows.design, [*map(int, error.terms)], error.together) from None


def _sandwich(spec: Spec, fit: LossFit, rows: Dataset, clusters: list[KeyIndex]) -> dict[str, Any]:
    columns = cluster_columns(clusters)
    if spec.covariance == "hc0":
        meat = fit.independent_meat(rows)
    else:
        meat = correlated_meat(spec, fit.system, rows, fit.scores, columns)
    return sandwich_statistics(meat, columns)


def _separation(design: Design, terms: list[int], together: bool) -> UnusableError:
    if design.basis is not None:
        # A power is fitted about its column's centre, which makes it a mixture of the others.
        linked = np.flatnonzero(design.basis.linked(np.isin(range(len(design.names)), terms)))
        together = together or len(linked) > len(terms)
        terms = list(dict.fromkeys(terms + linked.tolist()))
    detail = str(SeparationError([design.names[term][:100] for term in terms], together))
    # The reference value has no term of its own, and shows as all the others together.
    keys = list(design.keys())
    sources = {tuple(position for position, _ in keys[term]) for term in terms}
    if together and len(sources) == 1:
        [(position, *others)] = sources
        if not others and (labels := design.levels.labels.get(position)):
            name = design.names[terms[0]].removesuffix(keys[terms[0]][0][1])
            detail = (
                f"The rows of {quote(f'{name}[{labels[0]}]')} all have the same target. {detail}"
            )
    return UnusableError(SeparationError.code, detail)


def _solution(spec: Spec, fit: LossFit, measures: Measures, rows: Dataset) -> Solution:
    theta = fit.theta
    if not math.isfinite(theta.sum()):
        detail = "The coefficients overflow float64. Change the units of the features."
        raise UnusableError("invalid_data", detail)
    return Solution(
        intercept=float(theta[0]),
        coefficients=theta[1:],
        solver="closed_form",
        method="newton",
        reason=f"loss={spec.loss} has no closed form, so Newton's method fits it.",
        iterations=fit.steps,
        converged=True,
        rows=rows.count,
        weight=measures.weight,
        means=measures.means,
        ridge=spec.ridge,
        squared_error=measures.scores["mse"] * measures.weight,
        null_error=measures.null_error,
        device=rows.device,
        working=fit.working,
        system=fit.system,
        history=None,
        relations=None if spec.ridge else fit.system.relations(),
    )


def _reply(spec: Spec, solution: Solution, measures: Measures) -> dict[str, Any]:
    train: dict[str, float | None] = {"r2": solution.r2, **measures.scores}
    reply: dict[str, Any] = {"solver": {"used": "newton"}}
    if scale := scale_of(spec):
        null = measures.null_deviance
        explained = 1 - measures.scores["deviance"] / null if null > 0 else None
        train |= {"r2": None, "null_deviance": null, "pseudo_r2": explained}
        reply["scale"] = scale
    if outcomes := spec.formula.reading.outcomes:
        reply["options"] = {"positive": outcomes[1]}
    return reply | {"metrics": {"train": {name: defined(each) for name, each in train.items()}}}


def scale_of(spec: Spec) -> str | None:
    """The units of the coefficients, if they are not the target's."""
    if spec.formula.reading.positions("exposure_column"):
        return "log rate"
    return {"logistic": "log odds", "poisson": "log count"}.get(spec.loss)


def _notices(spec: Spec, dispersion: float | None) -> list[Notice]:
    if spec.covariance != "ordinary" or spec.ridge or (dispersion or 0) < _OVERDISPERSED:
        return []
    message = (
        f"The counts vary {dispersion:.3g} times as much as Poisson counts would, so the standard "
        "errors are too small. Leave robust_errors out."
    )
    return [notice("overdispersed", message)]
