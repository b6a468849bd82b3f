"""The regression table: estimates with their uncertainty, and the fit's statistics."""

import math
from typing import Any

import numpy as np

from fitline.tables import ESTIMATE_COLUMNS, SUMMARY_FIGURES
from service.design.matrix import Design
from service.model.model import Model
from service.model.scoring import defined
from service.model.spec import Obstacle
from service.runtime.errors import UnusableError, listing
from service.runtime.notices import Notice, notice
from solvers.inference import estimates, student
from solvers.inference.intervals import Inference
from solvers.inference.wald import JointTest, Wald
from solvers.linalg.arrays import Floats, Mask
from solvers.linalg.threads import blas_threads, factoring_threads

_FEW_CLUSTERS = 30
# Its JSON takes about 20 MB.
MAX_COVARIANCE_TERMS = 1000
EXACT_FIT = notice(
    "exact_fit",
    "The residuals are zero, or no larger than the rounding of the data's largest values, so "
    "the tests and the likelihood are null.",
)


def summarize_model(
    model: Model,
    level: float,
    covariance: bool = False,
    *,
    inference: Inference | None = None,
    figures: dict[str, float] | None = None,
) -> dict[str, Any]:
    """A kind that is not least squares gives its own `inference`, and its `figures` of fit."""
    description, system = model.description, model.system
    inference = inference or model.table_inference
    names = ["intercept", *description["terms"]]
    if covariance and len(names) > MAX_COVARIANCE_TERMS + 1:
        raise UnusableError(
            "too_many_terms",
            f"covariance=true takes up to {MAX_COVARIANCE_TERMS:,} terms, and the model has "
            f"{len(names) - 1:,}. Use /test for the error of any sum or difference of them.",
        )
    theta = np.array([description["intercept"], *description["coefficients"]])
    obstacle, wald = model.why_no_inference(inference), model.wald(inference)
    has_errors = obstacle is None and not model.lacks_robust_errors
    if figures is None:
        figures = _figures(model, inference, obstacle)
    figures = dict.fromkeys(SUMMARY_FIGURES, math.nan) | figures
    errors, overall = np.full(len(theta), np.nan), JointTest(system.rank)
    with np.errstate(all="ignore"), blas_threads(factoring_threads(system.rank)):
        figures["condition_number"] = estimates.condition_number(system)
        known = estimates.identifiable(system)
        # A penalty settles what the rows leave open, except the powers that are held at zero.
        theta[1 + system.spanned if model.spec.has_penalty else ~known] = np.nan
        if has_errors:
            errors, overall = np.where(known, wald.std_errors(), np.nan), wald.test_all()
        figures |= {"f_statistic": overall.f_statistic, "f_p_value": overall.p_value}
        columns = estimate_columns(inference.df, level, theta, errors, exact=inference.is_exact)
        columns["vif"] = np.append(np.nan, estimates.variance_inflation(system))
        tests = _feature_tests(model, wald, columns) if has_errors else []
        matrix = np.full((len(theta),) * 2 if covariance else 0, np.nan)
        if covariance and has_errors:
            matrix = np.where(np.outer(known, known), wald.covariance(), np.nan)
    shown = slice(0 if model.reports_intercept else 1, None)
    reasons = _reasons(model, inference, obstacle, names, known)
    if has_errors:
        reasons += sandwich_notices(model, inference, overall)
    return {
        "model": description["model"],
        "rows": description["rows"],
        "level": level,
        "robust_errors": model.spec.covariance != "ordinary",
        **error_type(model),
        "estimates": as_rows("term", names, columns)[shown],
        "feature_tests": tests,
        **{name: defined(value) for name, value in figures.items()},
        **({"covariance": matrix[shown, shown].tolist()} if covariance else {}),
        "warnings": reasons,
    }


def error_type(model: Model) -> dict[str, Any]:
    clusters = model.statistics.clusters
    named = {"error_type": model.spec.covariance.removesuffix("_estimates")}
    return named | ({} if clusters is None else {"clusters": clusters})


def estimate_columns(
    df: float,
    level: float,
    values: Floats,
    errors: Floats,
    supposed: Any = 0.0,
    *,
    exact: bool = False,
) -> dict[str, Floats]:
    t = np.where((errors > 0) & (not exact), (values - supposed) / errors, np.nan)
    margin = student.critical_value(df, level) * errors
    columns = [values, errors, t, student.p_values(df, t), values - margin, values + margin]
    return dict(zip(ESTIMATE_COLUMNS, columns, strict=False))


