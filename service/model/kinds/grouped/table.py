"""A model's groups as one table, in which they are found, listed, solved and replaced."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice

import numpy as np
import orjson

from service.design.matrix import Design
from service.design.rows.keys import codes_in, in_key_order, key_order
from service.model.layers import PAGES_AT_ONCE, Layer, NewPages, Part
from service.model.model import Model
from service.model.spec import Spec
from solvers.groups import (
    GroupFits,
    GroupSummaries,
    Population,
    peak_bytes,
    record_width,
    shrink_groups,
    solve_groups,
    unshifted,
)
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.threads import blas_threads, spans
from solvers.solution import Options

# To read one group is to read its page of summaries.
_PAGE_BYTES = 48 << 10
# A key's text, and its places in a few lists and dicts.
_KEY_BYTES = 250


def keys_in(pages: list[bytes]) -> list[str]:
    return list(chain.from_iterable(map(orjson.loads, pages)))


def records_in(pages: list[bytes], width: int) -> Floats:
    return np.frombuffer(b"".join(pages), "<f8").reshape(-1, width)


def records_of(summaries: GroupSummaries, times: Floats | None) -> Floats:
    return summaries.records() if times is None else np.column_stack([summaries.records(), times])


def tie_width(terms: int) -> int:
    return 2 * terms + 2


def own_centres(spec: Spec, design: Design) -> int:
    """How many each group has for its powers. With shrink, all must have the same terms."""
    return 0 if spec.shrink else len(design.powers)


@dataclass(frozen=True)
class GroupTable:
    """A group's record is its summary, its shifts, and last, if `timed`, its newest row's time."""

    spec: Spec
    layers: Sequence[Layer]
    population: Population | None

    @staticmethod
    def of(model: Model) -> "GroupTable":
        assert model.statistics.groups is not None
        record = model.statistics.groups.population
        population = None if record is None else Population.from_record(record)
        return GroupTable(model.spec, model.parameters.layers, population)

    @cached_property
    def design(self) -> Design:
        return Design(self.spec.formula)

    def terms_in(self, layer: Layer) -> int:
        return self.design.width if layer.places is None else len(layer.places)

    @cached_property
    def centres(self) -> int:
        return own_centres(self.spec, self.design)

    @cached_property
    def timed(self) -> bool:
        return bool(self.spec.fading and self.spec.formula.reading.positions("time_column"))

    def record_width(self, terms: int) -> int:
        return record_width(terms, bool(self.spec.fading)) + self.centres + self.timed

    def working_bytes(self, groups: int, rows: int, keys_claimed: int) -> int:
        """To summarise or read so many groups, solve them and store them."""
        terms, faded = self.design.width, self.spec.half_life is not None
        stored = 8 * (self.record_width(terms) + terms + 1 + tie_width(terms))
        solving = peak_bytes(groups, terms, rows, faded)
        storing = peak_bytes(groups, terms, 0, faded) + groups * stored
        return max(solving, storing) + max(0, groups * _KEY_BYTES - keys_claimed)

    @property
    def batch_groups(self) -> int:
        """How many to take at a time, in a walk through them all."""
        return max(1, (2 << 20) // (8 * self.record_width(self.design.width)))

    @property
    def solving(self) -> Options:
        """For one summary."""
        intercept, ridge = self.spec.formula.intercept, self.spec.ridge
        return Options(
            solver="closed_form", fit_intercept=intercept, ridge=ridge, basis=self.design.basis
        )

    def solve(self, summaries: GroupSummaries) -> GroupFits:
        spec, basis = self.spec, self.design.basis
        with blas_threads(1):
            if self.population is not None:
                return shrink_groups(summaries, self.population, basis)
            intercept = spec.formula.intercept
            return solve_groups(summaries, fit_intercept=intercept, ridge=spec.ridge, basis=basis)

    def summaries(self, codes: Indices, records: Floats, terms: int = 0) -> GroupSummaries:
        untimed = records[:, :-1] if self.timed else records
        return GroupSummaries.from_records(
            codes, untimed, terms or self.design.width, self.spec.fading
        )

    def pooled(self, model: Model) -> GroupSummaries:
        """All the rows as one group."""
        assert model.statistics.groups is not None
        record, terms = model.statistics.groups.pooled[None], self.design.width
        return GroupSummaries.from_records(np.arange(1), record, terms, self.spec.fading)

    def pool(self, summaries: GroupSummaries) -> GroupSummaries:
        return unshifted(summaries, self.design.basis).pooled()

    def find(self, keys: Sequence[str]) -> GroupSummaries:
        return self.summaries(*self.look_up(keys))

    def look_up(self, keys: Sequence[str]) -> tuple[Indices, Floats]:
        """The indices of the keys that the model has, and their records. Keys are in order."""
        keys = keys if self.layers else []
        records = np.empty((len(keys), self.record_width(self.design.width)))
        wanted, found = dict(zip(keys, count())), np.zeros(len(keys), bool)
        for layer in reversed(self.layers):
            if found.all():
                break
            pages = _pages_for(layer, keys)
            codes = codes_in(wanted, keys_in(layer.pages.read("keys", pages)), -1)
            hits = np.flatnonzero((codes >= 0) & ~found[codes])
            page, within = np.divmod(hits, layer.page_groups)
            rows = np.array(pages, np.intp)[page] * layer.page_groups + within
            records[codes[hits]], found[codes[hits]] = self.records(layer, rows), True
        return np.flatnonzero(found), records[found]

    def records(self, layer: Layer, rows: Indices) -> Floats:
        """The records at these ascending rows of a layer, in the model's present terms."""
        terms, (page, within) = self.terms_in(layer), np.divmod(rows, layer.page_groups)
        records = np.empty((len(rows), self.record_width(terms)))
        pages = np.unique(page)
        for span in spans(len(pages), PAGES_AT_ONCE):
            some = pages[span]
            read = records_in(layer.pages.read("summaries", some.tolist()), records.shape[1])
            part = slice(*page.searchsorted([some[0], some[-1] + 1]))
            records[part] = read[some.searchsorted(page[part]) * layer.page_groups + within[part]]
        if layer.places is None:
            return records
        wide = self.summaries(rows, records, terms).widened(
            np.array(layer.places), self.design.width
        )
        return records_of(wide, records[:, -1] if self.timed else None)

    def keys_in_layers(self) -> Iterator[list[str]]:
        """A few pages at a time. A key may be in several layers."""
        for layer in self.layers:
            for pages in layer.stretches():
                yield keys_in(layer.pages.read("keys", pages))

    def keys_from(self, first: str, most: int) -> list[str]:
        """In order, from `first` or the one after it."""
        found, start = set[str](), key_order(first)
        for layer in self.layers:
            page = max(0, bisect_right(_firsts(layer), start, key=key_order) - 1)
            pages = layer.positions("keys")[page:][: most // layer.page_groups + 2]
            keys = keys_in(layer.pages.read("keys", pages))
            at = bisect_right(keys, start, key=key_order)
            found.update(islice(keys, at - (at > 0 and keys[at - 1] == first), at + most))
        return in_key_order(found)[:most]

    def walk(self) -> Iterator[tuple[list[str], GroupSummaries, GroupFits]]:
        """Every group in order of key, a batch at a time."""
        step, following = self.batch_groups, [""]
        while following:
            keys = self.keys_from(following[0], step + 1)
            keys, following = keys[:step], keys[step:]
            yield keys, (summaries := self.find(keys)), self.solve(summaries)

    def under(self, spec: Spec, places: Indices) -> "GroupTable":
        """The same groups in a model with more terms, among which these have those `places`."""
        layers = [
            layer.model_copy(update={"places": places[layer.places or slice(None)].tolist()})
            for layer in self.layers
        ]
        return replace(self, spec=spec, layers=layers)

    def to_merge(self, groups: int) -> Sequence[Layer]:
        """The newest layers, which are small beside a new one of so many groups.

        Merging them keeps the layers few. A group is rewritten about once for each doubling.
        """
        kept = len(self.layers)
        while kept and self.layers[kept - 1].groups < 2 * groups:
            kept -= 1
            groups += self.layers[kept].groups
        return self.layers[kept:]

    def with_groups(self, keys: list[str], records: Floats, fits: GroupFits) -> "GroupTable":
        """These replace any that have the same keys, which are in order."""
        small = self.to_merge(len(keys))
        others = set(chain.from_iterable(replace(self, layers=small).keys_in_layers()))
        newest = self._layer_of(keys, records, fits)
        if not others.issubset(keys):
            keys = in_key_order(others.union(keys))
            codes, records = replace(self, layers=[*small, newest]).look_up(keys)
            newest = self._layer_of(keys, records, self.solve(self.summaries(codes, records)))
        return replace(self, layers=[*self.layers[: len(self.layers) - len(small)], newest])

    def shifts_in(self, records: Floats) -> Floats:
        stop = records.shape[1] - self.timed
        return records[:, stop - self.centres : stop]

    def _layer_of(self, keys: list[str], records: Floats, fits: GroupFits) -> Layer:
        records, tied = records.astype("<f8", copy=False), np.flatnonzero(fits.relations.tied)
        lines = np.hstack([fits.theta, self.shifts_in(records)], dtype="<f8")
        ties = np.hstack([tied[:, None], fits.relation_table[tied]], dtype="<f8")
        step = max(1, _PAGE_BYTES // records[0].nbytes)
        cuts, starts = list(spans(len(keys), step)), range(step, len(keys), step)
        parts: dict[Part, list[bytes]] = {
            "firsts": [orjson.dumps(keys[::step])],
            "keys": [orjson.dumps(keys[cut]) for cut in cuts],
            "lines": [lines[cut].tobytes() for cut in cuts],
            "ties": [each.tobytes() for each in np.split(ties, tied.searchsorted(starts))],
            "summaries": [records[cut].tobytes() for cut in cuts],
        }
        pages = NewPages(parts)
        layer = Layer(digest=pages.digest(), size=pages.size, groups=len(keys), page_groups=step)
        return layer.reading_from(pages)


def _firsts(layer: Layer) -> list[str]:
    return keys_in(layer.whole("firsts")) if layer.groups > layer.page_groups else [""]


def _pages_for(layer: Layer, keys: Sequence[str]) -> Sequence[int]:
    """The pages that may hold them."""
    firsts = _firsts(layer)

    def page(key: str) -> int:
        return max(0, bisect_right(firsts, key_order(key), key=key_order) - 1)

    between = range(page(keys[0]), page(keys[-1]) + 1)
    return between if len(keys) >= len(between) else sorted(set(map(page, keys)))
