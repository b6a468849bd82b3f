"""A summary for each group, held as one table so that all are merged and changed at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from solvers.groups import stacks
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import blas_threads, spans
from solvers.rows.fading import Fading
from solvers.rows.source import Block
from solvers.summary.moments import Centre
from solvers.summary.summarize import LARGEST_SQUARE
from solvers.summary.summary import Summary

_ROWS, _LOG_WEIGHTS, _FADED_ROWS, _WEIGHT, _TOTALS = range(5)


def record_width(terms: int, faded: bool = False) -> int:
    return (1 + faded) * (_TOTALS + (terms + 1) * (terms + 8) // 2)


def _table_width(terms: int) -> int:
    return _TOTALS + (terms + 1) * (terms + 4)


def table_of(totals: list[Any], mean: Pair, factor: Floats) -> Floats:
    """`totals` are the rows, the sum of their log weights, the faded rows and the weight."""
    count, size = mean.high.shape
    table = np.zeros((count, _table_width(size - 1)))
    for column, total in enumerate(totals):
        table[:, column] = total
    vectors = _vectors(table, size)
    vectors[:, 0], vectors[:, 1], vectors[:, 2:] = mean.high, mean.low, factor
    return table


def _vectors(table: Floats, size: int) -> Floats:
    """A view of the mean's two parts, above the factor."""
    return table[:, _TOTALS:-size].reshape(len(table), size + 2, size)


