"""The penalty that is added to the deviance."""

from dataclasses import dataclass, replace

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Matrix
from solvers.rows.source import Rows
from solvers.solution import Options
from solvers.summary.penalized_terms import ridge_root
from solvers.summary.summarize import summarize
from solvers.summary.system import System


@dataclass(frozen=True)
class Ridge:
    """strength x ||root @ b||², for the coefficients b of the terms as they are computed."""

    strength: float
    root: Matrix | None = None
    standardized: bool = False

    @staticmethod
    def of(rows: Rows, options: Options) -> "Ridge":
        ridge, basis = options.ridge, options.basis
        if ridge and options.standardize:
            return Ridge(ridge, ridge_root(summarize(rows)[0], options.coding, basis), True)
        return Ridge(ridge, basis.matrix(rows.terms)[1:, 1:] if ridge and basis else None)

    def halved(self, slopes: Floats) -> tuple[float, Floats]:
        """Half the penalty, and its gradient."""
        shrunk = slopes if self.root is None else self.root @ slopes
        pull = shrunk if self.root is None else shrunk @ self.root
        return self.strength * float(shrunk @ shrunk) / 2, self.strength * pull

    def added_to(self, system: System) -> System:
        """The result is good for solving, and for nothing else."""
        if not self.standardized:
            return system.with_ridge(self.strength)
        rows = np.pad(self.strength**0.5 * np.asarray(self.root), ((0, 0), (0, 1)))
        factor = system.summary.model_factor(system.fit_intercept)
        factor = triangular.pivoted_triangle_of(factor, rows)[: len(rows)]
        return replace(system, triangle=factor[:, :-1], target=factor[:, -1], dependence=None)
