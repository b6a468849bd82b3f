"""Models of earlier formats, converted on the way in."""

from dataclasses import replace

from service.model.model import Model
from service.model.stored import StoredRelations


def upgraded(model: Model, stored_format: int) -> Model:
    """The model as the current format holds it. It predicts the same numbers as before."""
    if stored_format > 1:
        return model
    if model.statistics.robust is not None:
        model = replace(
            model, statistics=model.statistics.model_copy(update={"ordinary_intervals": True})
        )
    return _with_relations(with_current_terms(model, stored_format))


def with_current_terms(model: Model, stored_format: int) -> Model:
    """The first step, which needs no arithmetic and so is safe before a model is checked."""
    encoding = model.parameters.encoding
    if stored_format > 1 or encoding.fit_intercept or encoding.degree == 1 or not encoding.levels:
        return model
    return _changed(model, encoding=encoding.model_copy(update={"through_origin": True}))


def _with_relations(model: Model) -> Model:
    full_rank = model.description["rank"] == len(model.parameters.means)
    if full_rank or model.statistics.summary is None or model.options["ridge"]:
        return model
    return _changed(model, relations=StoredRelations.of(model.system.relations()))


def _changed(model: Model, **parameters: object) -> Model:
    return replace(model, parameters=model.parameters.model_copy(update=parameters))
