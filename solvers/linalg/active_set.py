"""Least squares with a lasso, a ridge and bounds, by an active-set method.

Between its kinks, which are zero and the bounds, the objective is a quadratic. Each variable is
either held where it is or free within one such piece. A step goes to the least point of the free
variables, or as far as the first kink on the way. Every step lowers the objective, so the method
ends, at the optimum, with exact zeros (Osborne, Presnell and Turlach, 2000).
"""

import numpy as np
from scipy.linalg import lapack

from solvers.errors import NotConvergedError
from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Mask, column_norms, product
from solvers.linalg.threads import checkpoint

# With a smaller share of its own, a column's pivot is measured and not found by subtraction.
_CLEAR_SHARE = 1e-6
_ROUNDING = 32 * EPSILON
_FEWEST_FREED, _MOST_FREED = 16, 256
_STEPS_FOR_EACH = 100


class FreeColumns:
    """Some linearly independent columns of [A; diag(ridges)], and their triangular factor."""

    def __init__(self, A: Floats, ridges: Floats) -> None:
        self._A, self._ridges = A, ridges
        self.members: Indices = np.empty(0, np.intp)
        # LAPACK reads the leading block of this where it lies, so adding a column copies nothing.
        self._factor = np.zeros((0, 0), order="F")

    def _solve(self, right: Floats, *, transposed: bool = False) -> Floats:
        if not len(right):
            return right
        answer: Floats = lapack.dtrtrs(self._factor[:, : len(right)], right, trans=transposed)[0]
        return answer

    def newton_step(self, gradient: Floats) -> Floats:
        return -self._solve(self._solve(gradient, transposed=True))

    def add_clear(self, columns: Indices) -> Indices:
        """Add those of the columns that are plainly independent, and return them."""
        new = self._A[:, columns]
        products = product(self._A.T, new)
        above = self._solve(products[self.members], transposed=True)
        corner = products[columns] + np.diag(self._ridges[columns] ** 2) - above.T @ above
        kept = triangular.semidefinite_cholesky(corner, _CLEAR_SHARE)
        kept &= np.logical_and.accumulate(~kept | (corner.diagonal() ** 2 > _CLEAR_SHARE))
        self._append(columns[kept], above[:, kept], corner[kept][:, kept])
        return columns[kept]

    def add_or_explain(self, column: int) -> Floats | None:
        """Add the column, unless it is a mixture of the members: then return that mixture."""
        A, members, ridges = self._A, self.members, self._ridges
        mix = np.zeros(A.shape[1])
        mix[column] = 1.0
        for _ in range(3):
            mix[members] += self.newton_step((A.dot(mix).dot(A) + ridges**2 * mix)[members])
        own = np.hypot(np.linalg.norm(A.dot(mix)), np.linalg.norm(ridges * mix))
        if own <= 100 * _ROUNDING * np.abs(mix).sum():
            return -mix[members]
        above = self._factor[: len(members), : len(members)] @ -mix[members, None]
        self._append(np.array([column]), above, np.array([[own]]))
        return None

    def _append(self, columns: Indices, above: Floats, corner: Floats) -> None:
        old, new = len(self.members), len(self.members) + len(columns)
        if new > len(self._factor):
            room = min(2 * new, self._A.shape[1]) - len(self._factor)
            self._factor = np.asfortranarray(np.pad(self._factor, (0, room)))
        self._factor[:old, old:new], self._factor[old:new, old:new] = above, corner
        self.members = np.concatenate((self.members, columns))

    def remove(self, leaving: Mask) -> None:
        first = int(leaving.argmax())
        later, gone = first + np.flatnonzero(~leaving[first:]), np.flatnonzero(leaving)
        self.members = self.members[~leaving]
        if len(later):
            moved, end = self._factor[: len(leaving), later], len(self.members)
            self._factor[:first, first:end] = moved[:first]
            self._factor[first:end, first:end] = triangular.stack(moved[later], moved[gone])


