"""Wald tests of linear statements about θ, under whichever covariance the model has."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.inference.estimates import CANCELLED, to_caller
from solvers.inference.intervals import CovarianceRoot, Inference, whitened
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, column_norms, densify, product
from solvers.summary.rank import Dependence, full_rank_factor
from solvers.summary.summary import Summary
from solvers.summary.system import System

# An error that is this much smaller than the ordinary one is rounding, as with too few clusters.
_SINGULAR = 1e9
_ILL_CONDITIONED = 1e12


class JointTest(NamedTuple):
    """The statistic and the p value are NaN if the test is undefined."""

    df: int
    f_statistic: float = math.nan
    p_value: float = math.nan


def dependence_among(columns: Floats) -> Dependence:
    """For columns whose entries are at most about 1, and are exact to `CANCELLED`."""
    count = columns.shape[1]
    factor = triangular.triangle_of(np.pad(columns, ((0, 0), (0, 1))))
    norms, noise = column_norms(columns), np.full(count, CANCELLED)
    varying = np.flatnonzero(norms > noise)
    found = full_rank_factor(factor, norms, noise, varying, len(columns))[1]
    return found or Dependence(np.arange(count), varying[:0], np.zeros((count, 0)))


@dataclass(frozen=True)
class Wald:
    """`meat` is what `inference` was given, and `working` is θ for the terms as they are computed.

    A `mix` is a sparse matrix with a line for each statement, and a column for each of θ.
    """

    system: System
    inference: Inference
    meat: Summary | None
    working: Floats

    @cached_property
    def _to_caller(self) -> Matrix:
        return to_caller(self.system)

    @cached_property
    def _ordinary(self) -> CovarianceRoot:
        return CovarianceRoot.of(self.system)

    @cached_property
    def _white_meat(self) -> Floats | None:
        return None if self.meat is None else whitened(self.system, self.meat)

    @cached_property
    def _null(self) -> Matrix:
        """The changes to the working θ that change no fitted value, in columns."""
        from scipy import sparse

        system, found = self.system, self.system.dependence
        if found is None:
            return sparse.csr_array((len(self.working), 0))
        free = ~np.isin(found.dependent, system.spanned)
        parts = [sparse.csr_array(-found.mixture[:, free]), sparse.eye_array(int(free.sum()))]
        places = 1 + np.append(found.independent, found.dependent[free])
        entries = sparse.vstack(parts, format="coo")
        shape = len(self.working), entries.shape[1]
        return sparse.csr_array((entries.data, (places[entries.row], entries.col)), shape)

    def estimable(self, mix: Matrix) -> Mask:
        """Which lines of mix @ (the caller's θ) the rows determine."""
        working, null = mix @ self._to_caller, self._null
        ones, origin = working[:, :1].toarray(), np.append(0.0, self.system.origin.point.high)
        gaps = densify(working @ null) - ones * (origin @ null)
        sizes = densify(abs(working) @ abs(null)) + abs(ones) * (abs(origin) @ abs(null))
        held = abs(mix[:, 1 + self.system.spanned]).sum(axis=1) > 0
        return np.asarray((abs(gaps) <= CANCELLED * sizes).all(axis=1) & ~held)

    def std_errors(self, mix: Matrix = None) -> Floats:
        """Of the caller's θ, or of mix @ that. Zero where a sandwich leaves only rounding."""
        working = self._to_caller if mix is None else mix @ self._to_caller
        variances = self.inference.root.parameter_variances(working)
        if self.meat is not None:
            rounding = (self.inference.sandwich_scale / _SINGULAR) ** 2
            variances *= variances > self._ordinary.parameter_variances(working) * rounding
        return np.asarray(self.inference.sigma * np.sqrt(variances))

    def covariance(self) -> Floats:
        """Of the caller's θ. Only the entries of identifiable parameters mean anything."""
        loadings = self.inference.sigma * self.inference.root.loadings(self._to_caller)
        return product(loadings, loadings.T)

    def test(self, mix: Matrix, gaps: Floats) -> JointTest:
        """`gaps` are how far mix @ (the caller's θ) lies from its supposed, independent values."""
        return self._test_working(mix @ self._to_caller, gaps)

    def test_terms(self, terms: Indices) -> JointTest:
        """That these coefficients are all zero, as far as the rows tell them from the others."""
        from scipy import sparse

        places = 1 + np.setdiff1d(terms, self.system.spanned)
        if len(terms) == self.system.summary.terms:
            return self.test_all()
        mix = self._to_caller[places]
        if np.isin(mix.indices - 1, terms).all():
            # All of a column's powers are zero about any centre or none, and here they are stable.
            mix = sparse.eye_array(len(self.working), format="csr")[places]
        if (mix @ self._null).nnz:
            mix = self._estimable_part(mix, self.system.norms[places - 1])
        return self._test_working(mix, mix @ self.working)

    def _estimable_part(self, mix: Matrix, norms: Floats) -> Matrix:
        from scipy import sparse

        units = np.where(norms > 0, norms, 1.0)
        moves = mix @ self._null
        moves = densify(moves[:, np.unique(moves.indices)]).T * units
        found = dependence_among(moves / column_norms(moves.T)[:, None])
        mix = sparse.diags_array(units) @ mix
        return mix[found.dependent] - sparse.csr_array(found.mixture.T) @ mix[found.independent]

    def test_all(self) -> JointTest:
        """That every coefficient but the intercept is zero."""
        system, found, slopes = self.system, self.system.dependence, self.working[1:]
        if found is not None:
            slopes = slopes[found.independent] + found.mixture @ slopes[found.dependent]
        meat = self._white_meat
        return self._test_white(system.triangle @ slopes, None if meat is None else meat[:, 1:])

    def _test_working(self, mix: Matrix, gaps: Floats) -> JointTest:
        loadings = self._ordinary.loadings(mix)
        root = triangular.triangle_of(loadings.T)
        if not 0 < len(gaps) == len(root) or triangular.condition(root) > _ILL_CONDITIONED:
            return JointTest(len(gaps))
        meat = self._white_meat
        if meat is not None:
            meat = product(meat, triangular.solve(root, loadings, transposed=True).T)
        return self._test_white(triangular.solve(root, gaps, transposed=True), meat)

    def _test_white(self, gaps: Floats, meat: Floats | None) -> JointTest:
        """For gaps whose ordinary covariance is sigma² times the identity."""
        count, sigma = len(gaps), self.inference.sigma
        if not (count and sigma > 0) or self.inference.is_exact:
            return JointTest(count)
        if meat is not None:
            root, sizes = (
                triangular.triangle_of(meat),
                np.full(count, self.inference.sandwich_scale),
            )
            if len(root) < count or triangular.condition(root, sizes) > _SINGULAR:
                return JointTest(count)
            gaps = triangular.solve(root, gaps, transposed=True)
        statistic = float(gaps @ gaps) / count / sigma**2
        return JointTest(count, statistic, self.inference.f_p_value(statistic, count))
