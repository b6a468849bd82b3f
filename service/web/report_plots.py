"""Which plots a model's report shows, and the numbers behind them."""

from collections.abc import Iterator

import numpy as np

from service import charts
from service.encoding.chunks import Chunk
from service.models.model import Model
from service.models.predictor import Predictor

_CURVE_POINTS = 120


def plots(model: Model) -> list[tuple[str, str]]:
    """(caption, SVG) pairs."""
    with np.errstate(all="ignore"):
        drawn = [] if model.statistics.sample is None else list(_sample_plots(model))
    if (history := model.description.get("history")) and len(history["loss"]) > 1:
        loss = np.array(history["loss"], float)
        drawn.append(("Loss during descent", charts.loss_curve(history["iterations"], loss)))
    return drawn


def _sample_plots(model: Model) -> Iterator[tuple[str, str]]:
    assert model.statistics.sample is not None
    sample, predictor = model.statistics.sample.chunk(), Predictor("", 0, model.parameters)
    features, target = predictor.schema.features, predictor.schema.target
    predicted = predictor.predict(sample.values, predictor.terms.codes(sample))
    if len(features) == 1 and not sample.levels:
        yield _fitted_line(model, predictor, sample)
    else:
        yield "Predicted against actual", charts.against_actual(sample.y, predicted, target)
    yield "Residuals", charts.residuals(predicted, sample.y - predicted, target)


def _fitted_line(model: Model, predictor: Predictor, sample: Chunk) -> tuple[str, str]:
    parameters, schema = model.parameters, predictor.schema
    grid = np.linspace(parameters.low, parameters.high, _CURVE_POINTS)
    fitted, band = predictor.line.predict(grid, {}), None
    inference = None if model.statistics.summary is None else model.inference()
    if inference is not None and model.why_no_inference(inference) is None:
        widths = inference.half_widths(predictor.terms.design(grid, {}), 0.95, False)
        band = (
            predictor.in_target_units(fitted - widths),
            predictor.in_target_units(fitted + widths),
        )
    [feature] = schema.features
    label = f"{feature} (days since 1970)" if schema.kind(feature) == "date" else feature
    curve = grid[:, 0], predictor.in_target_units(fitted)
    svg = charts.fitted_line((sample.values[:, 0], sample.y), curve, band, label, schema.target)
    return "The data and the fitted line", svg