class ActiveSet:
    """Minimises ||A b - target||² + ||ridges * b||² + lassos @ |b|, for low <= b <= high.

    A may have any shape and rank. Each `solve` starts from the last answer, so a path of
    penalties costs little more than its last point.
    """

    @np.errstate(all="ignore")
    def __init__(self, A: Floats, ridges: Floats, low: Floats, high: Floats) -> None:
        norms = column_norms(A)
        # Powers of two, so that a bound comes back exactly.
        self._units = np.ldexp(1.0, np.frexp(np.hypot(norms, ridges))[1])
        self._A = np.divide(A, self._units, order="F")
        self._norms, self._ridges = norms / self._units, ridges / self._units
        self._low, self._high = low * self._units, high * self._units
        self._b = np.clip(0.0, self._low, self._high)
        self._free = FreeColumns(self._A, self._ridges)
        # For the free variables: the sign of their piece, and its ends.
        self._signs, self._floors, self._ceilings = np.zeros((3, len(norms)))
        self._target: Floats | None = None
        self.steps = 0

    @np.errstate(all="ignore")
    def solve(self, target: Floats, lassos: Floats) -> Floats:
        """`lassos` must be zero for the same variables in every call."""
        self._pulls = lassos / self._units / 2
        if target is not self._target:
            self._target, self._size = target, float(np.linalg.norm(target))
            self._measure()
        check, free, stuck = checkpoint.get(), self._free, np.zeros(len(self._b), bool)
        for _ in range(_STEPS_FOR_EACH * (len(self._b) + 10)):
            check()
            if self._descend():
                stuck[:] = False
            up, down = self._gains(self._gradient)
            excess = np.maximum(up, down) - self._rounding()
            excess[stuck] = 0.0
            unsettled, excess[free.members] = excess[free.members], 0.0
            wanting = (excess > 0).nonzero()[0]
            if not len(wanting):
                if (unsettled > 0).any():
                    continue
                return np.asarray(self._b / self._units)
            most = min(max(len(free.members), _FEWEST_FREED), _MOST_FREED)
            wanting = wanting[(-excess[wanting]).argsort(kind="stable")[:most]]
            rising = up[wanting] > down[wanting]
            self._enter_pieces(wanting, rising)
            if len(added := free.add_clear(wanting)):
                stuck[added[0]] = True  # Until something moves.
            elif (mixture := free.add_or_explain(wanting[0])) is None:
                stuck[wanting[0]] = True
            elif self._exchange(wanting[0], 1.0 if rising[0] else -1.0, mixture):
                stuck[:] = False
            else:
                stuck[wanting[0]] = True
        raise NotConvergedError(
            "The terms are too nearly collinear to find the optimum. Drop some, or add ridge."
        )

    @np.errstate(all="ignore")
    def path(self, target: Floats, lassos: Floats, multiples: Floats) -> Floats:
        """A line for each multiple of `lassos`. They must descend."""
        answers = np.empty((len(multiples), len(lassos)))
        done = 0
        while done < len(multiples):
            steps = self.steps
            answers[done] = self.solve(target, multiples[done] * lassos)
            falls = 1 - multiples[done + 1 :] / multiples[done]
            done += 1
            if self.steps <= steps + 1:  # It met no kink, so the next may be some way off.
                step, reach = self._drift()
                falls = falls[falls < reach]
                answers[done : done + len(falls)] = answers[done - 1] + falls[:, None] * step
                done += len(falls)
        return answers

    def _drift(self) -> tuple[Floats, float]:
        """The answer moves in a line as the lassos fall to zero. Gives it, and how far it holds."""
        members, step = self._free.members, np.zeros(len(self._b))
        step[members] = -self._free.newton_step((self._signs * self._pulls)[members])
        turn = self._A.dot(step).dot(self._A) + self._ridges**2 * step
        gains, losses = np.array(self._gains(self._gradient)), np.array(self._gains(-turn))
        reach = np.where(losses < 0, gains / losses, np.inf)
        reach[:, members] = self._room(members, step[members])[0]
        return step / self._units, float(reach.min())

    def _measure(self) -> None:
        residuals = self._A.dot(self._b) - self._target
        self._gradient = residuals.dot(self._A) + self._ridges**2 * self._b

    def _rounding(self) -> Floats:
        """In each entry of the gradient."""
        sizes = np.abs(self._b)
        reach = self._size + self._norms.dot(sizes)
        rounding: Floats = _ROUNDING * (self._norms * reach + self._ridges**2 * sizes)
        return rounding

    def _gains(self, gradient: Floats) -> tuple[Floats, Floats]:
        """How fast half the objective falls as each variable rises, and as it sinks."""
        b, pulls = self._b, self._pulls
        up = np.where(b < 0, pulls, -pulls) - gradient
        down = np.where(b > 0, pulls, -pulls) + gradient
        up[b >= self._high], down[b <= self._low] = 0.0, 0.0
        return up, down

    def _enter_pieces(self, variables: Indices, rising: Mask) -> None:
        b, low, high = self._b[variables], self._low[variables], self._high[variables]
        signs = np.sign(np.where(b, b, rising - 0.5)) * (self._pulls[variables] > 0)
        self._signs[variables] = signs
        self._floors[variables] = np.where(signs > 0, np.maximum(low, 0.0), low)
        self._ceilings[variables] = np.where(signs < 0, np.minimum(high, 0.0), high)

    def _slopes(self, variables: Indices) -> Floats:
        return np.asarray((self._gradient + self._signs * self._pulls)[variables])

    def _descend(self) -> bool:
        """To the least point of the free variables, less any that meet a kink. True if it moved."""
        moved = False
        while len(members := self._free.members):
            checkpoint.get()()
            self.steps += 1
            slopes = self._slopes(members)
            step = self._free.newton_step(slopes)
            length, stopped = self._advance(members, step, 1.0)
            if length > 0:
                moved = moved or bool((np.abs(slopes) > self._rounding()[members]).any())
                self._measure()
            if not stopped.any():
                break
            self._free.remove(stopped)
        return moved

    def _room(self, variables: Indices, step: Floats) -> tuple[Floats, Floats]:
        """How many steps each is from its next kink, and where that is."""
        ends = np.where(step > 0, self._ceilings[variables], self._floors[variables])
        return np.where(step, (ends - self._b[variables]) / step, np.inf), ends

    def _advance(self, variables: Indices, step: Floats, most: float) -> tuple[float, Mask]:
        """Go `most` steps, or to the first kink. Gives how far it went, and who met the kink."""
        room, ends = self._room(variables, step)
        length = min(float(room.min()), most)
        stopped = room <= length
        if length < np.inf:
            moved = np.maximum(self._b[variables] + length * step, self._floors[variables])
            moved = np.minimum(moved, self._ceilings[variables])
            self._b[variables] = np.where(stopped, ends, moved)
        return length, stopped

    def _exchange(self, variable: int, direction: float, mixture: Floats) -> bool:
        """Trade a variable for the free ones that make it up, if that lowers the penalty."""
        mixture[np.abs(mixture) < 1e-11 * np.abs(mixture).max(initial=0.0)] = 0.0
        variables = np.append(self._free.members, variable)
        step = direction * np.append(-mixture, 1.0)
        pulls = self._signs[variables] * self._pulls[variables]
        if not pulls.dot(step) < -1e-11 * np.abs(pulls).dot(np.abs(step)):
            return False
        length, stopped = self._advance(variables, step, np.inf)
        if stopped[:-1].any():
            self._free.remove(stopped[:-1])
        if not stopped[-1]:
            self._free.add_or_explain(variable)
        self._measure()
        return length > 0
