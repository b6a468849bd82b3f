"""The maximum of a random-coefficient model's likelihood, from each group's triangle.

Group g gives z = R (β + b) + e, with b ~ N(0, σ² D) and e ~ N(0, σ² I), and its other rows add
to a `floor` of squares. With V = I + R D Rᵀ, and β and σ² profiled out, the deviance is

    Σ log det V + n log(floor + Σ (z - R β)ᵀ V⁻¹ (z - R β)),

plus a constant. EM crawls when a variance is zero at the optimum, as is usual, and a search with
bounds sticks at false zeros. Newton's method on a root of D does neither, provided that the root
is diagonal, with its zeros last. So each step starts by changing the basis to make it so.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from solvers.errors import InvalidDataError
from solvers.groups import stacks
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import ordered_map, spans
from solvers.summary.summarize import SMALLEST_SQUARE

_MOST_STEPS, _MOST_HALVINGS = 200, 30
# Of the deviance, which a change of one standard error in any parameter raises by 1.
_TOLERANCE = 1e-9
_FEW_GROUPS, _SMALL_SPREAD, _LARGE_SPREAD = 30, 0.03, 1e7
# Shares of the squared error of one line through all the rows.
_NOISELESS, _ROUNDING = 0.03, 1e-24
# Beyond this, adding I to R D Rᵀ rounds away too much of it.
_CHOLESKY_VARIANCE = 1e5


@dataclass(frozen=True)
class Groups:
    """Slices of the stack of [R z], and what the rest of the rows add."""

    slices: list[Floats]
    floor: float
    rows: float
    # Those beyond what each group's own line needs.
    spare_rows: float

    def __len__(self) -> int:
        return sum(map(len, self.slices))


class Point:
    """The model at D = basis diag(spreads²) basisᵀ. Its vectors and matrices are in that basis."""

    def __init__(self, groups: Groups, basis: Floats, spreads: Floats) -> None:
        self.groups, self.basis, self.spreads, self.is_peak = groups, basis, spreads, False
        self._whitened, logs, factors = zip(*ordered_map(self._whiten, groups.slices), strict=True)
        R = triangular.triangle_of(np.vstack(factors))
        # The root of Σ Rᵀ V⁻¹ R, which is σ² over the covariance of the mean line.
        self.information = R[:-1, :-1]
        self.mean = triangular.solve(self.information, R[:-1, -1])
        self.variance = (groups.floor + R[-1, -1] ** 2) / groups.rows
        self.deviance = float(sum(logs) + groups.rows * (np.log(2 * np.pi * self.variance) + 1))

    def _whiten(self, stack: Floats) -> tuple[Floats, float, Floats]:
        """[R z] over the root of V, Σ log det V, and the factor of all those rows together."""
        count, size, _ = stack.shape
        rows = stacks.zeros(*stack.shape)
        rows[:, :, :-1] = stacks.mixed(stack[:, :, :-1], self.basis)
        rows[:, :, -1] = stack[:, :, -1]
        spread = rows[:, :, :-1] * self.spreads
        V = stacks.times(spread, spread.mT)
        if stacks.diagonals(V).max() < _CHOLESKY_VARIANCE:
            stacks.diagonals(V)[...] += 1.0
            root = stacks.cholesky(V)
        else:
            tall = stacks.zeros(count, 2 * size, size)
            tall[:, :size], tall[:, size:] = spread.mT, np.eye(size)
            root = stacks.orthogonalize(tall, size)
        stacks.solve_transposed(root, rows)
        flat = rows.reshape(-1, size + 1, order="A")
        return rows, 2 * float(np.log(stacks.diagonals(root)).sum()), stacks.joint_triangle(flat)

    def plain_deviance(self, rows: float) -> float:
        """For the true count of rows, which a power of σ takes away from."""
        return self.deviance + (rows - self.groups.rows) * float(np.log(2 * np.pi * self.variance))

    def at(self, root: Floats) -> "Point":
        """Where D = root rootᵀ, in the basis that makes D diagonal and the information about I."""
        scale = self.information / len(self.groups) ** 0.5
        turn, spreads, _ = np.linalg.svd(scale @ root)
        return Point(self.groups, self.basis @ triangular.solve(scale, turn), spreads)

    @cached_property
    def _scores(self) -> list[Floats]:
        """For each group, u = Rᵀ V⁻¹ (z - R β) / σ."""
        line = np.append(-self.mean, 1.0)[:, None] / self.variance**0.5
        return [
            stacks.applied(rows[:, :, :-1].mT, stacks.mixed(rows, line)[:, :, 0])
            for rows in self._whitened
        ]

    @cached_property
    def _scatter(self) -> Floats:
        return np.asarray(sum(u.T @ u for u in self._scores))

    def rescaled(self) -> "Point":
        """A step that is exact for large groups, however far D is from the optimum."""
        scale = self.information
        whitened = triangular.solve(scale, self._scatter, transposed=True)
        values, vectors = np.linalg.eigh(triangular.solve(scale, whitened.T, transposed=True))
        stretch = vectors * np.sqrt(np.maximum(values, 1e-4)) @ vectors.T
        return self.at(triangular.solve(scale, stretch @ scale) * self.spreads)

    def derivatives(self) -> tuple[Floats, Floats]:
        """The gradient and Hessian with respect to the lower triangle of D's root."""
        size = len(self.spreads)
        a, b = np.tril_indices(size)
        packed = np.empty((size, size), np.intp)
        packed[a, b] = packed[b, a] = np.arange(len(a))

        def sums(index: int) -> Floats:
            """With M = Rᵀ V⁻¹ R, the sums of M ⊗ (2 u uᵀ - M) and of M ⊗ u."""
            rows, u = self._whitened[index][:, :, :-1], self._scores[index].T
            M = stacks.times(rows.mT, rows).T[a, b]
            return M @ np.vstack([2 * u[a] * u[b] - M, u]).T

        totals = np.asarray(sum(ordered_map(sums, range(len(self._whitened)))))
        fourth, third = totals[:, : len(a)], totals[:, len(a) :]
        slope = self.information.T @ self.information - self._scatter
        # These are first for the changes e_a e_bᵀ + e_b e_aᵀ of D itself.
        hessian = sum(
            fourth[packed[i[:, None], k], packed[j[:, None], m]]
            for i, j in ((a, b), (b, a))
            for k, m in ((a, b), (b, a))
        )
        pulls = third[packed[:, a], b] + third[packed[:, b], a]
        pulls = triangular.solve(self.information, pulls, transposed=True)
        noise = 2 * self._scatter[a, b]
        hessian = hessian - 2 * pulls.T @ pulls - np.outer(noise, noise) / self.groups.rows
        spreads, same_column = self.spreads[b], b[:, None] == b
        hessian = hessian * np.outer(spreads, spreads) + 2 * slope[a[:, None], a] * same_column
        return 2 * slope[a, b] * spreads, hessian

    def moved(self, step: Floats) -> "Point":
        root = np.diag(self.spreads)
        root[np.tril_indices(len(root))] += step
        return self.at(root)


