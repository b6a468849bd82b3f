"""Which plots a model's report shows, and the numbers behind them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from service.design.rows.chunks import Chunk
from service.features.pages import charts
from service.features.pages.effects import CURVE_POINTS, LEVEL_CELLS, Effects
from service.model.model import Model
from service.model.predictor import Predictor
from service.runtime.settings import MIB
from solvers.inference.intervals import Inference

PLOTTED_TERMS = 20


def plotting_bytes(model: Model) -> int:
    """Matplotlib's figures, and a few copies of a curve's rows."""
    return 8 * MIB + 4 * 8 * max(LEVEL_CELLS, CURVE_POINTS * len(model.parameters.theta))


def plots(
    model: Model,
    predictor: Predictor,
    effects: Effects,
    ranked: list[int],
    estimates: list[dict[str, Any]],
    inference: Inference | None,
    sample: Chunk | None,
) -> dict[str, list[tuple[str, str]]]:
    """(caption, SVG) pairs for each section. `estimates` has one entry for each term."""
    schema, shown, checks = predictor.schema, [], []
    for position in ranked:
        effect, name = effects.of(position, inference), schema.features[position]
        caption = f"Effect of {name}"
        if effect.labels and len(effect.labels) < len(predictor.labels.get(position, ())):
            caption += f": its {len(effect.labels)} commonest values"
        if any(estimates[term]["estimate"] is None for term in effects.terms_of(position)):
            caption += " (the rows cannot determine all of it)"
        is_date = schema.kind(name) == "date"
        shown.append((caption, charts.effect(effect, name, schema.target, is_date)))
    if sample is not None:
        predicted = predictor.predict(sample.values, predictor.codes(sample))
        checks += [
            ("Predicted against actual", charts.against_actual(sample.y, predicted, schema.target)),
            ("Residuals", charts.residuals(predicted, sample.y - predicted, schema.target)),
        ]
    if (history := model.description.get("history")) and len(history["loss"]) > 1:
        loss = np.array(history["loss"], float)
        checks.append(("Loss during descent", charts.loss_curve(history["iterations"], loss)))
    coefficients = list(_coefficients(estimates, schema.log_target))
    return {"effects": shown, "checks": checks, "coefficients": coefficients}


def _coefficients(estimates: list[dict[str, Any]], log_target: bool) -> Iterator[tuple[str, str]]:
    shown, caption = [row for row in estimates if row["estimate"] is not None], "Coefficients"
    if len(shown) > PLOTTED_TERMS:
        shown = sorted(shown, key=lambda row: -abs(row["estimate"]))[:PLOTTED_TERMS]
        caption = f"The {PLOTTED_TERMS} largest coefficients"
    if shown:
        values = [[row.get(key) for row in shown] for key in ("estimate", "lower", "upper")]
        names = [row["term"] for row in shown]
        yield caption, charts.coefficients(names, np.array(values, float), log_target)
