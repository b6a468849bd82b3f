"""What a model's report says."""

from typing import Any, NamedTuple

import numpy as np

from fitline.options import SummaryOptions
from service.design.rows.chunks import Chunk
from service.features.models.loading import load_for_inference
from service.features.pages import report_plots, report_tables, wording
from service.features.pages.effects import Effects
from service.features.pages.row_form import fields_for
from service.features.pages.typical import Typical
from service.http.call import Call
from service.model.coefficients import bare_estimates
from service.model.intervals import LinearIntervals
from service.model.kinds import kind_named
from service.model.kinds.grouped import views
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.spread import feature_spread
from service.runtime.errors import UnusableError
from service.storage.browsing import browse_versions

_RANKED_FEATURES, _SHOWN_VERSIONS, _FOUND_GROUPS = 8, 10, 20


class Ranked(NamedTuple):
    name: str
    # In the units of a prediction.
    size: float
    determined: bool


@np.errstate(all="ignore")
def report_values(call: Call, reference: str, group: list[str]) -> dict[str, Any]:
    model = load_for_inference(call, reference, "This report")
    call.workspace.reserve(report_plots.plotting_bytes(model), "This report")
    description = model.description
    predictor = call.services.cache.get(description["model"])[0]
    # With groups, the figures are of one group's line, or of the overall one.
    line, keys, summary = model, views.key_columns(model), {}
    if keys or group:
        _require_groups(model)
        line = views.chosen_model(model, group)
    if model.spec.has_statistics:
        summary = kind_named(model.spec.kind).summary(model, SummaryOptions(group=group or None))
    estimates = summary.get("estimates") or bare_estimates(model)
    terms = estimates[len(estimates) - len(description["terms"]) :]
    kept = None if group else model.statistics.sample
    sample = kept.chunk() if kept is not None and call.may_write else None
    typical = Typical.of(predictor, feature_spread(line) or feature_spread(model))
    worst = views.worst(model) if keys and not group else []
    chosen = summary.get("group") or (worst[0]["key"] if worst else [])
    scale, scale_meaning = wording.coefficient_scale(model)
    return {
        "model": description,
        "reference": predictor.reference,
        "schema": predictor.schema,
        "kind": model.spec.kind,
        "facts": list(wording.facts(model)),
        "accuracy": wording.accuracy(model),
        "fields": fields_for(predictor, typical, chosen),
        "rows": line.description["rows"],
        **_effects(line, typical, terms, sample, {} if group else _key_sizes(model, line)),
        "withheld": kept is not None and sample is None,
        "summary": summary,
        "keys": keys,
        "unweighted": model.spec.kind == "absorbed" and model.statistics.level_means is None,
        "worst": worst,
        "spread": report_tables.spread(summary),
        "spread_plots": list(report_plots.spread_plots(summary.get("spread", []), scale)),
        "scale": scale,
        "scale_meaning": scale_meaning,
        "errors_note": wording.errors_note(model, summary),
        "references": _reference_values(predictor),
        "coefficients": report_tables.coefficients(estimates),
        "hidden": max(0, len(estimates) - report_tables.SHOWN_TERMS),
        "coefficient_plots": list(report_plots.coefficient_plots(terms, scale)),
        "feature_tests": report_tables.feature_tests(summary),
        "metrics": report_tables.metrics(line if group else model),
        "statistics": report_tables.statistics(summary),
        "outliers": report_tables.outliers(summary, scale),
        "check_plots": list(report_plots.check_plots(model, predictor, sample)),
        "versions": browse_versions(call.services.store, predictor.name, _SHOWN_VERSIONS),
    }


@np.errstate(all="ignore")
def search_values(call: Call, reference: str, text: str) -> dict[str, Any]:
    model = load_for_inference(call, reference, "This search")
    _require_groups(model)
    found = views.search(model, text, _FOUND_GROUPS)
    return {
        "reference": model.description["model"],
        "keys": views.key_columns(model),
        "scale": wording.coefficient_scale(model)[0],
        "found": found,
        "more": len(found) == _FOUND_GROUPS,
        "q": text,
    }


def _require_groups(model: Model) -> None:
    if model.spec.kind != "grouped":
        raise UnusableError("invalid_option", "This model has no groups. Fit one with group_by.")


def _key_sizes(model: Model, overall: Model) -> dict[str, float]:
    """How far absorbed columns, or a group's own line, typically move a fitted value."""
    schema = model.spec.formula.reading
    if effects := model.parameters.effects:
        # Only a model with one absorbed column knows how many rows each value has.
        weights = means.weights if (means := model.statistics.level_means) else None
        deviations = (
            float(np.cov(each.effects, aweights=weights, ddof=0)) ** 0.5 for each in effects.columns
        )
        return dict(zip(schema.columns_for("absorb"), deviations, strict=True))
    if overall is model:
        return {}
    # The groups' lines remove just the error that lies between them and the overall line.
    apart, together = (
        each.description["metrics"]["train"]["mse"] or 0 for each in (model, overall)
    )
    return {", ".join(views.key_columns(model)): max(together - apart, 0) ** 0.5}


def _effects(
    model: Model,
    typical: Typical,
    terms: list[dict[str, Any]],
    sample: Chunk | None,
    key_sizes: dict[str, float],
) -> dict[str, Any]:
    """The ranking of the features, and a plot for each."""
    kind, inference = kind_named(model.spec.kind), None
    predictor = kind.predictor("", 0, model.parameters)
    if not model.spec.shrink and any(row.get("lower") is not None for row in terms):
        intervals = kind.intervals(model)
        inference = intervals.inference if isinstance(intervals, LinearIntervals) else None
    # On the scale of log odds or log counts, a row of 0 has no residual.
    takes_points = model.spec.loss in ("squared", "huber")
    sample = sample if takes_points else None
    effects, ranking, plots = Effects(predictor, typical, sample), [], []
    for position, size in list(effects.sizes().items())[:_RANKED_FEATURES]:
        determined = all(terms[term]["estimate"] is not None for term in effects.terms_of(position))
        effect = effects.of(position, inference)
        plots.append(report_plots.effect_plot(predictor, position, effect, determined))
        ranking.append(Ranked(predictor.design.variables[position], size, determined))
    for name, size in key_sizes.items():
        ends = predictor.in_target_units(predictor.baseline + np.array([-size, size]))
        ranking += [Ranked(name, np.ptp(ends) / 2, True)] * bool(0 < np.ptp(ends) < np.inf)
    return {
        "ranking": sorted(ranking, key=lambda each: -each.size)[:_RANKED_FEATURES],
        "outcome": wording.outcome(predictor),
        "effect_plots": plots,
        "has_bands": inference is not None,
        "sampled": 0 if sample is None else len(sample),
        "takes_points": takes_points,
    }


def _reference_values(predictor: Predictor) -> list[tuple[str, str]]:
    """The value of each category that has no term, and that the others are compared with."""
    design = predictor.design
    main = {key[0] for key in design.keys() if len(key) == 1}  # noqa: SIM118
    return [
        (design.variables[j], labels[0])
        for j, labels in design.levels.labels.items()
        if (j, f"[{labels[-1]}]") in main and (j, f"[{labels[0]}]") not in main
    ]
