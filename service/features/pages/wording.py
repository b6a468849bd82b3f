"""A model in words. What differs between kinds of model is here, not in the templates."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from fitline.tables import error_words
from service.features.pages.figures import distinct, number, percent, score, short
from service.model.model import Model
from service.model.predictor import Predictor
from service.runtime.notices import counted

# Figures as (label, text).
Scores: TypeAlias = list[tuple[str, str]]

_LOSSES = {
    "logistic": "This is logistic regression.",
    "poisson": "This is Poisson regression.",
    "huber": "This is Huber regression, which gives outliers less weight.",
}
_SCALES = {
    "log odds": "Each adds to the log odds, so exp(estimate) multiplies the odds.",
    "log count": "Each adds to the log of the count, so exp(estimate) multiplies the count.",
    "log rate": "Each adds to the log of the rate, so exp(estimate) multiplies the rate.",
    "log units": "Each adds to the log of the target, so exp(estimate) multiplies the target.",
}


class Accuracy(NamedTuple):
    scores: Scores
    meaning: str
    method: str


def facts(model: Model) -> Iterator[str]:
    """What sets it apart from plain least squares."""
    spec, description = model.spec, model.description
    schema, coefficients = spec.formula.reading, description["coefficients"]
    if spec.loss in _LOSSES:
        yield _LOSSES[spec.loss]
    if schema.log_target:
        yield "It fits the target's logarithm, so effects multiply."
    for column in schema.columns_for("exposure_column"):
        yield f"The count is in proportion to {column}."
    if groups := description.get("groups"):
        keys = " and ".join(schema.columns_for("group_by"))
        pull = ", each pulled towards the rest (shrink)" * spec.shrink
        yield f"It holds a fit for each {keys}: {counted(groups, 'group')}{pull}."
    if effects := model.parameters.effects:
        pairs = zip(schema.columns_for("absorb"), effects.columns, strict=True)
        each = (f"each {name} ({counted(len(c.labels), 'value')})" for name, c in pairs)
        yield f"It has an intercept for {' and '.join(each)}."
    if spec.lasso:
        kept, terms = sum(map(bool, coefficients)), counted(len(coefficients), "term")
        yield f"A lasso of {short(spec.lasso)} kept {kept:,} of {terms}."
    if spec.ridge:
        yield f"A ridge of {short(spec.ridge)} pulls the coefficients towards 0."
    if spec.non_negative:
        yield "No coefficient may be negative."
    if bounds := model.options.get("bounds"):
        yield f"Its bounds are {', '.join(bounds[:10])}{' and more' * (len(bounds) > 10)}."
    if schema.imputes:
        yield "It fills in gaps, so a row may leave values out."
    if spec.half_life:
        yield f"A row's weight halves every {short(spec.half_life)} rows."


def accuracy(model: Model) -> Accuracy | None:
    """On rows that the fit had not seen, if that was measured."""
    metrics, spec = model.description["metrics"], model.spec
    part = next((each for each in ("test", "cv") if metrics.get(each)), None)
    if part is None:
        return None
    if spec.loss == "logistic":
        scores, meaning = _of_probabilities(metrics[part])
    else:
        in_logs = part == "cv" and spec.formula.reading.log_target
        scores, meaning = _of_amounts(metrics[part], in_logs)
    if spec.loss == "poisson":
        scores.append(("Deviance", number(metrics[part].get("deviance"))))
    return Accuracy(scores, meaning, " ".join(_method(model.options, part)))


def _of_probabilities(metrics: Mapping[str, Any]) -> tuple[Scores, str]:
    labels = {"auc": "AUC", "brier": "Brier score", "log_loss": "Log loss"}
    meaning = "These rows all had one outcome, so there is no AUC."
    if (auc := metrics.get("auc")) is not None:
        meaning = (
            f"Given a row with each outcome, it put them in the right order {percent(auc)} of the "
            "time. A coin would manage 50%. For the other two figures, lower is better."
        )
    return [(label, score(metrics.get(key))) for key, label in labels.items()], meaning


def _of_amounts(metrics: Mapping[str, Any], in_logs: bool) -> tuple[Scores, str]:
    rmse, r2 = metrics["rmse"], metrics["r2"]
    if in_logs and rmse is not None:
        factor = number(math.exp(min(rmse, 700)), 3)
        scores = [("Typical error, as a factor", f"\N{MULTIPLICATION SIGN}{factor}")]
        meaning = f"Its predictions were typically off by a factor of {factor}."
    else:
        scores = [("Typical error (RMSE)", number(rmse))]
        meaning = f"Its predictions were typically off by {number(rmse)}."
    if r2 is None:
        return scores, meaning
    what = "the target's logarithm" if in_logs else "the target"
    explained = f"It explained {percent(r2)} of the variation in {what}."
    meaning += f" {explained}" if r2 > 0 else " That is no better than always predicting the mean."
    return [*scores, ("R² of the logarithm" if in_logs else "R²", score(r2))], meaning


def _method(options: Mapping[str, Any], part: str) -> Iterator[str]:
    split = options.get("split", "random")
    if part == "cv":
        how = "earlier rows only" if split == "forward" else "the others"
        yield f"Measured by cross-validation: {options.get('cv')} folds, each predicted from {how}."
        if options.get("tune_lasso"):
            yield "The same folds chose the lasso, so the figures flatter it a little."
    else:
        which = "random" if split == "random" else "the last"
        yield f"Measured on {which} rows, held out of the fit."
        if options.get("refit"):
            yield "The model was then fitted again on all the rows."
    if cluster := options.get("cluster"):
        yield f"Each {cluster[0][:80]} was kept whole, so the figures are for a new one."
    if options.get("group_by"):
        yield "The figures are for all the groups together."


def outcome(predictor: Predictor, *, of_a_row: bool = False, briefly: bool = False) -> str:
    """What a prediction is. An effect is for one unit of any exposure, but a row has its own."""
    schema, loss = predictor.schema, predictor.parameters.spec.loss
    if loss == "logistic":
        event = "of" if briefly else f"that {schema.target} is"
        return f"probability {event} {schema.outcomes[1]}"
    exposures = [] if of_a_row else schema.columns_for("exposure_column")
    return (" per " if briefly else " per unit of ").join([schema.target, *exposures])


def coefficient_scale(model: Model) -> tuple[str, str]:
    """Their units, if not the target's, and what those mean."""
    scale = model.description.get("scale") or "log units" * model.spec.formula.reading.log_target
    return scale, _SCALES.get(scale, "")


def errors_note(model: Model, summary: Mapping[str, Any]) -> str:
    if not any(row["std_error"] is not None for row in summary.get("estimates", ())):
        return ""
    if clusters := summary.get("clusters"):
        by = " and ".join(model.spec.formula.reading.columns_for("cluster"))
        return f"Standard errors are clustered by {by} ({counted(clusters, 'cluster')})."
    return f"Standard errors are {error_words(summary)}." if summary["robust_errors"] else ""


def prediction(
    predictor: Predictor, found: Mapping[str, float], interval: str | None
) -> tuple[Scores, str]:
    """One row's figures, and what its interval means."""
    label = f"Predicted {outcome(predictor, of_a_row=True)}"
    if interval is None:
        return [(label, short(found["predictions"], 6))], ""
    middle, lower, upper = distinct([found[key] for key in ("predictions", "lower", "upper")])
    meaning = (
        "For 95 in 100 rows like this one, the real value should lie in that interval."
        if interval == "prediction"
        else "The interval is for the average of rows like this one. Single rows vary more."
    )
    return [(label, middle), (f"95% {interval} interval", f"{lower} to {upper}")], meaning
