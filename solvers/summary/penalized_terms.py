"""The columns that a penalty or a bound acts on, which need not be those of the summary.

Powers are summarised about a centre, but penalised as the caller wrote them. Under `standardize`
a category also gets a column for its baseline.
"""

from dataclasses import dataclass

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Mask, Matrix, column_norms, product
from solvers.summary.basis import PowerBasis
from solvers.summary.rank import noise_levels
from solvers.summary.summary import Summary
from solvers.summary.system import System

# A sum of columns is zero if it is no longer than this many times their rounding.
_CANCELLED = 100


@dataclass(frozen=True)
class Coding:
    """What `standardize` must know about categories."""

    # Sparse, (terms, baselines): each baseline's column as a mix of the terms, up to a constant.
    baselines: Matrix
    # For the terms and then the baselines: whether it is a number, and so is scaled.
    scaled: Mask


@dataclass(frozen=True)
class PenalizedTerms:
    """For coefficients g, the squared error is ||columns @ g - system.target||² + system.floor."""

    columns: Floats
    # The penalty is on scales * g.
    scales: Floats
    # Sparse matrices that take g to the summary's coefficients, and to the caller's wanted ones.
    to_working: Matrix
    to_caller: Matrix

    @staticmethod
    def of(
        system: System, wanted: Mask, coding: Coding | None, *, standardize: bool
    ) -> "PenalizedTerms":
        """Powers that are not `wanted` as the caller wrote them stay about their centres."""
        coding = coding if standardize else None
        to_working, to_caller = _conversions(system.summary.terms, coding, system.basis)
        if system.metric is not None and not wanted.all():
            to_working = _partly_converted(system.metric, wanted)
        columns = _mixed(_every_column(system), to_working, system.noise)
        scales = np.ones(columns.shape[1])
        if standardize:
            scales = _scales(system.summary, to_working, coding)
        return PenalizedTerms(columns, scales, to_working, to_caller)


def ridge_root(summary: Summary, coding: Coding | None, basis: PowerBasis | None) -> Floats:
    """P such that a standardised ridge is on ||P b||², for the summary's own coefficients b."""
    to_working, to_caller = _conversions(summary.terms, coding, basis)
    scales = _scales(summary, to_working, coding)
    triangle = triangular.triangle_of(to_caller.T.toarray() / scales[:, None])
    terms = summary.terms
    metric = np.eye(terms) if basis is None else basis.matrix(terms)[1:, 1:].toarray()
    return triangular.solve(triangle, metric, transposed=True)


def _conversions(
    terms: int, coding: Coding | None, basis: PowerBasis | None
) -> tuple[Matrix, Matrix]:
    from scipy import sparse

    to_caller = sparse.eye_array(terms, format="csr")
    if coding is not None:
        to_caller = sparse.hstack([to_caller, coding.baselines], format="csr")
    if basis is None:
        return to_caller, to_caller
    return basis.inverse.matrix(terms)[1:, 1:] @ to_caller, to_caller


def _every_column(system: System) -> Floats:
    """Collinear columns are rebuilt from the others, so that their rounding is never fitted."""
    if (found := system.dependence) is None:
        return system.triangle
    columns = np.empty((system.rank, system.summary.terms))
    columns[:, found.independent] = system.triangle
    columns[:, found.dependent] = product(system.triangle, found.mixture)
    return columns


def _mixed(columns: Floats, mixes: Matrix, noise: Floats) -> Floats:
    mixed: Floats = columns @ mixes
    rounding = noise @ abs(mixes) * np.where(mixes.count_nonzero(axis=0) > 1, _CANCELLED, 1)
    mixed[:, column_norms(mixed) <= rounding] = 0.0
    return mixed


def _scales(summary: Summary, mixes: Matrix, coding: Coding | None) -> Floats:
    """Standard deviations. A constant has none, and counts in its own size."""
    factor, means = summary.factor[:, :-1], summary.centre.mean.high[:-1]
    norms, root = column_norms(factor), summary.centre.weight**0.5
    noise = noise_levels(norms, np.hypot(norms, root * means))
    deviations = column_norms(_mixed(factor, mixes, noise)) / (root or 1.0)
    deviations = np.where(deviations > 0, deviations, np.abs(means @ mixes))
    return np.where((deviations > 0) & (coding is None or coding.scaled), deviations, 1.0)


def _partly_converted(metric: Matrix, wanted: Mask) -> Matrix:
    from scipy import sparse
    from scipy.sparse.linalg import inv

    chosen, others = (sparse.diags_array(mask.astype(float)) for mask in (wanted, ~wanted))
    return sparse.csr_array(inv((chosen @ metric + others).tocsc()))
