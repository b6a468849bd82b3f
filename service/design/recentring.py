"""Keeping the centres of powers near the rows that count, as those move on or fade."""

from functools import partial

from service.design.columns.schema import Encoding
from service.design.matrix import Terms
from solvers.linalg.arrays import column_norms
from solvers.rows.source import Rows
from solvers.summary.basis import PowerBasis
from solvers.summary.moments import Moments, block_moments
from solvers.summary.summary import Summary


def recentred(terms: Terms, rows: Rows, earlier: Summary | None = None) -> Encoding:
    """Move each centre that lies over a standard deviation from its feature's weighted mean."""
    encoding = terms.encoding
    if not terms.powered:
        return encoding
    moments = rows.reduce(partial(block_moments, diagonal=True), Moments.merge)
    if earlier is not None:
        moments = moments.merge(Moments(earlier.centre, column_norms(earlier.factor) ** 2))
    centres = dict(encoding.centres)
    for (feature, term), centre in zip(terms.powered, terms.centres.tolist(), strict=True):
        # The first power is x - centre, or x itself if nothing supplies a constant.
        mean = float(moments.centre.mean.high[term]) + centre * bool(terms.constant)
        spread = abs(float(moments.squares[term]) / moments.centre.weight) ** 0.5
        if spread < abs(mean - centre) < 1e150:
            centres[encoding.reading.features[feature]] = mean
    return encoding.model_copy(update={"centres": centres})


def moved(summary: Summary, old: Terms, new: Terms) -> Summary:
    """The same rows under new centres. The two must have the same terms otherwise."""
    steps = (new.centres - old.centres).tolist()
    groups = tuple((term, step) for (_, term), step in zip(new.powered, steps, strict=True) if step)
    if not groups:
        return summary
    basis = PowerBasis(groups, new.encoding.degree, range(bool(new.constant)))
    return summary.transformed(basis.matrix(new.count))
