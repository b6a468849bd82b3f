"""Which columns each group's rows can tell apart, by the rules of `solvers.summary.rank`."""

from dataclasses import dataclass

import numpy as np

from solvers.groups import stacks
from solvers.groups.summaries import GroupSummaries
from solvers.linalg.arrays import EPSILON, Floats, Indices, Mask
from solvers.summary.basis import PowerBasis
from solvers.summary.rank import FADED_RESOLUTION, noise_levels
from solvers.summary.summarize import SMALLEST_SQUARE
from solvers.summary.system import FADED_NORM


@dataclass(frozen=True)
class Systems:
    """For each group, minimise ||triangle @ b - target||² + floor. `System` is this for one.

    Only `kept` terms have a row in `triangle`, and `inverse` inverts their part of it.
    """

    kept: Mask
    triangle: Floats
    target: Floats
    floor: Floats
    inverse: Floats
    # The powers that are held at zero, since the lower ones span them.
    spanned: Mask
    # Each term's length as the model sees it, its length before centring, and its rounding.
    norms: Floats
    raw_norms: Floats
    noise: Floats

    @staticmethod
    def of(summaries: GroupSummaries, fit_intercept: bool, basis: PowerBasis | None) -> "Systems":
        factor, squared = summaries.model_factor(fit_intercept), summaries.squared
        norms = np.sqrt(stacks.squares(factor[:, :, :-1]))
        offsets = fit_intercept * summaries.weight[:, None] * summaries.mean.high[:, :-1] ** 2
        raw_norms = np.sqrt(norms**2 + np.asfortranarray(offsets))
        noise = noise_levels(norms.T, raw_norms.T).T
        noise = np.maximum(noise, SMALLEST_SQUARE**0.5 if squared is None else FADED_NORM)
        spanned = np.zeros_like(norms, bool)
        if basis is not None:
            # A category's constant can span a power, just as an intercept can.
            spanned = _spanned(summaries.factor if basis.constant else factor, noise, basis)
        varying, max_rank = norms > noise, summaries.rows - fit_intercept
        factor[:, :, :-1] *= varying[:, None]
        allowed = varying & ~spanned
        found = _eliminate(factor, noise, allowed, max_rank)
        if squared is not None:
            faded = _faded(squared, fit_intercept, found[0], found[-1] * norms[:, :, None])
            if faded.any():
                given_up = faded.any(axis=1, keepdims=True)
                found = _eliminate(factor, noise, found[0] & ~faded, max_rank)
                noise = np.maximum(noise, FADED_RESOLUTION * norms * given_up)
        return Systems(*found, spanned, norms, raw_norms, noise)

    @property
    def null_error(self) -> Floats:
        """The squared error of the model with no terms."""
        return self.floor + stacks.squares(self.target)

    def with_ridge(self, ridge: float, to_caller: Floats | None) -> tuple[Floats, Floats]:
        """The triangle and target once the caller's coefficients are penalised."""
        if not ridge:
            return self.triangle, self.target
        count, terms = self.kept.shape
        rows = stacks.zeros(count, 2 * terms, terms + 1)
        rows[:, :terms, :-1], rows[:, :terms, -1] = self.triangle, self.target
        metric = np.eye(terms) if to_caller is None else to_caller[..., 1:, 1:]
        rows[:, terms:, :-1] = ridge**0.5 * metric
        rows[:, :, :-1] *= ~self.spanned[:, None]
        R = stacks.orthogonalize(rows, terms)
        return R[:, :, :-1], R[:, :, -1]


def _eliminate(
    factor: Floats, noise: Floats, allowed: Mask, max_rank: Indices | int
) -> tuple[Mask, Floats, Floats, Floats, Floats]:
    """Keep each allowed column of which the earlier ones leave more than rounding."""
    count, terms = noise.shape
    # Columns that are not allowed go again at the end, to be made of later columns too.
    barred = np.flatnonzero((~allowed & factor[:, :, :terms].any(axis=1)).any(axis=0))
    columns = stacks.zeros(count, terms + 1, terms + 1 + len(barred))
    columns[:, :, : terms + 1], columns[:, :, terms + 1 :] = factor, factor[:, :, barred]
    R, inverse = stacks.zeros(count, terms, columns.shape[2]), stacks.zeros(count, terms, terms)
    kept, rank, top = np.zeros_like(allowed), np.zeros(count, np.intp), 0
    for j in range(terms):
        live = columns[:, top : j + 1, j:]
        mixture = stacks.applied(inverse[:, :j, :j], R[:, :j, j])
        rounding = noise[:, j] + np.sqrt(stacks.squares(mixture * noise[:, :j]))
        length = np.sqrt(stacks.squares(live[:, :, 0]))
        kept[:, j] = allowed[:, j] & (length > rounding) & (rank < max_rank)
        rank += kept[:, j]
        length *= kept[:, j]
        if top == j and (kept[:, j] | ~live[:, 0].any(axis=1)).all():
            # The factors are triangular already, until some group leaves a row unused.
            R[:, j, j:], top = live[:, 0], j + 1
        else:
            stacks.sweep(live, length, R[:, j, j:])
        inverse[:, j, j] = stacks.reciprocal(R[:, j, j])
        inverse[:, :j, j] = -mixture * inverse[:, j, j, None]
    R[:, :, barred] = np.where(allowed[:, None, barred], R[:, :, barred], R[:, :, terms + 1 :])
    floor = stacks.squares(columns[:, top:, terms])
    # What an exact fit leaves is only the factor's rounding.
    floor *= (rank < max_rank) & (floor > (4 * EPSILON) ** 2 * stacks.squares(factor[:, :, terms]))
    return kept, R[:, :, :terms], R[:, :, terms], floor, inverse


def _spanned(factor: Floats, noise: Floats, basis: PowerBasis) -> Mask:
    spanned = np.zeros_like(noise, bool)
    for powers in map(list, basis.runs):
        own = stacks.triangles(stacks.copied(factor[:, :, [*powers, -1]]))
        kept = _eliminate(own, noise[:, powers], ~spanned[:, powers], len(powers))[0]
        spanned[:, powers] = ~np.logical_and.accumulate(kept, axis=1)
        spanned[:, powers[0]] = False
    return spanned


def _faded(squared: GroupSummaries, fit_intercept: bool, kept: Mask, scaled: Floats) -> Mask:
    """The kept columns that only faded rows tell apart. `scaled` is the unit columns' inverse."""
    faded = np.zeros_like(kept)
    doubtful = stacks.squares(scaled).sum(axis=1) > (0.01 / FADED_RESOLUTION) ** 2
    if doubtful.any():
        factor = squared.take(doubtful).model_factor(fit_intercept)
        noise = FADED_RESOLUTION**2 * np.sqrt(stacks.squares(factor[:, :, :-1]))
        unfaded = _eliminate(factor, noise, kept[doubtful], squared.terms)[0]
        faded[doubtful] = kept[doubtful] & ~unfaded
    return faded
