"""The regression table: estimates with their uncertainty, and the fit's statistics."""

import math
from typing import Any

import numpy as np

from fitline.tables import ESTIMATE_COLUMNS, SUMMARY_FIGURES
from service.model.model import Model
from service.model.scoring import defined
from service.model.spec import Obstacle
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.inference import estimates
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Mask
from solvers.linalg.threads import blas_threads, factoring_threads


def summarize_model(model: Model, level: float) -> dict[str, Any]:
    description, system, inference = model.description, model.system, model.table_inference
    names = ["intercept", *description["terms"]]
    theta = np.array([description["intercept"], *description["coefficients"]])
    obstacle = model.why_no_inference(inference)
    figures = dict.fromkeys(SUMMARY_FIGURES, math.nan) | {
        "r2": description["metrics"]["train"]["r2"]
    }
    errors = np.full(len(theta), np.nan)
    with np.errstate(all="ignore"), blas_threads(factoring_threads(system.rank)):
        figures["condition_number"] = estimates.condition_number(system)
        known = estimates.identifiable(system)
        # Ridge settles what the rows leave open, except the powers that are held at zero.
        theta[1 + system.spanned if model.spec.ridge else ~known] = np.nan
        if obstacle is None:
            figures |= _figures(model, inference, figures["r2"])
            if not model.lacks_robust_errors:
                errors = estimates.std_errors(system, inference)
        elif obstacle.code == "no_degrees_of_freedom":
            figures["df_residual"] = 0
        t = np.where(errors > 0, theta / errors, np.nan)
        margin = inference.critical_value(level) * errors
        vif = np.append(np.nan, estimates.variance_inflation(system))
        columns = [theta, errors, t, inference.p_values(t), theta - margin, theta + margin, vif]
    table = [
        {"term": name, **dict(zip(ESTIMATE_COLUMNS, map(defined, values), strict=True))}
        for name, *values in zip(names, *columns, strict=True)
    ]
    return {
        "model": description["model"],
        "rows": description["rows"],
        "level": level,
        "robust_errors": model.spec.robust,
        "estimates": table[0 if system.fit_intercept else 1 :],
        **{name: defined(value) for name, value in figures.items()},
        "warnings": _reasons(model, inference, obstacle, names, known),
    }


def _figures(model: Model, inference: Inference, r2: float | None) -> dict[str, float]:
    system, statistics = model.system, model.statistics
    statistic = p_value = likelihood = math.nan
    if not model.lacks_robust_errors:
        stored = statistics.robust or statistics.squared
        filling = None if stored is None else stored.summary()
        statistic, p_value = estimates.f_test(system, inference, filling)
    if model.spec.half_life is None:
        likelihood = estimates.log_likelihood(system, statistics.squared_error)
    parameters, spare = inference.parameters, inference.rows - system.fit_intercept
    return {
        "adjusted_r2": math.nan if r2 is None else 1 - (1 - r2) * spare / inference.df_residual,
        "f_statistic": statistic,
        "f_p_value": p_value,
        "sigma": inference.sigma,
        "df_residual": inference.df_residual,
        "log_likelihood": likelihood,
        "aic": 2 * parameters - 2 * likelihood,
        "bic": math.log(inference.rows) * parameters - 2 * likelihood,
    }


def _reasons(
    model: Model,
    inference: Inference,
    obstacle: Obstacle | None,
    names: list[str],
    known: Mask,
) -> list[Notice]:
    spanned = 1 + model.system.spanned
    unknown = np.setdiff1d(np.flatnonzero(~known), spanned)
    tied = [names[j] for j in unknown if j or model.system.fit_intercept]
    reasons = {}
    if obstacle is not None:
        reasons[obstacle.code] = f"Errors and tests are null. {obstacle.reason}"
    if model.description["metrics"]["train"]["r2"] is None:
        reasons["constant_target"] = "The target is constant, so R² and the tests are null."
    causes = []
    if tied:
        figures = "errors" if model.spec.ridge else "estimates"
        causes.append(
            f"The rows cannot tell apart {listing(tied)}, so their {figures} and the condition "
            "number are null. Drop a collinear or constant term."
        )
    if len(spanned):
        powers = listing([names[j] for j in spanned])
        causes.append(f"Lower powers already give {powers}, so each has a null estimate.")
    if causes:
        reasons["not_identifiable"] = " ".join(causes)
    if obstacle is None and inference.sigma == 0:
        reasons["exact_fit"] = "Every residual is zero, so the tests and the likelihood are null."
    if obstacle is None and model.lacks_robust_errors:
        appended = any(each["code"] == "needs_old_rows" for each in model.description["warnings"])
        reasons["no_robust_errors"] = "The errors and tests are null. " + (
            "HC3 needs every row, and an append has only the new ones. Fit afresh on all of them."
            if appended
            else "HC3 is undefined, because the fit is exact or one row alone decides a "
            "coefficient. Fit without robust_errors."
        )
    if model.spec.half_life is not None:
        reasons["no_likelihood"] = (
            "With half_life there is no likelihood, so it, AIC and BIC are null."
        )
    return [notice(code, message) for code, message in reasons.items()]
