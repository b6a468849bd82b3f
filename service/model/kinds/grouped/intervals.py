"""Each group's own intervals. They are worked out for the groups that a request holds."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from fitline.options import PredictOptions
from service.design.matrix import Design
from service.design.terms.term import Codes
from service.model.intervals import Intervals
from service.model.kinds.grouped.kept_fits import KeptFits
from service.model.kinds.grouped.predictor import UNSEEN, GroupedPredictor
from service.model.kinds.grouped.table import GroupTable
from service.model.predictor import Predictor
from service.runtime.workspace import Workspace
from solvers.groups import GroupFits, GroupSummaries
from solvers.linalg.arrays import Floats, Indices, Matrix
from solvers.linalg.threads import blas_threads, spans


class GroupIntervals(Intervals):
    by_group = True
    # Only the copy that `for_request` makes has it.
    _kept: KeptFits

    def __init__(self, table: GroupTable, pooled: GroupSummaries) -> None:
        self._table, self._overall = table, table.solve(pooled)
        self.nbytes = 64 * (table.design.width + 2) ** 2

    def for_request(self, workspace: Workspace) -> Intervals:
        own, groups = copy(self), sum(layer.groups for layer in self._table.layers)
        own._kept = KeptFits(groups, workspace.try_hold)
        return own

    def row_cells(self, design: Design) -> int:
        return design.entries

    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        assert isinstance(predictor, GroupedPredictor)
        widths, asked = np.empty(len(values)), (options.level, options.interval == "prediction")
        groups, population = predictor.groups(codes), self._table.population
        with blas_threads(1):
            for rows, fits, at in self._solved(predictor, groups):
                some = {position: each[rows] for position, each in codes.items()}
                for span, terms, _ in predictor.pieces(values[rows], some):
                    widths[rows[span]] = (
                        population.half_widths(terms, *asked)
                        if population and fits is self._overall
                        else fits.half_widths(at[span], terms, *asked)
                    )
        return widths

    def _solved(
        self, predictor: GroupedPredictor, groups: Indices
    ) -> Iterator[tuple[Indices, GroupFits, Indices]]:
        """Every row once, in order of group: some rows, some fits, and each row's among those."""
        table, order = self._table, groups.argsort()
        unseen, order = np.split(order, [np.count_nonzero(groups == UNSEEN)])
        yield unseen, self._overall, np.zeros_like(unseen)
        kept, places = self._kept.find(groups[order])
        if kept is not None:
            yield order[places >= 0], kept, places[places >= 0]
            order = order[places < 0]
        for each, chosen, rows in predictor.by_layer(groups[order]):
            distinct, at = np.unique(rows, return_inverse=True)
            for span in spans(len(distinct), table.batch_groups):
                some, part = distinct[span], slice(*at.searchsorted([span.start, span.stop]))
                fits = table.solve(table.summaries(some, table.records(each.layer, some)))
                self._kept.add(some + each.first_code, fits)
                yield order[chosen[part]], fits, at[part] - span.start
