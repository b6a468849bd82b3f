"""Parameters applied to features. Categories are looked up, never expanded into columns."""

import numpy as np

from service.design.matrix import Codes, Terms
from solvers.linalg.arrays import Floats, Matrix, densify, dot


class Line:
    def __init__(self, terms: Terms, theta: Floats) -> None:
        self.terms = terms
        self._intercept, self._coefficients = float(theta[0]), theta[1:]
        self._lookups = [
            (group, contrast @ self._coefficients[group.span])
            for group, contrast in zip(terms.groups, terms.contrasts, strict=True)
        ]
        # Without powers or products the features themselves are multiplied, with no copy.
        self._by_feature: Floats | None = None
        if terms.plain:
            self._by_feature = self._coefficients
        elif not (terms.powered or terms.products):
            self._by_feature = np.zeros(len(terms.encoding.reading.features))
            self._by_feature[[j for j, _ in terms.linear]] = self._coefficients[terms.numeric_slots]

    def predict(self, values: Matrix, codes: Codes) -> Floats:
        terms = self.terms
        if self._by_feature is not None:
            result = dot(values, self._by_feature)
        else:
            numeric = terms.numeric_terms(densify(values))
            result = dot(numeric, self._coefficients[terms.numeric_slots])
        for group, effects in self._lookups:
            effect = effects.take(terms.contrast_rows(group, codes))
            result += effect if group.multiplier is None else effect * values[:, group.multiplier]
        result += self._intercept
        return result

    def baseline(self, means: Floats) -> float:
        """The prediction for the average training row."""
        return self._intercept + float(self._coefficients @ means)

    def contributions(self, values: Floats, codes: Codes, means: Floats) -> Floats:
        """How far each feature moves each prediction from the baseline.

        An interaction's part is shared equally between its two features.
        """
        terms, coefficients = self.terms, self._coefficients
        if terms.plain:
            return (values - means) * coefficients
        slots = terms.numeric_slots
        parts = (terms.numeric_terms(values) - means[slots]) * coefficients[slots]
        owners: list[tuple[int, ...]] = [(j,) for j, _ in terms.linear]
        owners += [(j,) for j, _ in terms.powered for _ in range(terms.encoding.degree)]
        owners += [(a, b) for a, b, _ in terms.products]
        shares = list(zip(owners, parts.T, strict=True))
        for group, effects in self._lookups:
            effect, features = effects[terms.contrast_rows(group, codes)], group.categories
            if group.multiplier is not None:
                effect = effect * values[:, group.multiplier]
                features += (group.multiplier,)
            shares.append((features, effect - coefficients[group.span] @ means[group.span]))
        result = np.zeros(values.shape)
        for features, part in shares:
            for j in features:
                result[:, j] += part / len(features)
        return result
