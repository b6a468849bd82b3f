"""Predictions that add each row's effects, and their intervals."""

import numpy as np

from fitline.options import PredictOptions
from service.design.rows.keys import KeyIndex
from service.design.terms.term import Codes
from service.model.intervals import LinearIntervals
from service.model.predictor import Predictor
from service.model.stored import Parameters
from service.model.stored_effects import LevelMeans
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Mask, Matrix, densify


class AbsorbedPredictor(Predictor):
    def __init__(self, name: str, version: int, parameters: Parameters) -> None:
        stored, schema = parameters.effects, parameters.spec.formula.reading
        assert stored is not None
        columns = dict(zip(schema.positions("absorb"), stored.columns, strict=True))
        keys = {
            j: KeyIndex(j, column.labels, coded=schema.kind_at(j) == "code")
            for j, column in columns.items()
        }
        super().__init__(name, version, parameters, keys)
        # An unseen value has the code after the last, and gets the average effect.
        self._effects = {j: np.append(each.effects, 0.0) for j, each in columns.items()}
        self._checks = {
            j: np.append(each.checks, 0.0) for j, each in columns.items() if each.checks is not None
        }
        self.held_bytes = sum(a.nbytes for a in (*self._effects.values(), *self._checks.values()))
        self.explained = list(dict.fromkeys(self.schema.columns))
        self._of_terms, self.fitted = self.fitted, self._with_effects
        if (null := stored.null) is not None:
            self._gap = self.design.times(np.append(-parameters.means @ null, null))
        self._slack = stored.slack

    def _with_effects(self, values: Matrix, codes: Codes) -> Floats:
        fitted = self._of_terms(values, codes)
        for position, effects in self._effects.items():
            fitted = fitted + effects.take(codes[position])
        return fitted

    def contributions(self, values: Floats, codes: Codes) -> Floats:
        """A column that is both a feature and absorbed gets the sum of its two parts."""
        parts, features = super().contributions(values, codes), len(self.schema.features)
        parts = np.pad(parts, ((0, 0), (0, len(self.explained) - features)))
        for position, effects in self._effects.items():
            place = self.explained.index(self.schema.columns[position])
            parts[:, place] += effects[codes[position]]
        return parts

    def inestimable(self, values: Matrix, codes: Codes) -> Mask | None:
        """Rows that join levels which no training rows link, or move a term that never moved."""
        if not self._checks:
            return None
        gaps = self._gap(values, codes)
        for position, checks in self._checks.items():
            gaps -= checks.take(codes[position])
        found: Mask = ~(np.abs(gaps) <= self._slack)
        return found if found.any() else None


class AbsorbedIntervals(LinearIntervals):
    """For one absorbed column, whose levels' means are independent of the coefficients."""

    def __init__(self, inference: Inference, means: LevelMeans) -> None:
        super().__init__(inference)
        weights = means.weights
        # The last line is for the average level, which the inference's own centre stands for.
        self._offsets = np.pad(means.offsets.reshape(len(weights), -1)[:, :-1], ((0, 1), (0, 0)))
        self._variances = np.append(1 / weights - 1 / weights.sum(), 0.0)
        self.nbytes += self._offsets.nbytes + self._variances.nbytes

    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        inference, [position] = self.inference, predictor.schema.positions("absorb")
        terms = densify(predictor.design.matrix(values, codes)) - self._offsets[codes[position]]
        variances = inference.root.variances(terms) + self._variances[codes[position]]
        spread = np.sqrt(variances + (options.interval == "prediction"))
        return np.asarray(inference.critical_value(options.level) * inference.sigma * spread)
