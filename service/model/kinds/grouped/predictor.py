"""Predicting each row by the line of its own group."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, islice
from typing import Any, NamedTuple

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.rows.features import clean_values
from service.design.rows.keys import codes_in, joined_key, key_parts, keys_of
from service.design.terms.term import Codes
from service.model.kinds.grouped.lines import Lines
from service.model.kinds.grouped.table import own_centres
from service.model.layers import Layer
from service.model.predictor import Predictor, Texts
from service.model.stored import Parameters
from service.runtime.errors import RowError, listing, quote
from service.tables.cells.labels import looked_up_once
from service.tables.table import BATCH_CELLS
from solvers.groups import shifted_terms, unshifted_lines
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, densify
from solvers.linalg.threads import spans

# The code of a key that training did not see. The groups' codes run through the layers from 1.
UNSEEN = 0


class Loaded(NamedTuple):
    layer: Layer
    lines: Lines
    first_code: int
    # Its terms among the model's.
    places: slice | Indices


class GroupedPredictor(Predictor):
    def __init__(self, name: str, version: int, parameters: Parameters) -> None:
        super().__init__(name, version, parameters)
        layers, schema = parameters.layers, self.schema
        self.positions = schema.positions("group_by")
        self._key_names = schema.columns_for("group_by")
        self.explained = list(dict.fromkeys([*schema.features, *self._key_names]))
        self._first_codes = list(accumulate((layer.groups for layer in layers[:-1]), initial=1))
        self._centres = own_centres(parameters.spec, self.design)
        # The newest first: they are small, and appends may prune them while a large one loads.
        self.loaded = [
            Loaded(
                layer,
                Lines.of(layer, len(layer.places or parameters.means), self._centres),
                first,
                slice(None) if layer.places is None else np.array(layer.places),
            )
            for layer, first in zip(layers[::-1], self._first_codes[::-1], strict=True)
        ][::-1]
        self.held_bytes = sum(each.lines.nbytes for each in self.loaded)
        self._newest_first = [(each.lines.rows, each.first_code) for each in self.loaded[::-1]]
        self._has_ties = not parameters.spec.ridge and any(
            each.lines.relations or each.layer.places for each in self.loaded
        )
        # Most models have one layer, in which a row needs no search for its group's.
        self._only = self.loaded[0] if len(layers) == 1 and layers[0].places is None else None
        self._piece_rows = max(1, BATCH_CELLS // 4 // max(1, self.design.width))
        del self.fitted  # The overall line's, which would hide the method.

    def prepare(self) -> None:
        super().prepare()
        if len(self.positions) == 1:
            for each in self.loaded:
                _ = each.lines.wholes.table

    def groups(self, codes: Codes) -> Indices:
        return codes[self.positions[0]]

    def codes(self, chunk: Chunk) -> Codes:
        keys, rows = keys_of(chunk, self.positions)
        groups = looked_up_once(keys, self, self._codes_of).take(rows)
        return super().codes(chunk) | {self.positions[0]: groups}

    def _codes_of(self, keys: Sequence[str]) -> Indices:
        """With a spare at the end, for the gaps in a column that has no keys."""
        if self._only:
            return np.append(codes_in(self._only.lines.rows, keys, -1) + 1, UNSEEN)
        keys = list(keys)
        found, left = np.full(len(keys) + 1, UNSEEN), np.arange(len(keys))
        for each in reversed(self.loaded):
            if 4 * each.layer.groups < len(keys) and each.lines.rows.keys().isdisjoint(keys):
                continue
            at = codes_in(each.lines.rows, keys, -1)
            found[left] = np.where(at < 0, UNSEEN, at + each.first_code)
            keys, left = list(compress(keys, (at < 0).tolist())), left[at < 0]
        return found

    def clean_codes(self, values: Floats, texts: Texts) -> Codes | None:
        first = self.positions[0]
        if len(self.positions) == 1 and first not in texts:
            groups = self._codes_of_numbers(values[:, first])
        else:
            parts = [texts.get(j) or _spelled(values[:, j]) for j in self.positions]
            if not all(parts):
                return None
            keys = parts[0] if len(parts) == 1 else list(map(joined_key, zip(*parts, strict=True)))
            groups = self._codes_of(keys)[:-1]
        if not _all_seen(groups) or (codes := super().clean_codes(values, texts)) is None:
            return None
        codes[first] = groups
        return codes

    def _codes_of_numbers(self, column: Floats) -> Indices:
        groups: Any = UNSEEN
        for each in self.loaded:
            rows, known = each.lines.wholes.find(column)
            groups = np.where(known, rows + each.first_code, groups)
        return np.asarray(groups)

    def read_clean(
        self, rows: list[Any], keys: Sequence[Any] | None
    ) -> tuple[Floats, Codes] | None:
        assert keys is not None
        count = self.positions[0]
        try:
            groups = [self._code_of(row, keys[count:]) for row in rows]
        except KeyError:
            return None
        if (values := clean_values(rows, keys[:count], self.known, self.style, self.dates)) is None:
            return None
        if self.schema.derived:  # Those columns are placed after the keys.
            values = np.hstack([values, np.zeros((len(rows), len(self.positions)))])
        codes = self._read_codes(values)
        codes[count] = np.array(groups)
        return values, codes

    def _code_of(self, row: Any, places: Sequence[Any]) -> int:
        """Raises `KeyError` unless the row's cells are a known key as they stand."""
        parts = []
        for place in places:
            if type(cell := row[place]) not in (str, int):
                raise KeyError(place)
            parts.append(str(cell))
        key = joined_key(parts)
        for rows, first_code in self._newest_first:
            if key in rows:
                return first_code + rows[key]
        raise KeyError(key)

    def by_layer(self, groups: Indices) -> Iterator[tuple[Loaded, Indices, Indices]]:
        """Each layer that holds some of the groups, which those are, and their rows in it."""
        which = np.searchsorted(self._first_codes, groups, side="right") - 1
        for index, each in enumerate(self.loaded):
            if len(chosen := np.flatnonzero(which == index)):
                yield each, chosen, groups[chosen] - each.first_code

    def _layer_of_one(self, groups: Indices) -> tuple[Loaded, int] | None:
        """A lone row is the commonest request, and Python finds its line sooner than NumPy."""
        if len(groups) != 1 or (code := groups.item()) == UNSEEN:
            return None
        each = self.loaded[bisect_right(self._first_codes, code) - 1]
        return each, code - each.first_code

    def _theta(self, groups: Indices) -> Floats:
        if self._only and _all_seen(groups):
            return self._only.lines.theta.take(groups - 1, axis=0)
        theta = np.zeros((len(groups), self.design.width + 1))
        theta[groups == UNSEEN] = self.parameters.theta
        for each, chosen, rows in self.by_layer(groups):
            lines = each.lines.theta.take(rows, axis=0)
            if isinstance(each.places, slice):
                theta[chosen] = lines
            else:
                theta[chosen[:, None], np.append(0, each.places + 1)] = lines
        return theta

    def _shifts(self, groups: Indices) -> Floats:
        shifts = np.zeros((len(groups), self._centres))
        for each, chosen, rows in self.by_layer(groups):
            shifts[chosen] = each.lines.shifts[rows]
        return shifts

    def _own_terms(self, values: Matrix, codes: Codes) -> Floats:
        terms = self.design.matrix(values, codes)
        if self._centres and self.design.basis:
            terms = shifted_terms(self.design.basis, terms, self._shifts(self.groups(codes)))
        return densify(terms)

    def _cut(self, values: Matrix, codes: Codes) -> Iterator[tuple[slice, Codes]]:
        """Into stretches so short that each row may have a number for every term."""
        for span in spans(len(values), self._piece_rows):
            yield span, {position: each[span] for position, each in codes.items()}

    def pieces(self, values: Matrix, codes: Codes) -> Iterator[tuple[slice, Floats, Indices]]:
        """Stretches of the rows, with their terms and their groups."""
        for span, some in self._cut(values, codes):
            yield span, self._own_terms(values[span], some), self.groups(some)

    def fitted(self, values: Matrix, codes: Codes) -> Floats:
        if one := self._layer_of_one(self.groups(codes)):
            each, row = one
            line, terms = each.lines.theta[row], self._own_terms(values, codes)
            return np.array([terms[0, each.places].dot(line[1:]) + line[0]])
        if len(values) <= self._piece_rows:
            return self._on_lines(self._own_terms(values, codes), self.groups(codes))
        return np.concatenate([self._on_lines(*piece[1:]) for piece in self.pieces(values, codes)])

    def _on_lines(self, terms: Floats, groups: Indices) -> Floats:
        theta = self._theta(groups)
        fitted: Floats = np.einsum("ij,ij->i", terms, theta[:, 1:]) + theta[:, 0]
        return fitted

    def contributions(self, values: Floats, codes: Codes) -> Floats:
        pieces = self._cut(values, codes)
        return np.concatenate([self._contributions(values[span], some) for span, some in pieces])

    def _contributions(self, values: Floats, codes: Codes) -> Floats:
        """The key columns share how far the group's line lies from the overall one."""
        design, means = self.design, self.parameters.means
        theta = self._theta(self.groups(codes))
        if self._centres and design.basis:
            theta = unshifted_lines(design.basis, theta, self._shifts(self.groups(codes)))
        parts = np.zeros((len(values), len(self.explained)))
        parts[:, : len(self.schema.features)] = design.contributions(values, codes, theta.T, means)
        gap = theta[:, 0] + theta[:, 1:] @ means - self.baseline
        keys = list(map(self.explained.index, self._key_names))
        parts[:, keys] += gap[:, None] / len(keys)
        return parts

    def inestimable(self, values: Matrix, codes: Codes) -> Mask | None:
        if not (self._has_ties or self._relations):
            return None
        groups = self.groups(codes)
        if self._only and _all_seen(groups):
            if not (self._has_ties and np.count_nonzero(self._only.lines.tie.take(groups - 1))):
                return None
        elif (one := self._layer_of_one(groups)) and not (
            self._has_ties and (one[0].lines.tie[one[1]] or one[0].layer.places)
        ):
            return None
        overall = super().inestimable(values, codes)
        found = np.zeros(len(groups), bool) if overall is None else overall & (groups == UNSEEN)
        for span, terms, some in self.pieces(values, codes) if self._has_ties else ():
            for each, chosen, rows in self.by_layer(some):
                found[span][chosen] = _broken(each, rows, terms[chosen])
        return found if found.any() else None

    def unseen(self, chunk: Chunk, codes: Codes) -> Iterator[tuple[int, Mask]]:
        if (rows := self.groups(codes) == UNSEEN).any():
            yield self.positions[0], rows
        yield from super().unseen(chunk, codes)

    def unseen_error(self, chunk: Chunk, position: int, rows: Mask) -> RowError:
        if position != self.positions[0]:
            return super().unseen_error(chunk, position, rows)
        index = int(rows.argmax())
        key = [chunk.levels[j][int(chunk.values[index, j])] for j in self.positions]
        examples = islice(self.loaded[0].lines.rows, 5)
        known = [", ".join(key_parts(each, len(key))) for each in examples]
        return RowError(
            "unseen_level",
            index,
            f"the model has no group {quote(', '.join(key))}. Its first groups are "
            f"{listing(known)}. Use a key that it has, or unseen_levels=average for the overall "
            "fit.",
            ", ".join(self._key_names),
        )


def _all_seen(groups: Indices) -> bool:
    return int(np.count_nonzero(groups)) == len(groups)


def _spelled(column: Floats) -> list[str]:
    """As keys. None at all, unless every one is a whole number that a float holds exactly."""
    whole = column.clip(-1e15, 1e15).astype(np.int64)
    return list(map(str, whole.tolist())) if (whole == column).all() else []


def _broken(loaded: Loaded, rows: Indices, terms: Floats) -> Mask:
    """Whether each row breaks a pattern of its group's, or has a term that is newer than it."""
    broken, lines = np.zeros(len(rows), bool), loaded.lines
    if not isinstance(loaded.places, slice):
        broken |= np.delete(terms, loaded.places, axis=1).any(axis=1)
    if lines.relations is not None and len(tied := np.flatnonzero(lines.tie[rows])):
        broken[tied] |= lines.relations.broken(lines.tie[rows[tied]], terms[tied][:, loaded.places])
    return broken
