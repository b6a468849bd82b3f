"""The shortest of the answers that fit equally well."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from solvers.linalg import householder, triangular
from solvers.linalg.arrays import Floats, Indices, Matrix, product
from solvers.summary.basis import PowerBasis
from solvers.summary.rank import MANY_TERMS, Dependence

# Multiplications that hundreds of digits can afford.
_PRECISE_WORK = 200_000


@dataclass(frozen=True)
class MinimumNorm:
    """Takes coefficients `a` on the independent columns to the shortest equivalent.

    Only the `touched` terms change, and they depend only on `a[tied]`. They become
    `left @ a[tied]`, or with few relations they move by `left @ right @ a[tied]`.
    """

    terms: int
    independent: Indices
    touched: Indices
    tied: Indices
    left: Floats
    right: Floats | None = None

    @staticmethod
    def of(dependence: Dependence, basis: PowerBasis | None, spanned: Indices) -> "MinimumNorm":
        """`spanned` terms stay zero. Under a basis, length is that of the caller's coefficients."""
        terms, moving = len(dependence.involved), np.zeros_like(dependence.involved)
        moving[dependence.independent] = dependence.mixture.any(axis=1)
        moving[dependence.dependent] = dependence.mixture.any(axis=0) | (basis is not None)
        moving[spanned] = False
        if basis is not None:
            moving = basis.linked(moving)
            moving[spanned] = False
        tied, mixed = np.flatnonzero(moving[dependence.independent]), moving[dependence.dependent]
        touched = np.append(dependence.independent[tied], dependence.dependent[mixed])
        mixture = dependence.mixture[np.ix_(tied, mixed)]
        if basis is not None and not basis.changes(moving):
            basis = None
        return MinimumNorm(
            terms, dependence.independent, touched, tied, *_parts(mixture, basis, touched, terms)
        )

    def unmoved(self) -> "MinimumNorm":
        """The one that leaves `a` as it is, and the other terms at zero."""
        none = self.touched[:0]
        return MinimumNorm(self.terms, self.independent, none, none, np.zeros((0, 0)))

    def expand(self, reduced: Floats) -> Floats:
        full = np.zeros((self.terms, *reduced.shape[1:]))
        full[self.independent] = reduced
        if self.right is None:
            full[self.touched] = product(self.left, reduced[self.tied])
        else:
            full[self.touched] += product(self.left, product(self.right, reduced[self.tied]))
        return full

    def reduce(self, gradient: Floats) -> Floats:
        """The transpose of `expand`."""
        reduced, moved = gradient[self.independent], gradient[self.touched].dot(self.left)
        if self.right is None:
            reduced[self.tied] = moved
        else:
            reduced[self.tied] += moved.dot(self.right)
        return reduced


def _parts(
    mixture: Floats, basis: PowerBasis | None, touched: Indices, terms: int
) -> tuple[Floats, Floats | None]:
    tied, mixed = mixture.shape
    if not mixture.size:
        return np.eye(len(touched), tied), None
    if len(touched) <= MANY_TERMS and (basis is None or len(touched) ** 2 * mixed <= _PRECISE_WORK):
        lift = _pseudoinverse(np.vstack([np.eye(tied), mixture.T]))
        null = np.vstack([-mixture, np.eye(mixed)])
        return lift if basis is None else basis.shortest(lift, null, touched), None

    def restricted(change: PowerBasis) -> Matrix:
        return change.matrix(terms)[1 + touched][:, 1 + touched]

    if mixed <= tied:  # Take away the part that lies in the null space.
        null = np.vstack([-mixture, np.eye(mixed)])
        Q, R = householder.thin_qr(null.copy() if basis is None else restricted(basis) @ null)
        Q = Q if basis is None else restricted(basis).T @ Q
        return null, -triangular.solve(R, Q[:tied].T)
    spread = np.vstack([np.eye(tied), mixture.T])
    Q, R = householder.thin_qr(spread if basis is None else restricted(basis.inverse).T @ spread)
    lift = triangular.solve(R, Q.T).T
    lift = lift if basis is None else restricted(basis.inverse) @ lift
    # Whatever rounding did to the length, this keeps the fitted values.
    lift[:tied] = np.eye(tied) - product(mixture, lift[tied:])
    return lift, None


def _pseudoinverse(spread: Floats) -> Floats:
    """Of spreadᵀ. Large rows first and pivoted columns keep QR accurate across mixed units."""
    order = np.argsort(-np.abs(spread).max(axis=1), kind="stable")
    Q, R, pivots = linalg.qr(spread[order], mode="economic", pivoting=True)
    inverse = np.empty_like(spread)
    inverse[np.ix_(order, pivots)] = triangular.solve(R, Q.T).T
    return inverse
