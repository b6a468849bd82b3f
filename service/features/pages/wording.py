"""A model's figures in words. What differs between kinds of model is here, not in templates."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from fitline.tables import scale_of
from service.features.pages.figures import UNKNOWN, distinct, number, percent, score
from service.model.model import Model
from service.model.predictor import Predictor

# Figures as (label, text).
Scores: TypeAlias = list[tuple[str, str]]


class Accuracy(NamedTuple):
    scores: Scores
    meaning: str
    method: str


def accuracy(model: Model) -> Accuracy | None:
    """On rows that the fit had not seen, if that was measured."""
    metrics, options = model.description["metrics"], model.options
    part = next((each for each in ("test", "cv") if metrics.get(each)), None)
    if part is None:
        return None
    found, in_logs = metrics[part], part == "cv" and model.spec.formula.reading.log_target
    rmse, r2 = found["rmse"], found["r2"]
    miss = number(rmse)
    if in_logs and rmse is not None:
        miss = f"\N{MULTIPLICATION SIGN}{number(math.exp(min(rmse, 700)), 3)}"
    meaning = f"On rows that it had not seen, it was typically off by {miss}."
    if in_logs:
        meaning = meaning.replace("by \N{MULTIPLICATION SIGN}", "by a factor of ")
    if r2 is not None and r2 > 0:
        what = "the target's logarithm" if in_logs else "the target"
        meaning += f" It explained {percent(r2)} of the variation in {what}."
    elif r2 is not None:
        meaning += " That is no better than always predicting the mean."
    scores = [("Typical error (RMSE" + ", as a factor)" * in_logs + ")" * (not in_logs), miss)]
    scores.append(("R² of the logarithm" if in_logs else "R²", score(r2)))
    return Accuracy(scores, meaning, _method(options, part))


def _method(options: Mapping[str, Any], part: str) -> str:
    if part == "cv":
        how = "earlier rows only" if options.get("split") == "forward" else "the other folds"
        return f"Measured by cross-validation: each of {options.get('cv', 5)} folds from {how}."
    which = "Random" if options.get("split", "random") == "random" else "The last"
    refit = ", which was then made again on all the rows" if options.get("refit") else ""
    return f"{which} rows were held out of the fit{refit}."


def brief_scores(brief: Mapping[str, Any]) -> Scores:
    """A list's two columns, for training rows and unseen ones, each with any remark."""
    return [(f"R² {score(brief['r2'])}", scale_of(brief)), (UNKNOWN, "")]


def prediction(
    predictor: Predictor, found: Mapping[str, float], interval: str | None
) -> tuple[Scores, str]:
    """One row's figures, and what its interval means."""
    label = f"Predicted {predictor.schema.target}"
    if interval is None:
        return [(label, number(found["predictions"], 6))], ""
    middle, lower, upper = distinct([found[key] for key in ("predictions", "lower", "upper")])
    meaning = (
        "For 95 in 100 rows like this one, the real value should lie in that interval."
        if interval == "prediction"
        else "The interval is for the average of rows like this one. Single rows vary more."
    )
    return [(label, middle), (f"95% {interval} interval", f"{lower} to {upper}")], meaning
