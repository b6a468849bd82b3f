"""The regression table: estimates with their uncertainty, and the fit's statistics."""

import math
from typing import Any

import numpy as np

from fitline.tables import ESTIMATE_COLUMNS, SUMMARY_FIGURES
from service.models.describing import defined
from service.models.model import Model
from service.runtime.errors import listing
from service.runtime.notices import Notice, notice
from solvers.inference import Inference


def summarize_model(model: Model, level: float) -> dict[str, Any]:
    description, inference = model.description, model.inference()
    names = ["intercept", *description["terms"]]
    theta = np.array([description["intercept"], *description["coefficients"]])
    obstacle = model.why_no_inference(inference)
    figures = dict.fromkeys(SUMMARY_FIGURES, math.nan) | {
        "r2": description["metrics"]["train"]["r2"],
        "condition_number": inference.condition_number(),
    }
    errors = np.full(len(theta), np.nan)
    robust = model.statistics.robust
    wants_robust = bool(model.options.get("robust_errors"))
    with np.errstate(all="ignore"):
        if obstacle is None:
            figures |= _figures(inference, figures["r2"])
            if robust is not None or not wants_robust:
                errors = inference.std_errors(None if robust is None else robust.summary())
        elif obstacle[0] == "no_degrees_of_freedom":
            figures["df_residual"] = 0
        t = np.where(errors > 0, theta / errors, np.nan)
        margin = inference.critical_value(level) * errors
        vif = np.append(np.nan, inference.variance_inflation())
        columns = [theta, errors, t, inference.p_values(t), theta - margin, theta + margin, vif]
    estimates = [
        {"term": name, **dict(zip(ESTIMATE_COLUMNS, map(defined, values), strict=True))}
        for name, *values in zip(names, *columns, strict=True)
    ]
    return {
        "model": description["model"],
        "rows": description["rows"],
        "level": level,
        "robust_errors": wants_robust,
        "estimates": estimates[0 if inference.system.fit_intercept else 1 :],
        **{name: defined(value) for name, value in figures.items()},
        "warnings": _reasons(model, inference, obstacle, names),
    }


def _figures(inference: Inference, r2: float | None) -> dict[str, float]:
    statistic, p_value = inference.f_test()
    likelihood, parameters = inference.log_likelihood(), inference.parameters
    spare = inference.rows - inference.system.fit_intercept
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
    model: Model, inference: Inference, obstacle: tuple[str, str] | None, names: list[str]
) -> list[Notice]:
    first = 0 if inference.system.fit_intercept else 1
    tied = [
        n for n, fine in list(zip(names, inference.identifiable, strict=True))[first:] if not fine
    ]
    reasons = {}
    if obstacle is not None:
        reasons[obstacle[0]] = f"Errors and tests are null. {obstacle[1]}"
    if model.description["metrics"]["train"]["r2"] is None:
        reasons["constant_target"] = "The target is constant, so R² and the tests are null."
    if tied:
        reasons["not_identifiable"] = (
            f"The rows cannot tell apart {listing(tied)}, so their errors and the condition "
            "number are null. Drop a collinear or constant term."
        )
    if obstacle is None and inference.sigma == 0:
        reasons["exact_fit"] = "Every residual is zero, so the tests and the likelihood are null."
    if obstacle is None and model.options.get("robust_errors") and not model.statistics.robust:
        reasons["no_robust_errors"] = (
            "HC3 is undefined, because the fit is exact or one row alone decides a coefficient, so "
            "the errors are null. Fit without robust_errors."
        )
    if inference.fading is not None:
        reasons["no_likelihood"] = (
            "With half_life there is no likelihood, so it, AIC and BIC are null."
        )
    return [notice(code, message) for code, message in reasons.items()]
