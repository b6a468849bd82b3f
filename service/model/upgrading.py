"""Format 1, converted on the way in. Its models predict the same numbers as before."""

from dataclasses import replace
from typing import Any

from pydantic import Field, model_validator

from service.design.columns.schema import Schema, Stored
from service.design.formula import Formula, make_terms
from service.model.model import Model
from service.model.spec import Spec
from service.model.stored import Parameters, Statistics, StoredRelations
from service.tables.cells.spelling import OTHER_MARK


class _Encoding(Stored):
    """What format 1 held in place of the spec. The rest was in the fit reply."""

    reading: Schema
    levels: dict[str, list[str]]
    degree: int = Field(ge=1, le=20)
    centres: dict[str, float]
    interactions: list[tuple[str, str]]
    fit_intercept: bool

    @model_validator(mode="after")
    def _names_its_features(self) -> "_Encoding":
        named = {*self.centres, *(name for pair in self.interactions for name in pair)}
        if not named <= set(self.reading.features):
            raise ValueError("a centre or an interaction names an unknown feature")
        return self


def converted(description: dict[str, Any], parameters: Any, statistics: Statistics) -> Model:
    """The step that needs no arithmetic, and so is safe before a stranger's model is checked."""
    fields = dict(parameters) if isinstance(parameters, dict) else {}
    old, options = _Encoding.model_validate(fields.pop("encoding", None)), description["options"]
    schema = old.reading
    if thousands := options.get("thousands"):
        decimal = options.get("decimal") or OTHER_MARK.get(thousands)
        schema = schema.model_copy(update={"thousands": thousands, "decimal": decimal})
    position = {name: index for index, name in enumerate(schema.features)}
    centres = [old.centres.get(name, 0.0) for name in schema.features]
    pairs = [(position[left], position[right]) for left, right in old.interactions]
    intercept = old.fit_intercept
    # Without an intercept, its powers made no use of a category's constant.
    terms = make_terms(schema, old.degree, centres, pairs, intercept, not intercept)
    spec = Spec(
        formula=Formula(reading=schema, levels=old.levels, terms=terms, intercept=intercept),
        ridge=options["ridge"],
        half_life=options.get("half_life"),
        covariance="hc3_estimates" if options.get("robust_errors") else "ordinary",
        converged=description["solver"]["converged"],
        has_statistics=statistics.summary is not None,
    )
    return Model(description, Parameters.model_validate(fields | {"spec": spec}), statistics)


def with_relations(model: Model) -> Model:
    """Format 1 did not store what ties collinear columns together."""
    full_rank = model.description["rank"] == len(model.parameters.means)
    if full_rank or not model.spec.has_statistics or model.spec.ridge:
        return model
    relations = StoredRelations.of(model.system.relations())
    return replace(model, parameters=model.parameters.model_copy(update={"relations": relations}))
