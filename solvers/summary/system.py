"""A summary recast as a square, nonsingular least-squares problem."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Matrix, column_norms
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import blas_threads, factoring_threads
from solvers.rows.centring import Origin, far_from_zero
from solvers.summary.basis import PowerBasis
from solvers.summary.minimum_norm import MinimumNorm
from solvers.summary.rank import (
    FADED_RESOLUTION,
    Dependence,
    full_rank_factor,
    noise_levels,
    spanned_powers,
    tied_to,
    unfaded,
)
from solvers.summary.relations import TOLERANCE, Relations
from solvers.summary.summarize import SMALLEST_SQUARE
from solvers.summary.summary import Summary, intercept_for

# A term that is this short has faded so far that the squares of its weights would underflow.
FADED_NORM = 1e-65
# What making the answer short may do to the fitted values, as a share of the target's spread.
_HARMLESS = 1e-7


@dataclass
class System:
    """Minimise ||triangle @ a - target||² + floor; the coefficients are `expand(a)`.

    Short of full rank those are the minimum-norm answers, among which ridge answers lie too.
    `spanned` lists the powers that are held at zero, since the lower ones span them.
    """

    summary: Summary
    fit_intercept: bool
    triangle: Floats
    target: Floats
    floor: float
    condition: float
    # Each term's length as the model sees it, its length before centring, and its rounding.
    norms: Floats
    raw_norms: Floats
    noise: Floats
    basis: PowerBasis | None
    spanned: Indices
    dependence: Dependence | None = None
    ridge: float = 0.0

    @staticmethod
    def of(
        summary: Summary,
        fit_intercept: bool,
        basis: PowerBasis | None = None,
        squared: Summary | None = None,
        spanned: list[int] | None = None,
    ) -> "System":
        """`spanned` is judged from the summary unless it is given.

        If the rows have faded, `squared` is their summary under the square of that fading.
        """
        with blas_threads(factoring_threads(min(summary.factor.shape))):
            factor, centre = summary.model_factor(fit_intercept), summary.centre
            norms = column_norms(factor)[:-1]
            offsets = centre.weight**0.5 * centre.mean.high[:-1] if fit_intercept else 0.0
            raw_norms = np.hypot(norms, offsets)
            noise = noise_levels(norms, raw_norms)
            if squared is not None:
                noise = np.maximum(noise, FADED_NORM)
            held = np.array(spanned or [], np.intp)
            if spanned is None and basis is not None:
                # A category's constant can span a power, just as an intercept can.
                held = spanned_powers(summary.factor if basis.constant else factor, noise, basis)
            usable = norms > np.maximum(noise, SMALLEST_SQUARE**0.5)
            usable[held] = False
            varying = usable.nonzero()[0]
            reduced, dependence, condition = full_rank_factor(
                factor, norms, noise, varying, max_rank=centre.rows - fit_intercept
            )
            if squared is not None and condition > 0.01 / FADED_RESOLUTION:
                independent = varying if dependence is None else dependence.independent
                kept = unfaded(squared.model_factor(fit_intercept), independent)
                if len(kept) < len(independent):
                    noise = np.maximum(noise, FADED_RESOLUTION * norms)
                    reduced, dependence, _ = tied_to(kept, factor, noise, varying)
                    condition = triangular.condition(reduced[: len(kept), : len(kept)])
        rank = summary.terms if dependence is None else len(dependence.independent)
        left_over = reduced[rank:, -1]
        return System(
            summary=summary,
            fit_intercept=fit_intercept,
            triangle=reduced[:rank, :rank],
            target=reduced[:rank, -1],
            floor=float(left_over.dot(left_over)),
            condition=condition,
            norms=norms,
            raw_norms=raw_norms,
            noise=noise,
            basis=basis,
            spanned=held,
            dependence=dependence,
        )

    @cached_property
    def metric(self) -> Matrix | None:
        """Takes working coefficients to the caller's."""
        return None if self.basis is None else self.basis.matrix(self.summary.terms)[1:, 1:]

    @cached_property
    def _shortest(self) -> MinimumNorm | None:
        found = self.dependence
        return None if found is None else MinimumNorm.of(found, self.basis, self.spanned)

    @cached_property
    def _minimum_norm(self) -> MinimumNorm | None:
        """Far from zero, the shortest answer can be made of huge parts that fail to cancel."""
        found, shortest = self.dependence, self._shortest
        if found is None or shortest is None or self.ridge or self._is_harmless(shortest):
            return shortest
        about_centres = MinimumNorm.of(found, None, self.spanned)
        return about_centres if self._is_harmless(about_centres) else shortest.unmoved()

    @property
    def gives_shortest(self) -> bool:
        return self._minimum_norm is self._shortest

    @np.errstate(all="ignore")
    def _is_harmless(self, choice: MinimumNorm) -> bool:
        reduced = triangular.solve(self.triangle, self.target)
        chosen, placed = choice.expand(reduced), self.placed(reduced)
        step, factor, centre = chosen - placed, self.summary.factor, self.summary.centre
        harm = float(np.linalg.norm(factor[:, :-1] @ step))
        harm += EPSILON * float(np.abs(chosen) @ self.raw_norms)
        if not self.fit_intercept:
            harm += centre.weight**0.5 * abs(centre.mean.high[:-1] @ step)
        unavoidable = 100 * EPSILON * np.abs(placed) @ self.raw_norms
        return bool(harm <= max(unavoidable, _HARMLESS * column_norms(factor[:, -1:])[0]))

    @cached_property
    def inverse(self) -> triangular.Panels:
        with blas_threads(factoring_threads(self.rank)):
            return triangular.Panels.inverse_of(self.triangle)

    @cached_property
    def origin(self) -> Origin:
        """Where the model measures its terms from."""
        centre = self.summary.centre
        point = centre.mean[:-1] if self.fit_intercept else Pair.of(np.zeros(self.summary.terms))
        return Origin(point, far_from_zero(point.high, self.norms**2 / centre.weight))

    @property
    def target_origin(self) -> float:
        return float(self.summary.centre.mean.high[-1]) if self.fit_intercept else 0.0

    def relations(self, *, with_powers: bool = True) -> Relations | None:
        """What ties the training columns together, if anything does."""
        if (found := self.dependence) is None:
            return None
        free = ~np.isin(found.dependent, self.spanned)
        mixture = found.mixture if free.all() else found.mixture[:, free]
        groups = [Dependence(found.independent, found.dependent[free], mixture)]
        if with_powers and len(self.spanned):
            groups += self._power_relations()
        leeway = (10 * self.noise + TOLERANCE * self.norms) / self.summary.centre.weight**0.5
        return Relations.mixing(groups, self.origin.point.high, leeway)

    def _power_relations(self) -> list[Dependence]:
        assert self.basis is not None
        factor, groups = self.summary.model_factor(bool(self.basis.constant)), []
        levels = np.array([column - 1 for column in self.basis.constant if column], np.intp)
        varies, mean = column_norms(factor)[:-1] > self.noise, self.summary.centre.mean.high
        for powers in map(np.array, self.basis.runs):
            mixed = np.intersect1d(powers, self.spanned)
            if len(mixed):
                lower = np.setdiff1d(powers[varies[powers]], mixed)
                R, size = triangular.pivoted_triangle_of(factor[:, [*lower, *mixed]]), len(lower)
                mixture = triangular.solve(R[:size, :size], R[:size, size:])
                constants = np.tile(mean[mixed] - mean[lower] @ mixture, (len(levels), 1))
                sources, shares = np.append(lower, levels), np.vstack([mixture, constants])
                groups.append(Dependence(sources, mixed, shares))
        return groups

    @property
    def rank(self) -> int:
        return len(self.triangle)

    @property
    def null_error(self) -> float:
        """The squared error of the model with no terms."""
        return self.floor + float(self.target.dot(self.target))

    def penalty(self) -> Floats:
        """The matrix that takes `a` to the coefficients that ridge shrinks."""
        expanded = np.eye(self.rank)
        if self._shortest is not None:
            expanded = self._shortest.expand(expanded)
        return expanded if self.metric is None else self.metric @ expanded

    def with_ridge(self, ridge: float) -> "System":
        if not ridge or not self.rank:
            return self
        size = self.rank
        rows = np.pad(self.penalty(), ((0, 0), (0, 1)))
        rows *= ridge**0.5
        factor = np.zeros((size + 1, size + 1))
        factor[:size, :size], factor[:size, size] = self.triangle, self.target
        # Householder QR keeps small rows accurate only when the large ones lead.
        heavy = ridge > float(column_norms(self.triangle).min()) ** 2
        with blas_threads(factoring_threads(size)):
            factor = triangular.stack(factor, rows, pivot_rows=heavy)
        triangle = factor[:size, :size]
        return replace(
            self,
            triangle=triangle,
            target=factor[:size, size],
            floor=self.floor + float(factor[size, size]) ** 2,
            condition=triangular.condition(triangle),
            ridge=ridge,
        )

    def expand(self, reduced: Floats) -> Floats:
        return reduced if self._minimum_norm is None else self._minimum_norm.expand(reduced)

    def placed(self, reduced: Floats) -> Floats:
        """Coefficients with the same fitted values as `expand`'s, but not the shortest."""
        if self.dependence is None:
            return reduced
        full = np.zeros((self.summary.terms, *reduced.shape[1:]))
        full[self.dependence.independent] = reduced
        return full

    def theta(self, reduced: Floats) -> Floats:
        """The intercept followed by the coefficients."""
        coefficients = self.expand(reduced)
        intercept = intercept_for(self.summary.centre, coefficients) if self.fit_intercept else 0.0
        return np.concatenate(([intercept], coefficients))

    def solve(self) -> Floats:
        return self.theta(triangular.solve(self.triangle, self.target))

    def newton_step(self, gradient: Floats) -> Floats:
        reduced = gradient if self._minimum_norm is None else self._minimum_norm.reduce(gradient)
        return self.expand(triangular.solve_normal(self.triangle, reduced))
