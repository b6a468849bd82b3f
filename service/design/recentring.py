"""Keeping the centres of powers near the rows that count, as those move on or fade."""

from dataclasses import replace
from functools import partial

from service.design.matrix import Design
from solvers.linalg.arrays import column_norms
from solvers.rows.source import Rows
from solvers.summary.moments import Moments, block_moments
from solvers.summary.summary import Summary


def recentred(design: Design, rows: Rows, earlier: Summary | None) -> Design:
    """Move each centre that lies over a standard deviation from its feature's weighted mean."""
    assert design.basis is not None
    moments = rows.reduce(partial(block_moments, diagonal=True), Moments.merge)
    if earlier is not None:
        moments = moments.merge(Moments(earlier.centre, column_norms(earlier.factor) ** 2))
    centres = {}
    for position, (column, centre) in design.powers.items():
        # The first power is x - centre, or x itself if nothing supplies a constant.
        mean = float(moments.centre.mean.high[column]) + centre * bool(design.basis.constant)
        spread = abs(float(moments.squares[column]) / moments.centre.weight) ** 0.5
        centres[position] = mean if spread < abs(mean - centre) < 1e150 else centre
    return Design(design.formula.with_centres(centres))


def moved(summary: Summary, old: Design, new: Design) -> Summary:
    """The same rows under new centres. The two must have the same terms otherwise."""
    steps = ((column, centre - old.powers[j][1]) for j, (column, centre) in new.powers.items())
    groups = tuple(group for group in steps if group[1])
    if new.basis is None or not groups:
        return summary
    basis = replace(new.basis, groups=groups, constant=range(bool(new.basis.constant)))
    return summary.transformed(basis.matrix(new.width))
