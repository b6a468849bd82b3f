"""What a model's report says."""

from typing import Any

import numpy as np

from fitline.options import SummaryOptions
from fitline.tables import labelled, scale_of
from service.features.models.loading import load_for_inference
from service.features.pages import wording
from service.features.pages.effects import Effects
from service.features.pages.figures import UNKNOWN, distinct, number, p_value, score
from service.features.pages.report_plots import plots, plotting_bytes
from service.features.pages.row_form import fields_for
from service.features.pages.typical import spreads
from service.http.call import Call
from service.model.kinds import kind_named
from service.model.model import Model
from service.model.predictor import Predictor
from service.storage.browsing import browse_versions

_RANKED_FEATURES, _SHOWN_TERMS, _SHOWN_VERSIONS = 8, 500, 10


@np.errstate(all="ignore")
def report_values(call: Call, reference: str) -> dict[str, Any]:
    model = load_for_inference(call, reference, "This report")
    call.workspace.reserve(plotting_bytes(model), "This report")
    description, kind = model.description, kind_named(model.spec.kind)
    predictor = kind.predictor(description["name"], description["version"], model.parameters)
    kept = model.statistics.sample
    sample = kept.chunk() if kept is not None and call.may_write else None
    summary = {} if model.statistics.summary is None else kind.summary(model, SummaryOptions())
    estimates = summary.get("estimates") or _bare_estimates(description)
    has_intervals = any(row.get("lower") is not None for row in estimates)
    effects = Effects(predictor, sample)
    sizes = effects.sizes(spreads(model, predictor))
    ranked = list(sizes)[:_RANKED_FEATURES]
    inference = model.inference() if has_intervals else None
    terms = estimates[-len(description["terms"]) :]
    database = call.services.store.database
    return {
        "model": description,
        "reference": predictor.reference,
        "accuracy": wording.accuracy(model),
        "ranking": [(predictor.schema.features[j], sizes[j]) for j in ranked],
        "warnings": description["warnings"],
        "fields": fields_for(predictor, {}),
        "plots": plots(model, predictor, effects, ranked, terms, inference, sample),
        "has_intervals": has_intervals,
        "sampled": 0 if sample is None else len(sample),
        "withheld": kept is not None and sample is None,
        "coefficients": _coefficient_table(estimates[:_SHOWN_TERMS], summary),
        "hidden": max(0, len(estimates) - _SHOWN_TERMS),
        "references": _reference_values(predictor),
        "summary": summary,
        "metrics": _metric_table(model),
        "statistics": _statistics(summary),
        "versions": browse_versions(database, description["name"], _SHOWN_VERSIONS),
    }


def _bare_estimates(description: dict[str, Any]) -> list[dict[str, Any]]:
    values = [description["intercept"], *description["coefficients"]]
    pairs = zip(["intercept", *description["terms"]], values, strict=True)
    return [{"term": term, "estimate": value} for term, value in pairs]


def _table(
    heading: str, columns: dict[str, Any], rows: list[tuple[str, dict[str, Any]]]
) -> tuple[list[str], list[list[str]]]:
    """`columns` give a label and a format for each key. One with no figures is left out."""
    used = {k: v for k, v in columns.items() if any(row.get(k) is not None for _, row in rows)}
    cells = [[name, *(form(row.get(k)) for k, (_, form) in used.items())] for name, row in rows]
    return [heading, *(label for label, _ in used.values())], cells


def _coefficient_table(estimates: list[dict[str, Any]], summary: dict[str, Any]) -> Any:
    columns = {
        "estimate": ("Estimate", number),
        "interval": ("95% interval", lambda ends: " to ".join(distinct(ends)) if ends else UNKNOWN),
        "std_error": ("HC3 error" if summary.get("robust_errors") else "Std. error", number),
        "p_value": ("p value", p_value),
        "vif": ("VIF", lambda value: number(value, 3)),
    }
    return _table("Term", columns, [(row["term"], row | _interval(row)) for row in estimates])


def _interval(row: dict[str, Any]) -> dict[str, Any]:
    return {} if row.get("lower") is None else {"interval": (row["lower"], row["upper"])}


def _reference_values(predictor: Predictor) -> list[tuple[str, str]]:
    """The value of each category that has no term, and that the others are compared with."""
    names, features = set(predictor.design.names), predictor.schema.features
    firsts = ((features[j], labels[0]) for j, labels in predictor.design.levels.labels.items())
    return [(name, label) for name, label in firsts if f"{name}[{label}]" not in names]


def _metric_table(model: Model) -> Any:
    parts = {"train": "Training", "test": "Held out", "cv": "Cross-validated"}
    columns = {"r2": ("R²", score), "rmse": ("RMSE", number), "mae": ("MAE", number)}
    metrics = model.description["metrics"]
    rows = [
        (labelled(title, scale_of(model.options, part)), metrics[part])
        for part, title in parts.items()
        if metrics.get(part)
    ]
    return _table("Rows", columns | {"mse": ("MSE", number)}, rows)


def _statistics(summary: dict[str, Any]) -> wording.Scores:
    forms = {
        "adjusted_r2": ("Adjusted R²", score),
        "sigma": ("Residual std. deviation", number),
        "df_residual": ("Degrees of freedom", lambda value: number(round(value))),
        "f_statistic": ("F", number),
        "f_p_value": ("p value of F", p_value),
        "aic": ("AIC", number),
        "bic": ("BIC", number),
    }
    known = ((key, each) for key, each in forms.items() if summary.get(key) is not None)
    return [(label, form(summary[key])) for key, (label, form) in known]