def as_rows(heading: str, names: list[str], columns: dict[str, Floats]) -> list[dict[str, Any]]:
    return [
        {heading: name, **dict(zip(columns, map(defined, values), strict=True))}
        for name, *values in zip(names, *columns.values(), strict=True)
    ]


def _feature_tests(model: Model, wald: Wald, columns: dict[str, Floats]) -> list[dict[str, Any]]:
    """Of all the terms that each feature is in, products included."""
    design, tests = Design(model.spec.formula), []
    for position, terms in enumerate(design.columns_by_feature):
        if not terms:
            continue
        t, p_value = columns["t"][1 + terms[0]], columns["p_value"][1 + terms[0]]
        test = JointTest(int(not np.isnan(columns["estimate"][1 + terms[0]])), t**2, p_value)
        df, statistic, p_value = wald.test_terms(np.array(terms)) if len(terms) > 1 else test
        figures = {"df": df, "f_statistic": defined(statistic), "p_value": defined(p_value)}
        tests.append({"feature": design.schema.features[position], **figures})
    return tests


def _figures(model: Model, inference: Inference, obstacle: Obstacle | None) -> dict[str, float]:
    r2 = model.description["metrics"]["train"]["r2"]
    if obstacle is not None:
        return {"r2": r2} | ({"df_residual": 0} if obstacle.code == "no_degrees_of_freedom" else {})
    system, likelihood = model.system, math.nan
    if model.spec.half_life is None and not inference.is_exact:
        likelihood = estimates.log_likelihood(system, model.statistics.squared_error)
    parameters, spare = inference.parameters, inference.rows - system.fit_intercept
    return {
        "r2": r2,
        "adjusted_r2": math.nan if r2 is None else 1 - (1 - r2) * spare / inference.df_residual,
        "sigma": inference.sigma,
        "df_residual": inference.df_residual,
        "log_likelihood": likelihood,
        "aic": 2 * parameters - 2 * likelihood,
        "bic": math.log(inference.rows) * parameters - 2 * likelihood,
    }


def sandwich_notices(model: Model, inference: Inference, test: JointTest) -> list[Notice]:
    clusters, reasons = model.statistics.clusters, []
    if clusters is not None and clusters < _FEW_CLUSTERS:
        message = f"With only {clusters} clusters, the errors may be much too small."
        reasons.append(notice("few_clusters", message))
    if test.df and inference.sigma > 0 and not inference.is_exact and math.isnan(test.f_statistic):
        message = (
            "Some joint tests are null, because the covariance is singular. That happens when "
            "the terms outnumber the clusters, a term varies in only one of them, or the fit "
            "is exact."
        )
        reasons.append(notice("singular_covariance", message))
    return reasons


def _reasons(
    model: Model, inference: Inference, obstacle: Obstacle | None, names: list[str], known: Mask
) -> list[Notice]:
    spanned = 1 + model.system.spanned
    unknown = np.setdiff1d(np.flatnonzero(~known), spanned)
    tied = [names[j] for j in unknown if j or model.reports_intercept]
    reasons = {}
    if obstacle is not None:
        reasons[obstacle.code] = f"Errors and tests are null. {obstacle.reason}"
    if model.description["metrics"]["train"].get("r2") is None and model.spec.loss == "squared":
        reasons["constant_target"] = "The target is constant, so R² and the tests are null."
    causes = []
    if tied:
        figures = "errors" if model.spec.has_penalty else "estimates"
        causes.append(
            f"The rows cannot tell apart {listing(tied)}, so their {figures} and the condition "
            "number are null. Drop a collinear or constant term."
        )
    if len(spanned):
        powers = listing([names[j] for j in spanned])
        causes.append(f"Lower powers already give {powers}, so each has a null estimate.")
    if causes:
        reasons["not_identifiable"] = " ".join(causes)
    if obstacle is None and inference.is_exact:
        reasons[EXACT_FIT["code"]] = EXACT_FIT["message"]
    if obstacle is None and (lack := model.why_no_sandwich()):
        reasons[lack.code] = f"The errors and tests are null. {lack.reason}"
    if model.spec.half_life is not None:
        reasons["no_likelihood"] = (
            "With half_life there is no likelihood, so it, AIC and BIC are null."
        )
    return [notice(code, message) for code, message in reasons.items()]
