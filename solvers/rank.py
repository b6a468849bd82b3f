"""Which columns the data can tell apart, and the shortest answer when it cannot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from solvers import triangular
from solvers.arrays import EPSILON, Floats, Indices, Mask, column_norms
from solvers.basis import PowerBasis


def noise_levels(norms: Floats, raw_norms: Floats) -> Floats:
    """How much of each centred column could be rounding.

    Storing a value rounds it relative to its size before centring, which is why Celsius
    beside kelvin is rank 1. Factoring adds error relative to its size after.
    """
    return EPSILON * (4 * raw_norms + (200 + min(len(norms), 8000)) * norms)


@dataclass(frozen=True)
class Dependence:
    """X[:, dependent] = X[:, independent] @ mixture, to rounding."""

    independent: Indices
    dependent: Indices
    mixture: Floats

    @cached_property
    def involved(self) -> Mask:
        """The terms whose coefficients the data does not determine."""
        involved = np.ones(len(self.independent) + len(self.dependent), bool)
        involved[self.independent] = self.mixture.any(axis=1)
        return involved

    def shortest_lift(self, basis: PowerBasis | None) -> Floats:
        """The matrix taking coefficients on the independent columns to the shortest equivalent.

        Under a basis, length is that of the caller's coefficients.
        """
        rank, terms = len(self.independent), len(self.involved)
        lift = np.zeros((terms, rank))
        lift[self.independent, np.arange(rank)] = 1.0
        tied = np.flatnonzero(self.mixture.any(axis=1))
        if len(tied):
            columns = np.append(self.independent[tied], self.dependent)
            spread = np.vstack([np.eye(len(tied)), self.mixture[tied].T])
            # Large rows first and pivoted columns keep QR accurate across mixed units.
            order = np.argsort(-np.abs(spread).max(axis=1), kind="stable")
            Q, R, pivots = linalg.qr(spread[order], mode="economic", pivoting=True)
            lift[np.ix_(columns[order], tied[pivots])] = triangular.solve(R, Q.T).T
        if basis is not None and rank and len(self.dependent):
            null = np.zeros((terms, len(self.dependent)))
            null[self.independent] = -self.mixture
            null[self.dependent, np.arange(len(self.dependent))] = 1.0
            lift = basis.shortest(lift, null)
        return lift


def reveal_rank(
    factor: Floats, noise: Floats, varying: Indices, max_rank: int
) -> tuple[Floats, Dependence]:
    """Pivoted QR of a factor of [X y], with each column measured in units of its own noise.

    Returns the factor of [X[:, independent] y] and how the other columns follow from those.
    """
    scaled = factor[:, varying] / noise[varying]
    R, pivots = linalg.qr(scaled, mode="r", pivoting=True, check_finite=False)
    rank = min(int((np.abs(R.diagonal()) > 1.0).sum()), max_rank)
    independent, redundant = varying[pivots[:rank]], varying[pivots[rank:]]
    constant = np.setdiff1d(np.arange(len(noise)), varying)
    mixture = np.zeros((rank, len(noise) - rank))
    mixture[:, : len(redundant)] = (
        _sparsest_mixture(R[:rank, :rank], R[:rank, rank:])
        * noise[redundant]
        / noise[independent, None]
    )
    reduced = triangular.pivoted_triangle_of(factor[:, np.append(independent, -1)])
    return reduced, Dependence(independent, np.append(redundant, constant), mixture)


def _sparsest_mixture(triangle: Floats, columns: Floats) -> Floats:
    """Solve triangle @ K = columns, with exact zeros where an entry is only noise.

    Left in, a 1e-16 share of a tiny unrelated column would dominate the shortest answer.
    """
    mixture = triangular.solve(triangle, columns)
    if mixture.size == 0:
        return mixture
    doubt = column_norms(triangular.solve(triangle, np.eye(len(triangle)), transposed=True))
    noise = 1 + column_norms(mixture)
    real = np.abs(mixture) > doubt[:, None] * noise
    alike: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(~real.all(axis=0)):
        alike.setdefault(real[:, column].tobytes(), []).append(int(column))
    for members in alike.values():
        support = real[:, members[0]]
        size = int(support.sum())
        R = triangular.triangle_of(np.hstack([triangle[:, support], columns[:, members]]))
        trimmed = np.zeros((len(triangle), len(members)))
        trimmed[support] = triangular.solve(R[:size, :size], R[:size, size:])
        holds = column_norms(R[size:, size:]) <= noise[members]
        mixture[:, members] = np.where(holds, trimmed, mixture[:, members])
    return mixture
