"""Which columns the data can tell apart, and how the others follow from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

import numpy as np

from solvers.linalg import householder, triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Mask, column_norms, product
from solvers.linalg.threads import checkpoint
from solvers.summary.basis import PowerBasis

# From here on it pays to try a quick guess before the thorough way.
MANY_TERMS = 200
_SIGNIFICANT = 1e-8
# Multiplications, counting a million for each call's overhead.
_REFIT_WORK = 3e9
# What only faded rows determine must be given up while it is still right: without the rows there
# is no refinement, and standard errors use the squares of the weights.
FADED_RESOLUTION = 1e-6


def noise_levels(norms: Floats, raw_norms: Floats) -> Floats:
    """How much of each centred column could be rounding.

    Storing a value rounds it relative to its size before centring, which is why Celsius
    beside kelvin is rank 1. Factoring adds error relative to its size after.
    """
    return EPSILON * (4 * raw_norms + (200 + min(len(norms), 8000)) * norms)


def mixed_noise(own: Floats, sources: Floats, mixture: Floats) -> Floats:
    """The rounding in each column less its mixture of the sources."""
    return np.asarray(own + np.sqrt(np.einsum("ij,ij,i->j", mixture, mixture, sources**2)))


def _looks_collinear(condition: float, noise: Floats, norms: Floats) -> bool:
    return bool(1 / condition <= 100 * (noise / norms).max(initial=0.0))


@dataclass(frozen=True)
class Dependence:
    """X[:, dependent] = X[:, independent] @ mixture, to rounding."""

    independent: Indices
    dependent: Indices
    mixture: Floats

    @staticmethod
    def among(terms: int, independent: Indices, mixed: Indices, mixture: Floats) -> "Dependence":
        """The columns in neither list are not made of any."""
        others = np.setdiff1d(np.arange(terms), np.append(independent, mixed))
        padded = np.pad(mixture, ((0, 0), (0, len(others)))) if len(others) else mixture
        return Dependence(independent, np.append(mixed, others), padded)

    @cached_property
    def involved(self) -> Mask:
        """The terms whose coefficients the data does not determine."""
        involved = np.ones(len(self.independent) + len(self.dependent), bool)
        involved[self.independent] = self.mixture.any(axis=1)
        return involved


def full_rank_factor(
    factor: Floats, norms: Floats, noise: Floats, varying: Indices, max_rank: int
) -> tuple[Floats, Dependence | None, float]:
    """The factor of [X[:, independent] y], how any other columns follow, and its condition."""
    size, reduced, dependence = len(varying), factor, None
    if size <= min(max_rank, len(factor)):
        if size < len(norms):
            dependence = Dependence.among(len(norms), varying, varying[:0], np.zeros((size, 0)))
            reduced = triangular.pivoted_triangle_of(factor.take(np.append(varying, -1), axis=1))
        lengths = norms[varying]
        condition = triangular.condition(reduced[:size, :size], lengths)
        if not _looks_collinear(condition, noise[varying], lengths):
            return reduced, dependence, condition
        del reduced
    reduced, dependence = _reveal_rank(factor, noise, varying, max_rank)
    size = len(dependence.independent)
    condition = triangular.condition(reduced[:size, :size])
    return reduced, dependence if len(dependence.dependent) else None, condition


def unfaded(squared: Floats, columns: Indices) -> Indices:
    """Those of the independent `columns` that the factor under squared weights tells apart.

    Squaring shrinks what only faded rows determine, and leaves other near-collinearity as it is.
    """
    norms = column_norms(squared)[:-1]
    columns = columns[norms[columns] > 0]
    noise = FADED_RESOLUTION**2 * norms
    dependence = full_rank_factor(squared, norms, noise, columns, len(columns))[1]
    return columns if dependence is None else dependence.independent


def _reveal_rank(
    factor: Floats, noise: Floats, varying: Indices, max_rank: int
) -> tuple[Floats, Dependence]:
    if min(len(factor), len(varying)) > MANY_TERMS:
        # In a factor, the columns at which rows begin are usually independent, and enough.
        norms = column_norms(factor)
        leads = householder.leading_columns(factor, _SIGNIFICANT * norms)
        guess = np.intersect1d(leads, varying)[:max_rank]
        reduced, dependence, holds = tied_to(guess, factor, noise, varying)
        condition = triangular.condition(reduced[: len(guess), : len(guess)])
        if holds and not _looks_collinear(condition, noise[guess], norms[guess]):
            return reduced, dependence
        del reduced, dependence
    # Pivoted QR, with each column measured in units of its own noise.
    scaled = factor.take(varying, axis=1)
    scaled /= noise[varying]
    pivots = takewhile(lambda pivot: pivot[1] > 1.0, householder.greedy_columns(scaled))
    chosen = varying[sorted(column for column, _ in islice(pivots, max_rank))]
    del scaled, pivots
    return tied_to(chosen, factor, noise, varying)[:2]


def tied_to(
    independent: Indices, factor: Floats, noise: Floats, varying: Indices
) -> tuple[Floats, Dependence, bool]:
    """Also whether the independent columns do account for all the rest."""
    rank, mixed = len(independent), np.setdiff1d(varying, independent)
    order = np.concatenate([independent, [len(noise)], mixed])
    R = triangular.pivoted_triangle_of(factor.take(order, axis=1))
    triangle, columns = R[:rank, :rank], R[:rank, rank + 1 :]
    mixture = triangular.solve(triangle, columns)
    with np.errstate(all="ignore"):
        rounding = mixed_noise(noise[mixed], noise[independent], mixture)
        holds = bool((column_norms(R[rank:, rank + 1 :]) <= rounding).all())
        if mixture.size:
            _drop_noise(mixture, triangle, columns, rounding)
    dependence = Dependence.among(len(noise), independent, mixed, mixture)
    return R[: rank + 1, : rank + 1], dependence, holds


def _drop_noise(mixture: Floats, triangle: Floats, columns: Floats, rounding: Floats) -> None:
    """Put exact zeros where an entry is only noise, if triangle @ mixture = columns survives it.

    Left in, a 1e-16 share of a tiny unrelated column would dominate the shortest answer.
    """
    doubt = triangular.Panels.inverse_of(triangle).row_norms()
    real = np.abs(mixture) > doubt[:, None] * rounding
    unsettled = np.flatnonzero(~real.all(axis=0))
    if len(triangle) > MANY_TERMS:
        trimmed = (mixture * real)[:, unsettled]
        misses = column_norms(product(triangle, trimmed) - columns[:, unsettled])
        holds = misses <= rounding[unsettled] / 10
        mixture[:, unsettled[holds]], unsettled = trimmed[:, holds], unsettled[~holds]
    alike: dict[bytes, list[int]] = {}
    for column in unsettled:
        alike.setdefault(real[:, column].tobytes(), []).append(int(column))
    groups = list(alike.values())
    if sum(len(triangle) * real[:, first].sum() ** 2 + 1e6 for first, *_ in groups) > _REFIT_WORK:
        groups = [unsettled.tolist()]  # This still clears the columns that no relation needs.
    for members in groups:
        checkpoint.get()()
        support = real[:, members].any(axis=1)
        size = int(support.sum())
        R = triangular.triangle_of(np.hstack([triangle[:, support], columns[:, members]]))
        trimmed = np.zeros((len(triangle), len(members)))
        trimmed[support] = triangular.solve(R[:size, :size], R[:size, size:])
        holds = column_norms(R[size:, size:]) <= rounding[members]
        mixture[:, members] = np.where(holds, trimmed, mixture[:, members])


def spanned_powers(factor: Floats, noise: Floats, basis: PowerBasis) -> Indices:
    """The powers that a column's lower ones span, as x spans x² where x is 0 or 1."""
    spanned: list[int] = []
    for run in basis.runs:
        first, degree = run.start, len(run)
        R = triangular.pivoted_triangle_of(factor[: first + degree, first : first + degree])
        own = noise[first : first + degree]
        for k in range(degree):
            sources = triangular.solve(R[:k, :k], R[:k, k : k + 1])
            if k == len(R) or abs(R[k, k]) <= mixed_noise(own[k], own[:k], sources)[0]:
                spanned += range(first + max(k, 1), first + degree)
                break
    return np.array(spanned, np.intp)
