"""Whether a new row follows the patterns that every training row follows."""

from dataclasses import dataclass

import numpy as np

from solvers.linalg.arrays import Floats, Mask, Matrix, dot, is_sparse
from solvers.summary.rank import Dependence, mixed_noise

# A row may miss a relation by this share of its terms' distances from the origin.
TOLERANCE = 1e-11
LEAST_SLACK = 1e-100


@dataclass(frozen=True)
class Relations:
    """(x - origin) @ null is zero for every training row x, give or take `slack`.

    `null` is a random mix of all such vectors, so a row that breaks any of them breaks it, and
    there is one number to keep for each term however many relations there are.
    """

    null: Floats
    origin: Floats
    slack: float

    @staticmethod
    def mixing(groups: list[Dependence], origin: Floats, leeway: Floats) -> "Relations":
        """`leeway` is how far each term may stray. Each relation gets about the same slack."""
        rng, null, squares = np.random.default_rng(0), np.zeros(len(origin)), 0.0
        for dependence in groups:
            each = mixed_noise(
                leeway[dependence.dependent], leeway[dependence.independent], dependence.mixture
            )
            shares = rng.uniform(1, 2, len(each)) * rng.choice([-1, 1], len(each))
            weights = shares / np.maximum(each, LEAST_SLACK)
            null[dependence.dependent] += weights
            null[dependence.independent] -= dependence.mixture @ weights
            squares += float(shares @ shares)
        # The signs are random, so the relations' errors add as a random walk does.
        return Relations(null, origin, 3 * squares**0.5)

    def broken(self, X: Matrix) -> Mask:
        """For each row of X."""
        sizes = np.abs(self.null)
        with np.errstate(all="ignore"):
            if is_sparse(X):
                gaps = dot(X, self.null) - self.origin @ self.null
                moves, at = X.copy(), self.origin[X.indices]
                moves.data = np.abs(X.data - at) - np.abs(at)
                reach = np.abs(dot(moves, sizes) + np.abs(self.origin) @ sizes)
            else:
                centred = X - self.origin
                gaps, reach = dot(centred, self.null), dot(np.abs(centred), sizes)
            return np.asarray(~(np.abs(gaps) <= self.slack + TOLERANCE * reach))
