"""What ties each group's columns together, and so which rows and estimates it cannot give."""

from dataclasses import dataclass

import numpy as np

from solvers.groups import stacks
from solvers.groups.rank import Systems
from solvers.inference.estimates import CANCELLED
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, densify
from solvers.linalg.threads import spans
from solvers.summary.relations import LEAST_SLACK, TOLERANCE


@dataclass(frozen=True)
class GroupRelations:
    """Row i holds group i's `Relations`: `null`, `origin` and `slack`, or zeros if it has none."""

    table: Floats

    @property
    def tied(self) -> Mask:
        """The groups that cannot predict every row."""
        return self.table[:, -1] > 0

    @np.errstate(all="ignore")
    def broken(self, at: Indices, X: Matrix) -> Mask:
        """For each row of X, whose group is at that position."""
        broken, terms = np.zeros(len(at), bool), X.shape[1]
        tied = self.table[at, -1].nonzero()[0]
        for span in spans(len(tied), stacks.STACK_CELLS // terms):
            rows = tied[span]
            own = self.table[at[rows]]
            parts = (densify(X[rows]) - own[:, terms:-1]) * own[:, :terms]
            allowed = own[:, -1] + TOLERANCE * np.abs(parts).sum(axis=1)
            broken[rows] = ~(np.abs(parts.sum(axis=1)) <= allowed)
        return broken


@dataclass(frozen=True)
class NullSpaces:
    """Column j of `vectors` is zero if term j is kept; else 1 there, less what it is made of.

    `trimmed` has zeros for the shares that may be only noise. So has `vectors`, where its
    relation holds without them.
    """

    systems: Systems
    vectors: Floats
    trimmed: Floats
    origin: Floats
    # How far each term may stray in a row.
    leeway: Floats

    @staticmethod
    def of(systems: Systems, origin: Floats, weight: Floats) -> "NullSpaces":
        dependent, noise = ~systems.kept, systems.noise
        vectors = -stacks.times(systems.inverse, systems.triangle * dependent[:, None])
        rounding = noise + np.sqrt(stacks.squares(vectors * noise[:, :, None]))
        doubt = np.sqrt(stacks.squares(systems.inverse.mT))
        trimmed = vectors * (np.abs(vectors) > doubt[:, :, None] * rounding[:, None])
        holds = stacks.squares(stacks.times(systems.triangle, vectors - trimmed)) <= rounding**2
        vectors = np.where(holds[:, None], trimmed, vectors)
        for each in (vectors, trimmed):
            stacks.diagonals(each)[...] += dependent
        leeway = (10 * noise + TOLERANCE * systems.norms) / np.sqrt(weight)[:, None]
        return NullSpaces(systems, vectors, trimmed, origin, leeway)

    def _mix(self, terms: Mask) -> tuple[Floats, Floats]:
        """Random weights that give these terms' relations about the same slack, and their slack."""
        rng, size = np.random.default_rng(0), terms.shape[1]
        shares = rng.uniform(1, 2, size) * rng.choice([-1, 1], size) * terms
        each = np.sqrt(stacks.squares(self.vectors * self.leeway[:, :, None]))
        return shares / np.maximum(each, LEAST_SLACK), 3 * np.sqrt(stacks.squares(shares))

    def relations(self, terms: Mask) -> GroupRelations:
        weights, slack = self._mix(terms)
        null, origin = stacks.applied(self.vectors, weights), self.origin * (slack > 0)[:, None]
        return GroupRelations(np.column_stack([null, origin, slack]))

    def identifiable(self, to_caller: Floats | None) -> Mask:
        """For the caller's intercept and then each coefficient. Spanned powers spoil no other."""
        spanned = self.systems.spanned
        free, (count, terms) = ~self.systems.kept & ~spanned, spanned.shape
        known = np.empty((count, terms + 1), bool)
        zero = np.broadcast_to(0.0 if to_caller is None else to_caller[..., 0, 1:], (count, terms))
        known[:, 0] = ~self.relations(free).broken(np.arange(count), zero)
        null = stacks.applied(self.trimmed, self._mix(free)[0])
        if to_caller is None:
            known[:, 1:] = null == 0
        else:
            slopes = to_caller[..., 1:, 1:]
            sizes = np.matvec(np.abs(slopes), np.abs(null))
            known[:, 1:] = np.abs(np.matvec(slopes, null)) <= CANCELLED * sizes
        known[:, 1:] &= ~spanned
        return known
