"""Which plots a model's report shows, as (caption, SVG) pairs."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from service.design.columns.schema import MISSING_LEVEL
from service.design.rows.chunks import Chunk
from service.features.pages import charts, wording
from service.features.pages.effects import CURVE_CELLS, CURVE_POINTS, Effect
from service.model.kinds.grouped.views import PERCENTILES
from service.model.model import Model
from service.model.predictor import Predictor
from service.runtime.settings import MIB
from service.tables.cells.zones import DAY, local_seconds, zone_named

Plot: TypeAlias = tuple[str, str]

_PLOTTED_TERMS, _BINS = 20, 10
_CALENDAR_NAMES = {
    "weekday": "Mon Tue Wed Thu Fri Sat Sun",
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
}


def plotting_bytes(model: Model) -> int:
    """Matplotlib's figures, and a few copies of a curve's rows."""
    return 8 * MIB + 4 * 8 * max(CURVE_CELLS, CURVE_POINTS * len(model.parameters.theta))


def effect_plot(predictor: Predictor, position: int, effect: Effect, determined: bool) -> Plot:
    design, remarks = predictor.design, []
    name, derived = design.variables[position], design.derived_categories
    part = derived[position].part if position in derived else None
    if effect.labels is None:
        if effect.x[0] > predictor.parameters.low[position]:
            remarks.append("over the end of its range")
        if any(position in each.sources for each in derived.values()):
            remarks.append("apart from the categories made of it")
    elif len(effect.labels) < len(design.levels.labels.get(position, ())):
        remarks.append(f"its {len(effect.labels)} commonest values")
    if effect.labels and part in _CALENDAR_NAMES:
        names = dict(zip(map(str, range(1, 13)), _CALENDAR_NAMES[part].split(), strict=False))
        effect = effect._replace(labels=[names.get(label, label) for label in effect.labels])
    elif part in ("hour", "hour_of_week"):
        effect = _along_the_hours(effect)
    if is_date := part is None and design.schema.kind(name) == "date":
        effect = _in_zone(effect, design.schema.timezone)
    remarks += ["the rows cannot determine all of it"] * (not determined)
    caption = f"Effect of {charts.shortened(name, 80)}" + f" ({'; '.join(remarks)})" * bool(remarks)
    return caption, charts.effect(effect, name, wording.outcome(predictor, briefly=True), is_date)


def _along_the_hours(effect: Effect) -> Effect:
    """They are too many for a line each, and have an order."""
    hours = np.array([each.replace(MISSING_LEVEL, "nan") for each in effect.labels or ()], float)
    order, points = hours.argsort(), effect.points
    points = points and (hours[points[0].astype(np.intp)], points[1])
    return Effect(hours[order], effect.curves[:, order], None, points)


def _in_zone(effect: Effect, timezone: str) -> Effect:
    zone, points = zone_named(timezone), effect.points
    if timezone == "UTC":
        return effect
    points = points and (local_seconds(points[0], zone) / DAY, points[1])
    return effect._replace(x=local_seconds(effect.x, zone) / DAY, points=points)


def coefficient_plots(estimates: list[dict[str, Any]], scale: str) -> Iterator[Plot]:
    shown, caption = [row for row in estimates if row["estimate"] is not None], "Coefficients"
    if len(shown) > _PLOTTED_TERMS:
        shown = sorted(shown, key=lambda row: -abs(row["estimate"]))[:_PLOTTED_TERMS]
        caption = f"The {_PLOTTED_TERMS} largest coefficients"
    if shown:
        values = [[row.get(key) for row in shown] for key in ("estimate", "lower", "upper")]
        names = [row["term"] for row in shown]
        yield caption, charts.coefficients(names, np.array(values, float), scale)


def spread_plots(spread: list[dict[str, Any]], scale: str) -> Iterator[Plot]:
    """One for each of the first few terms, since their units differ."""
    for row in [row for row in spread if row["groups"] > 1][:6]:
        values = np.array([row[key] for key in PERCENTILES], float)
        yield charts.shortened(row["term"], 80), charts.spread(values, scale)


def _is_weighted(model: Model) -> bool:
    spread = model.statistics.spread
    total = model.description["rows"] if spread is None else spread.weights.max(initial=0)
    return bool(model.spec.formula.reading.weight_column or total != model.description["rows"])


def check_plots(model: Model, predictor: Predictor, sample: Chunk | None) -> Iterator[Plot]:
    target, description = predictor.schema.target, model.description
    if sample is not None:
        predicted = predictor.predict(sample.values, predictor.codes(sample))
        if model.spec.loss != "logistic":
            yield "Predicted against actual", charts.against_actual(sample.y, predicted, target)
            yield "Residuals", charts.residuals(predicted, sample.y - predicted, target)
        elif not _is_weighted(model):  # A sample has no weights to take shares by.
            bins = np.array_split(predicted.argsort(), min(_BINS, len(predicted)))
            shares, chances = (np.array([v[b].mean() for b in bins]) for v in (sample.y, predicted))
            chart = charts.against_actual(shares, chances, "share")
            yield "Predicted against actual, by tenths", chart
    if (history := description.get("history")) and len(history["loss"]) > 1:
        loss = np.array(history["loss"], float)
        yield "Loss during descent", charts.loss_curve(history["iterations"], loss)
    if (path := description.get("path")) and model.spec.lasso:
        lassos, errors = (np.array(path[key], float) for key in ("lasso", "rmse"))
        yield "How the lasso was chosen", charts.lasso_path(lassos, errors, model.spec.lasso)
