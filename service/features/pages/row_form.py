"""The form that predicts one typed row."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fitline.options import PredictOptions
from service.features.pages import figures, wording
from service.features.pages.typical import typical_values
from service.features.predict.answering import prepare_prediction
from service.http.call import Call
from service.http.reply import dumps
from service.model.predictor import Predictor
from service.runtime.errors import ServiceError, UnavailableError
from service.runtime.notices import Notice, notice
from service.runtime.timing import Stopwatch
from service.tables.payload import Payload
from service.tables.request import decode

_MOST_FIELDS, _MOST_CHOICES = 120, 300
_BEYOND = notice(
    "extrapolated", "This row has a value beyond those seen in training, so trust it less."
)


@dataclass
class Field:
    column: str
    # An HTML input's type, or "choice".
    type: str
    value: str
    hint: str = ""
    choices: list[str] = field(default_factory=list)
    is_boolean: bool = False

    @property
    def key(self) -> str:
        """Prefixed, since a field named `action` or `method` would hide the form's own."""
        return f"x.{self.column}"

    @property
    def is_long(self) -> bool:
        longest = max(map(len, [self.value, *self.choices]))
        return longest > 15 or max(len(self.column), len(self.hint)) > 22

    @property
    def cell(self) -> Any:
        """Browsers send numbers in one style, which may not be that of the training text."""
        if self.is_boolean and self.value in self.choices:
            return self.value == "true"
        with suppress(ValueError):
            if self.type == "number" and math.isfinite(number := float(self.value)):
                return number
        return self.value or None


def fields_for(predictor: Predictor, typed: Mapping[str, str]) -> list[Field]:
    """With a typical value wherever none was `typed`. None at all for a very wide model."""
    schema = predictor.schema
    if len(schema.inputs) > _MOST_FIELDS:
        return []
    positions, typical = (
        {name: j for j, name in enumerate(schema.columns)},
        typical_values(predictor),
    )
    fields = [_field(predictor, positions[name], typical) for name in schema.inputs]
    for each in fields:
        each.value = typed.get(each.key, each.value)
    return fields


def _field(predictor: Predictor, position: int, typical: Any) -> Field:
    name, kind = predictor.schema.columns[position], predictor.schema.kind_at(position)
    if labels := predictor.labels.get(position):
        shares = predictor.design.levels.shares.get(position)
        usual = labels[0 if shares is None else shares.argmax()]
        if len(labels) > _MOST_CHOICES:
            return Field(name, "text", usual, f"One of {len(labels):,} values")
        return Field(name, "choice", usual, choices=labels)
    value = float(typical[position])
    if kind == "boolean":
        choices = ["false", "true"]
        return Field(name, "choice", choices[value > 0.5], choices=choices, is_boolean=True)
    low, high = (
        float(predictor.parameters.low[position]),
        float(predictor.parameters.high[position]),
    )
    whole = low.is_integer() and high.is_integer()
    if kind == "date":
        ends = " to ".join(figures.dates([low, high], "D"))
        [text] = figures.dates([value], "D" if whole else "m")
        return Field(name, "date" if whole else "datetime-local", text, ends)
    if whole:
        value = round(value, 0)
    elif 0 < (scale := min(high - low, abs(value) or math.inf)) < math.inf:
        value = round(value, max(0, 2 - math.floor(math.log10(scale))))
    hint = " to ".join(figures.distinct([low, high], figures.short))
    return Field(name, "number", repr(value).removesuffix(".0"), hint)


@np.errstate(all="ignore")
def answer_for(
    call: Call, predictor: Predictor, stale: bool, fields: list[Field]
) -> dict[str, Any]:
    """The row's prediction, with the most telling interval that the model can give."""
    body = {"model": predictor.reference, "records": [{f.column: f.cell for f in fields}]}

    def predict(interval: str | None) -> tuple[dict[str, float], list[Notice]]:
        spool = call.workspace.spool()
        spool.write(dumps(body | {"interval": interval, "check_range": True}))
        request = decode(Payload(spool), PredictOptions, call.workspace)
        prediction = prepare_prediction(request, predictor, stale, call.services)
        [output] = prediction.outputs(call.services.settings, Stopwatch())
        return {
            name: float(column[0]) for (_, name), column in output.items()
        }, prediction.notices()

    (found, notices), given, why_not = predict(None), None, ""
    for interval in ("prediction", "confidence"):
        try:
            (found, notices), given = predict(interval), interval
            break
        except ServiceError as error:
            why_not = why_not or error.detail
            if isinstance(error, UnavailableError):
                break
    scores, meaning = wording.prediction(predictor, found, given)
    notices = notices + [_BEYOND] * bool(found["extrapolated"])
    return {"scores": scores, "meaning": meaning if given else why_not, "notices": notices}
