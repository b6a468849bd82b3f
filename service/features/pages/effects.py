"""A feature's effect: what a model predicts, on average, for each value of that one feature."""

from collections import defaultdict

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.terms.term import Codes
from service.features.pages.charts import Effect
from service.model.predictor import Predictor
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Indices, Mask, densify

CURVE_POINTS = 61
_SHOWN_LEVELS = 15


class Effects:
    def __init__(self, predictor: Predictor, sample: Chunk | None) -> None:
        self._predictor, self._sample = predictor, sample
        design, means = predictor.design, predictor.parameters.means
        self._shares = design.levels.shares
        self._terms_by_feature: defaultdict[int, list[int]] = defaultdict(list)
        self._average = means if design.plain else np.zeros(len(predictor.schema.features))
        at_zero = self._average_terms()
        for column, key in enumerate(design.keys()):
            for position, _ in key:
                self._terms_by_feature[position].append(column)
            # A number's first term is the feature itself, less any centre.
            if key == ((position, ""),) and not design.plain:
                self._average[position] = means[column] - at_zero[column]
        # The average of a power or a product is not that of the averages.
        self._gaps = means - self._average_terms()

    def terms_of(self, position: int) -> list[int]:
        return self._terms_by_feature[position]

    def largest(self, count: int) -> list[int]:
        """The features that move predictions most. One that never varied has no effect to show."""
        parameters = self._predictor.parameters
        values = np.linspace(parameters.low, parameters.high, _SHOWN_LEVELS)
        codes = {j: np.resize(self._commonest(j), len(values)) for j in self._shares}
        moves = np.ptp(self._predictor.contributions(values, codes), axis=0)
        varies = parameters.high > parameters.low
        varies[list(self._shares)] = [len(shares) > 1 for shares in self._shares.values()]
        order = np.argsort(-moves, kind="stable")
        return list(map(int, order[varies[order]][:count]))

    def of(self, position: int, inference: Inference | None = None) -> Effect:
        """`inference` gives it a band."""
        predictor, parameters = self._predictor, self._predictor.parameters
        labels = None
        if position in self._shares:
            at = self._commonest(position).astype(float)
            labels = [predictor.design.levels.labels[position][int(code)] for code in at]
        elif predictor.schema.kind(predictor.schema.features[position]) == "boolean":
            at, labels = np.array([0.0, 1.0]), ["false", "true"]
        else:
            at = np.linspace(parameters.low[position], parameters.high[position], CURVE_POINTS)
        others = np.ones(predictor.design.width, bool)
        others[self.terms_of(position)] = False
        fitted, widths = self._fitted(position, at, others), np.full(len(at), np.nan)
        if inference is not None:
            design = np.array(densify(predictor.design.matrix(*self._rows(position, at))))
            design[:, others] = parameters.means[others]
            widths = inference.half_widths(design, 0.95, False)
        curves = predictor.in_target_units(np.array([fitted, fitted - widths, fitted + widths]))
        x = at if labels is None else np.arange(len(at), dtype=float)
        return Effect(x, curves, labels, self._points(position, at if labels else None, others))

    def _points(
        self, position: int, shown: Floats | None, others: Mask
    ) -> tuple[Floats, Floats] | None:
        """Partial residuals: with a single feature, the rows themselves."""
        if (sample := self._sample) is None:
            return None
        predictor = self._predictor
        codes = predictor.design.codes(sample)
        x = codes[position].astype(float) if position in codes else sample.values[:, position]
        residuals = predictor.design.target(sample) - predictor.fitted(sample.values, codes)
        y = predictor.in_target_units(self._fitted(position, x, others) + residuals)
        if shown is None:
            return x, y
        rows, places = np.nonzero(x[:, None] == shown)
        return places.astype(float), y[rows]

    def _fitted(self, position: int, at: Floats, others: Mask) -> Floats:
        shift = float(self._gaps[others] @ self._predictor.parameters.theta[1:][others])
        return self._predictor.fitted(*self._rows(position, at)) + shift

    def _commonest(self, position: int) -> Indices:
        return np.sort(np.argsort(-self._shares[position], kind="stable")[:_SHOWN_LEVELS])

    def _average_rows(self, count: int) -> tuple[Floats, Codes]:
        """The code after a category's last stands for its training mix."""
        codes = {j: np.full(count, len(shares)) for j, shares in self._shares.items()}
        return np.tile(self._average, (count, 1)), codes

    def _average_terms(self) -> Floats:
        row: Floats = densify(self._predictor.design.matrix(*self._average_rows(1)))[0]
        return row

    def _rows(self, position: int, at: Floats) -> tuple[Floats, Codes]:
        values, codes = self._average_rows(len(at))
        values[:, position] = at
        if position in codes:
            codes[position] = at.astype(np.intp)
        return values, codes
