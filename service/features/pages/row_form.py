"""The form that predicts one typed row."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fitline.options import PredictOptions
from service.design.columns.schema import MISSING_LEVEL, Kind
from service.features.pages import figures, wording
from service.features.pages.typical import Typical
from service.features.predict.answering import prepare_prediction
from service.http.call import Call
from service.http.reply import dumps
from service.model.predictor import Predictor
from service.runtime.errors import ServiceError, UnavailableError
from service.runtime.notices import Notice, notice
from service.runtime.timing import Stopwatch
from service.tables.cells.zones import DAY, local_seconds, zone_named
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.linalg.arrays import Floats

_MOST_FIELDS, _MOST_CHOICES = 120, 300
_BOOLEANS = {"false": False, "true": True}
_BEYOND = notice(
    "extrapolated", "This row has a value beyond those seen in training, so trust it less."
)


@dataclass
class Field:
    column: str
    kind: Kind
    # An HTML input's type, or "choice".
    type: str
    value: str
    hint: str = ""
    choices: list[str] = field(default_factory=list)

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
        if self.value in ("", MISSING_LEVEL):
            return None
        with suppress(ValueError):
            if self.kind == "number" and math.isfinite(number := float(self.value)):
                return number
        return _BOOLEANS.get(self.value, self.value) if self.kind == "boolean" else self.value


def fields_for(predictor: Predictor, typical: Typical, group: Sequence[str] = ()) -> list[Field]:
    """Filled in with a typical row, of this `group`. None at all for a very wide model."""
    schema = predictor.schema
    if len(schema.inputs) > _MOST_FIELDS:
        return []
    positions = map(schema.columns.index, schema.inputs)
    fields = {schema.columns[j]: _field(predictor, j, float(typical.values[j])) for j in positions}
    for column, value in zip(schema.columns_for("group_by"), group, strict=False):
        fields[column].value = value
    return list(fields.values())


def _field(predictor: Predictor, position: int, value: float) -> Field:
    schema, design, parameters = predictor.schema, predictor.design, predictor.parameters
    kind = schema.kind_at(position)
    make = partial(Field, schema.columns[position], kind)
    parts = {d.part: j for j, d in design.derived_categories.items() if position in d.sources}
    category = parts.get("value", position) if kind == "number" else position
    if labels := design.levels.labels.get(category) or predictor.labels.get(position):
        shares = design.levels.shares.get(category)
        usual = labels[0 if shares is None else shares.argmax()]
        if len(labels) > _MOST_CHOICES:
            return make("text", usual, f"One of {len(labels):,} values")
        return make("choice", usual, choices=labels)
    if position in schema.positions("group_by"):
        return make("text", "", "The group")
    if kind == "boolean":
        return make("choice", [*_BOOLEANS][value > 0.5], choices=[*_BOOLEANS])
    if parameters.spec.kind == "imported":
        return make("number", "0")
    low, high = float(parameters.low[position]), float(parameters.high[position])
    if kind == "date":
        # The last training row's hour, weekday and month are ones that the model knows.
        days = np.array([low, high, high if parts else value])
        has_hours = "hour" in parts or "hour_of_week" in parts
        return make(*_date_input(days, schema.timezone, has_hours))
    if low.is_integer() and high.is_integer():
        value = round(value, 0)
    elif 0 < (scale := min(high - low, abs(value) or math.inf)) < math.inf:
        value = round(value, max(0, 2 - math.floor(math.log10(scale))))
    hint = " to ".join(figures.distinct([low, high], figures.short))
    return make("number", repr(min(max(value, low), high)).removesuffix(".0"), hint)


def _date_input(days: Floats, timezone: str, has_hours: bool) -> tuple[str, str, str]:
    """The type, value and hint, from the first date, the last and a typical one."""
    low, high, value = (local_seconds(days, zone_named(timezone)) / DAY).tolist()
    ends = " to ".join(figures.dates([low, high], "D"))
    if low.is_integer() and high.is_integer() and not has_hours:
        return "date", figures.dates([value], "D")[0], ends
    return "datetime-local", figures.dates([value], "m")[0], f"{ends}, {timezone}"


@np.errstate(all="ignore")
def answer_for(
    call: Call, predictor: Predictor, stale: bool, fields: list[Field]
) -> dict[str, Any]:
    """The row's prediction, with the most telling interval that the model can give."""
    body = {"model": predictor.reference, "records": [{f.column: f.cell for f in fields}]}
    has_range = predictor.parameters.spec.kind != "imported"

    def predict(interval: str | None) -> tuple[dict[str, float], list[Notice]]:
        spool = call.workspace.spool()
        spool.write(dumps(body | {"interval": interval, "check_range": has_range}))
        request = decode(Payload(spool), PredictOptions, call.workspace)
        prediction = prepare_prediction(request, predictor, stale, call.services)
        [output] = prediction.outputs(call.workspace, Stopwatch())
        found = {name: float(column[0]) for (_, name), column in output.items()}
        return found, prediction.notices()

    (found, notices), given, why_not = predict(None), None, ""
    for interval in ("prediction", "confidence"):
        try:
            (found, notices), given = predict(interval), interval
            break
        except ServiceError as error:
            # That refusal's advice is for a table, and its warning says the rest.
            why_not = "This row has no interval." if error.code == "not_estimable" else error.detail
            if isinstance(error, UnavailableError):
                break
    scores, meaning = wording.prediction(predictor, found, given)
    notices = notices + [_BEYOND] * bool(found.get("extrapolated"))
    return {"scores": scores, "meaning": meaning if given else why_not, "notices": notices}
