"""Where a model's number features lay in training, and how widely."""

import numpy as np

from service.model.model import Model
from service.model.predictor import Predictor
from solvers.linalg.arrays import Floats, column_norms, densify


def _own_terms(predictor: Predictor) -> tuple[list[int], list[int]]:
    """The features that are terms themselves, less any centre, and those terms."""
    keys = enumerate(predictor.design.keys())
    own = {key[0][0]: column for column, key in keys if len(key) == 1 and key[0][1] == ""}
    return list(own), list(own.values())


def typical_values(predictor: Predictor) -> Floats:
    """For each column: its training mean or, failing that, the middle of its range."""
    parameters, (features, terms) = predictor.parameters, _own_terms(predictor)
    values = parameters.low / 2 + parameters.high / 2
    codes = {j: np.zeros(1, np.intp) for j in predictor.labels}
    at_middle = densify(predictor.design.matrix(values[None], codes))[0]
    values[features] += parameters.means[terms] - at_middle[terms]
    return values


def spreads(model: Model, predictor: Predictor) -> Floats:
    """Each feature's standard deviation, or NaN."""
    found = np.full(len(predictor.schema.features), np.nan)
    if (stored := model.statistics.summary) is not None:
        features, terms = _own_terms(predictor)
        found[features] = column_norms(stored.summary().factor)[terms] / np.sqrt(stored.weight)
    return found