def maximize(groups: Groups, pooled_error: float) -> Point:
    """`pooled_error` is that of one line through all the rows, in about orthonormal terms.

    With no rows to spare, the likelihood can run to σ = 0, and intervals to no width. It is then
    multiplied by the first power of σ that stops that (as in Chung et al., Psychometrika, 2013).
    """
    # Rows that their lines fit exactly would leave the likelihood with no maximum.
    floor = max(groups.floor, _ROUNDING * pooled_error, SMALLEST_SQUARE**0.5)
    for power in takewhile(lambda power: power < groups.rows, (0, 1, 2, 4, 8)):
        best = _highest_peak(replace(groups, floor=floor, rows=groups.rows - power))
        # The fewer the groups, the more closely their lines can fit the rows by chance.
        noiseless = best.variance * groups.rows < _NOISELESS / len(groups) ** 2 * pooled_error
        if groups.spare_rows > 0 if noiseless else best.is_peak:
            return best
    raise InvalidDataError(
        "The groups have too few rows for shrink to tell the noise from the differences "
        "between them. Add rows, use fewer terms, or leave out shrink."
    )


def _highest_peak(groups: Groups) -> Point:
    size = groups.slices[0].shape[1]

    def peak(spread: float) -> Point:
        return _descend(Point(groups, np.eye(size), np.full(size, spread)))

    best, few = peak(1.0), len(groups) <= _FEW_GROUPS and groups.spare_rows > 0
    # There can be other peaks: with few groups, or when some groups' own slopes pass for noise.
    others = [_SMALL_SPREAD] * few
    if few or best.variance * groups.spare_rows > 1.05 * groups.floor:
        others.append(_LARGE_SPREAD)
    for other in map(peak, others):
        best = other if other.deviance < best.deviance - 1e-6 else best
    return best


def _descend(point: Point) -> Point:
    groups = point.groups
    for _ in range(_MOST_STEPS):
        trial = point.rescaled()
        gain = point.deviance - trial.deviance
        point = trial if gain > 0 else point
        if not gain > 0.05 * len(groups):
            break
    for _ in range(_MOST_STEPS):
        step, expected = _newton_step(*point.derivatives())
        tolerance = _TOLERANCE + 1e-15 * groups.rows
        for halvings in range(_MOST_HALVINGS):
            trial = point.moved(step / 2**halvings)
            if trial.deviance < point.deviance + tolerance or expected / 2**halvings < tolerance:
                break
        gain = point.deviance - trial.deviance
        point = trial if gain > -tolerance else point
        if not gain > tolerance or (expected < 1e-4 and abs(gain - expected) < tolerance):
            point.is_peak = True
            break
    return point


def _newton_step(gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
    """A step downhill, and what it should gain. No spread is above 1, so no step need be."""
    values, vectors = np.linalg.eigh(hessian)
    slopes, flat = gradient @ vectors, 1e-9 * np.abs(values).max() + 1e-300
    steps = -slopes / np.maximum(np.abs(values), flat)
    if values[0] < -1e3 * flat:  # At a false zero there is no slope, only this curvature.
        steps[0] = np.copysign(max(abs(steps[0]), 0.05), steps[0])
    steps = np.clip(steps, -1.0, 1.0)
    return vectors @ steps, -float(steps @ (slopes + values * steps / 2))


def sliced(stack: Floats) -> list[Floats]:
    step = stacks.STACK_CELLS // stack[0].size
    return [stacks.copied(stack[span]) for span in spans(len(stack), step)]
