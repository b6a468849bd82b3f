"""Each group's own intervals. They are worked out for the groups that a request holds."""

import numpy as np

from fitline.options import PredictOptions
from service.design.terms.term import Codes
from service.model.intervals import Intervals
from service.model.kinds.grouped.predictor import UNSEEN, GroupedPredictor
from service.model.kinds.grouped.table import GroupTable
from service.model.predictor import Predictor
from solvers.groups import GroupSummaries
from solvers.linalg.arrays import Floats, Indices, Matrix
from solvers.linalg.threads import blas_threads, spans


class GroupIntervals(Intervals):
    by_group = True

    def __init__(self, table: GroupTable, pooled: GroupSummaries) -> None:
        self._table, self._overall = table, table.solve(pooled)
        self.nbytes = 64 * (table.design.width + 2) ** 2

    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        assert isinstance(predictor, GroupedPredictor)
        widths, asked = np.empty(len(values)), (options.level, options.interval == "prediction")
        order = predictor.groups(codes).argsort()
        ordered = {position: each[order] for position, each in codes.items()}
        with blas_threads(1):
            for span, terms, groups in predictor.pieces(values[order], ordered):
                widths[order[span]] = self._ascending(predictor, terms, groups, *asked)
        return widths

    def _ascending(
        self, predictor: GroupedPredictor, terms: Floats, groups: Indices, level: float, new: bool
    ) -> Floats:
        table, widths, unseen = self._table, np.empty(len(groups)), groups == UNSEEN
        if unseen.any() and table.population is not None:
            widths[unseen] = table.population.half_widths(terms[unseen], level, new)
        elif unseen.any():
            widths[unseen] = self._overall.half_widths(groups[unseen], terms[unseen], level, new)
        for each, chosen, rows in predictor.by_layer(groups):
            distinct, at = np.unique(rows, return_inverse=True)
            for span in spans(len(distinct), table.batch_groups):
                some, part = distinct[span], slice(*at.searchsorted([span.start, span.stop]))
                fits = table.solve(table.summaries(some, table.records(each.layer, some)))
                where = chosen[part]
                widths[where] = fits.half_widths(at[part] - span.start, terms[where], level, new)
        return widths