@dataclass(frozen=True)
class GroupSummaries:
    """Row i of `table` holds what a `Summary` would, for the group `codes[i]`. Codes ascend.

    Under `fading`, each group's rows age only as that group gets more, and `squared` summarises
    them under the square of that fading.
    """

    codes: Indices
    terms: int
    table: Floats
    fading: Fading | None = None
    squared: "GroupSummaries | None" = None
    # If each group's powers have their own centres: how far those lie from the shared ones.
    shifts: Floats | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def totals(self) -> Floats:
        return self.table[:, :_TOTALS]

    @property
    def rows(self) -> Indices:
        return self.table[:, _ROWS].astype(np.intp)

    @property
    def faded_rows(self) -> Floats:
        """The count of rows, each for the share that fading has left of it."""
        return self.table[:, _FADED_ROWS]

    @property
    def log_weights(self) -> Floats:
        return self.table[:, _LOG_WEIGHTS]

    @property
    def weight(self) -> Floats:
        return self.table[:, _WEIGHT]

    @property
    def mean(self) -> Pair:
        vectors = _vectors(self.table, self.terms + 1)
        return Pair(vectors[:, 0], vectors[:, 1])

    @property
    def factor(self) -> Floats:
        return _vectors(self.table, self.terms + 1)[:, 2:]

    @property
    def corrections(self) -> Floats:
        """To θ, from `refine_groups`. More rows or other terms set them back to zero."""
        return self.table[:, -1 - self.terms :]

    def _changed(
        self, change: Callable[["GroupSummaries"], Floats], **new: Any
    ) -> "GroupSummaries":
        twin = None if self.squared is None else self.squared._changed(change, **new)
        return replace(self, table=change(self), squared=twin, **new)

    @staticmethod
    def _stored_columns(terms: int) -> Indices:
        upper = np.triu(np.ones((terms + 3, terms + 1), bool), -2)
        return np.flatnonzero(np.pad(upper.ravel(), (_TOTALS, terms + 1), constant_values=True))

    def records(self) -> Floats:
        """`record_width` numbers for each group, and then any shifts."""
        own = self.table.take(self._stored_columns(self.terms), axis=1)
        own = own if self.squared is None else np.hstack([own, self.squared.records()])
        return own if self.shifts is None else np.hstack([own, self.shifts])

    @staticmethod
    def from_records(
        codes: Indices, records: Floats, terms: int, fading: Fading | None = None
    ) -> "GroupSummaries":
        columns = GroupSummaries._stored_columns(terms)

        def unpacked(part: Floats, by: Fading | None) -> GroupSummaries:
            table = np.zeros((len(part), _table_width(terms)))
            table[:, columns] = part
            return GroupSummaries(np.asarray(codes, np.intp), terms, table, by)

        own, twin, shifts = np.hsplit(records, [len(columns), record_width(terms, bool(fading))])
        return replace(
            unpacked(own, fading),
            squared=None if fading is None else unpacked(twin, fading.squared),
            shifts=shifts if shifts.shape[1] else None,
        )

    @np.errstate(all="ignore")
    def is_sound(self) -> bool:
        """Whether some rows could have given these, as records from a stranger must."""
        rows, weight = self.table[:, _ROWS], self.weight
        counts = (
            (rows >= 1) & (rows < 2**53) & (rows % 1 == 0) & np.isfinite(self.table).all(axis=1)
        )
        counts &= (self.faded_rows > 0.5) & (self.faded_rows <= rows * (1 + 1e-9))
        means = np.square(self.mean.high) + np.square(self.mean.low)
        sizes = stacks.squares(self.factor) + weight[:, None] * (means + 1)
        own = counts.all() and (weight > 0).all() and (sizes < 2 * LARGEST_SQUARE).all()
        return bool(own) and (self.squared is None or self.squared.is_sound())

    def take(self, index: Any) -> "GroupSummaries":
        taken = self._changed(lambda each: each.table[index], codes=self.codes[index])
        return taken if self.shifts is None else replace(taken, shifts=self.shifts[index])

    def merge(self, later: "GroupSummaries") -> "GroupSummaries":
        """The groups of both. Under fading, a group's rows here age by its rows in `later`.

        A group must have the same shifts in both, and the result does not keep them.
        """
        if not len(self):
            return replace(later, shifts=None)
        codes, mine, theirs = union(self.codes, later.codes)
        table = np.empty((len(codes), self.table.shape[1]))
        table[mine], table[theirs] = self.table, later.table
        _, left, right = np.intersect1d(mine, theirs, assume_unique=True, return_indices=True)
        table[mine[left]] = stacks.in_slices(
            lambda span: (self._merged(left[span], later.table[right[span]]),),
            len(left),
            table.shape[1],
        )[0]
        twin = None
        if self.squared is not None and later.squared is not None:
            twin = self.squared.merge(later.squared)
        return replace(self, codes=codes, table=table, squared=twin, shifts=None)

    def joined(self, other: "GroupSummaries") -> "GroupSummaries":
        """`merge` with no ageing, as when pooling other groups' rows with these."""
        twin = self.squared and other.squared and self.squared.joined(other.squared)
        merged = replace(self, fading=None, squared=None).merge(other)
        return replace(merged, fading=self.fading, squared=twin)

    @np.errstate(all="ignore")
    def _merged(self, positions: Indices, later: Floats) -> Floats:
        earlier, size = self.table[positions], self.terms + 1
        old, new = (stacks.copied(_vectors(table, size)) for table in (earlier, later))
        if self.fading is not None:
            shares = np.exp2(-later[:, _ROWS, None] / self.fading.half_life)
            earlier[:, _FADED_ROWS:_TOTALS] *= shares
            old[:, 2:] *= np.sqrt(shares)[:, :, None]
        totals = earlier[:, :_TOTALS] + later[:, :_TOTALS]
        weights = earlier[:, _WEIGHT, None], later[:, _WEIGHT, None]
        # As in `Centre.merge`: moving from the heavier mean keeps a light one's small pull.
        ahead = (weights[0] > weights[1])[:, :, None]
        means = np.where(ahead, old[:, :2], new[:, :2]), np.where(ahead, new[:, :2], old[:, :2])
        heavy, light = (Pair(mean[:, 0], mean[:, 1]) for mean in means)
        gap, share = light.minus(heavy), np.minimum(*weights) / totals[:, _WEIGHT, None]
        rows = stacks.zeros(len(later), 2 * size + 1, size)
        rows[:, :size], rows[:, size:-1] = old[:, 2:], new[:, 2:]
        rows[:, -1] = gap * np.sqrt(np.maximum(*weights) * share)
        return table_of(list(totals.T), heavy + gap * share, stacks.triangles(rows))

    def widened(self, positions: Indices, terms: int) -> "GroupSummaries":
        """Move the terms to ascending `positions` among `terms`; the rest are zero in all rows."""
        if terms == self.terms:
            return self
        columns = np.append(positions, terms)
        rows = np.append([0, 1], 2 + columns)[:, None]

        def widen(each: GroupSummaries) -> Floats:
            table = np.zeros((len(each), _table_width(terms)))
            table[:, :_TOTALS] = each.totals
            table[:, np.append(-1, positions) - terms] = each.corrections
            _vectors(table, terms + 1)[:, rows, columns] = _vectors(each.table, self.terms + 1)
            return table

        return self._changed(widen, terms=terms)

    def transformed(self, matrices: Callable[[slice], Floats]) -> "GroupSummaries":
        """For the terms [1 X] @ M, where `matrices` gives an M for each of a span of the groups."""

        @np.errstate(all="ignore")
        def transform(table: Floats, span: slice) -> tuple[Floats]:
            change = np.pad(matrices(span), ((0, 0), (0, 1), (0, 1)))
            change[:, -1, -1] = 1.0
            vectors = _vectors(table[span], self.terms + 1) @ change[:, 1:, 1:]
            mean = Pair.sum(vectors[:, 0], vectors[:, 1]) + change[:, 0, 1:]
            factor = stacks.triangles(stacks.copied(vectors[:, 2:]))
            return (table_of(list(table[span, :_TOTALS].T), mean, factor),)

        return self._changed(
            lambda each: stacks.in_slices(partial(transform, each.table), *each.table.shape)[0]
        )

    def summary(self, position: int) -> Summary:
        """Of one group."""
        one = self.table[[position]]
        rows, log_weights, _, weight = one[0, :_TOTALS].tolist()
        vectors = _vectors(one, self.terms + 1)[0]
        centre = Centre(int(rows), weight, log_weights, Pair(vectors[0], vectors[1]))
        return Summary(centre, vectors[2:], stiff=self.fading is not None)

    def pooled(self) -> "GroupSummaries":
        """All the rows as one group, with the weights that they have in their own."""
        assert self.shifts is None, "Only groups with the same centres can be pooled."
        return self._changed(GroupSummaries._pooled_table, codes=np.zeros(1, np.intp))

    def _pooled_table(self) -> Floats:
        size, origin = self.terms + 1, self.mean[self.weight.argmax()]
        gaps = self.mean.minus(origin)
        between = Summary.by_qr(Block(gaps[:, :-1], gaps[:, -1], self.weight))
        factor = between.factor
        with blas_threads(1):
            for span in spans(len(self), max(8, stacks.STACK_CELLS // size**2)):
                rows = np.vstack([factor, self.factor[span].reshape(-1, size)])
                factor = stacks.joint_triangle(rows)
        totals = self.totals.sum(axis=0)
        return table_of(list(totals), (origin + between.centre.mean)[None], factor[None])

    def model_factor(self, fit_intercept: bool) -> Floats:
        """A copy of the factors of [X y] as the model sees it: centred, or else raw."""
        if fit_intercept:
            return stacks.copied(self.factor)
        rows = stacks.zeros(len(self), self.terms + 2, self.terms + 1)
        rows[:, 0], rows[:, 1:] = np.sqrt(self.weight)[:, None] * self.mean.high, self.factor
        return stacks.copied(stacks.triangles(rows))


def union(left: Indices, right: Indices) -> tuple[Indices, Indices, Indices]:
    """The codes in either ascending list, and where each list's lie among them."""
    codes = np.sort(np.concatenate([left, right]), kind="stable")
    codes = codes[np.diff(codes, prepend=-1) > 0]
    return codes, codes.searchsorted(left), codes.searchsorted(right)
