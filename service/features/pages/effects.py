"""A feature's effect: what a model predicts, on average, for each value of that one feature."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.terms.term import Codes
from service.features.pages.typical import typical_values
from service.model.predictor import Predictor
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Indices, Mask, densify
from solvers.linalg.threads import checkpoint

CURVE_POINTS = 61
# The most cells in the rows that weigh one category's values.
LEVEL_CELLS = 200_000
_SHOWN_LEVELS = 15
# Of a wide model's features, only those with the largest contributions get a closer look.
_SHORTLIST = 100


class Effect(NamedTuple):
    x: Floats
    # Three rows: fitted values, and the lower and upper ends of their band, or NaN.
    curves: Floats
    # For a category, whose `x` then only counts.
    labels: list[str] | None
    points: tuple[Floats, Floats] | None


class Effects:
    def __init__(self, predictor: Predictor, sample: Chunk | None) -> None:
        self._predictor, self._sample = predictor, sample
        design, self._average = predictor.design, typical_values(predictor)
        self._shares = design.levels.shares
        self._terms_by_feature: defaultdict[int, list[int]] = defaultdict(list)
        for column, key in enumerate(design.keys()):
            for position, _ in key:
                self._terms_by_feature[position].append(column)
        # The average of a power or a product is not that of the averages.
        average_terms = densify(design.matrix(*self._average_rows(1)))[0]
        self._gaps = predictor.parameters.means - average_terms

    def terms_of(self, position: int) -> list[int]:
        return self._terms_by_feature[position]

    def sizes(self, spreads: Floats) -> dict[int, float]:
        """The standard deviation of each feature's effect, largest first, if that is above 0.

        `spreads` are those of the number features in training, or NaN where unknown.
        """
        sizes = {}
        for position in self._shortlist(spreads):
            checkpoint.get()()
            if position in self._shares:
                most = max(CURVE_POINTS, LEVEL_CELLS // len(self._average))
                codes = self._commonest(position, most)
                at, weights = codes.astype(float), self._shares[position][codes].clip(0)
                stretch = 1.0
            else:
                at, weights = self._usual_values(position, spreads[position]), None
                stretch = spreads[position] / at.std() if spreads[position] >= 0 else 1.0
            curve = self._fitted(position, at, self._others(position))
            curve = self._predictor.in_target_units(curve)
            curve -= curve[0]  # Exactly 0 where the feature has no effect.
            curve -= np.average(curve, weights=weights)
            sizes[position] = stretch * float(np.sqrt(np.average(curve**2, weights=weights)))
        found = (item for item in sizes.items() if 0 < item[1] < np.inf)
        return dict(sorted(found, key=lambda item: -item[1]))

    def _shortlist(self, spreads: Floats) -> list[int]:
        count, parameters = len(self._predictor.schema.features), self._predictor.parameters
        low, high = parameters.low[:count], parameters.high[:count]
        varies = high > low
        varies[list(self._shares)] = [len(shares) > 1 for shares in self._shares.values()]
        order = np.arange(count)
        if count > _SHORTLIST:
            values, codes = self._average_rows(_SHOWN_LEVELS)
            steps = np.linspace(-1, 1, len(values))[:, None]
            reach = np.where(spreads >= 0, spreads, high - low)
            values[:, :count] = np.clip(values[:, :count] + steps * reach, low, high)
            codes |= {j: np.resize(self._commonest(j), len(values)) for j in self._shares}
            moves = np.ptp(self._predictor.contributions(values, codes)[:, :count], axis=0)
            order = np.argsort(-moves, kind="stable")
        return list(map(int, order[varies[order]][:_SHORTLIST]))

    def _usual_values(self, position: int, spread: float) -> Floats:
        """Quantiles of the beta distribution that has the feature's range, mean and spread."""
        from scipy.special import betaincinv

        low, high = self._range(position)
        mean, variance = (self._average[position] - low) / (high - low), spread / (high - low)
        total = mean * (1 - mean) / variance**2 - 1
        chances = (np.arange(CURVE_POINTS) + 0.5) / CURVE_POINTS
        values: Floats = low + (high - low) * betaincinv(mean * total, (1 - mean) * total, chances)
        # Not if the spread is unknown, or nearly all of it comes from a few rows.
        return values if values.std() > spread / 5 else np.linspace(low, high, CURVE_POINTS)

    def _range(self, position: int) -> tuple[float, float]:
        return self._predictor.parameters.low[position], self._predictor.parameters.high[position]

    def of(self, position: int, inference: Inference | None = None) -> Effect:
        """`inference` gives it a band."""
        predictor, labels = self._predictor, None
        if position in self._shares:
            at = self._commonest(position).astype(float)
            labels = [predictor.labels[position][int(code)] for code in at]
        elif predictor.schema.kind_at(position) == "boolean":
            at, labels = np.array([0.0, 1.0]), ["false", "true"]
        else:
            at = np.linspace(*self._range(position), CURVE_POINTS)
        others = self._others(position)
        fitted, widths = self._fitted(position, at, others), np.full(len(at), np.nan)
        if inference is not None:
            design = np.array(densify(predictor.design.matrix(*self._rows(position, at))))
            design[:, others] = predictor.parameters.means[others]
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
        codes = predictor.codes(sample)
        x = codes[position].astype(float) if position in codes else sample.values[:, position]
        residuals = predictor.design.target(sample) - predictor.fitted(sample.values, codes)
        y = predictor.in_target_units(self._fitted(position, x, others) + residuals)
        if shown is None:
            return x, y
        rows, places = np.nonzero(x[:, None] == shown)
        return places.astype(float), y[rows]

    def _others(self, position: int) -> Mask:
        others = np.ones(self._predictor.design.width, bool)
        others[self.terms_of(position)] = False
        return others

    def _fitted(self, position: int, at: Floats, others: Mask) -> Floats:
        shift = float(self._gaps[others] @ self._predictor.parameters.theta[1:][others])
        return self._predictor.fitted(*self._rows(position, at)) + shift

    def _commonest(self, position: int, count: int = _SHOWN_LEVELS) -> Indices:
        return np.sort(np.argsort(-self._shares[position], kind="stable")[:count])

    def _average_rows(self, count: int) -> tuple[Floats, Codes]:
        """The code after a column's last stands for its training mix."""
        codes = {j: np.full(count, len(labels)) for j, labels in self._predictor.labels.items()}
        return np.tile(self._average, (count, 1)), codes

    def _rows(self, position: int, at: Floats) -> tuple[Floats, Codes]:
        values, codes = self._average_rows(len(at))
        values[:, position] = at
        if position in codes:
            codes[position] = at.astype(np.intp)
        return values, codes
