"""The checks that a stranger's groups must pass."""

from itertools import pairwise

import numpy as np
import orjson

from service.design.rows.keys import MAX_GROUPS, joined_key, key_order, key_parts
from service.model.bad_export import bad_export, require
from service.model.kinds.grouped.table import GroupTable, keys_in, records_in, tie_width
from service.model.layers import Layer, NewPages, Part
from service.model.model import Model
from solvers.groups import GroupSummaries, record_width
from solvers.linalg.arrays import Floats

_WRONG_SIZE = "its groups have the wrong size"
_UNSOUND = "its groups' statistics are damaged"


def check_groups(model: Model) -> None:
    """A layer that is stored already was checked with the version that brought it."""
    spec, groups, statistics = model.spec, model.parameters.groups, model.statistics.groups
    if groups is None or statistics is None or model.statistics.summary is None:
        raise bad_export("its groups are missing")
    require(
        spec.shrink == (statistics.population is not None)
        and not (spec.shrink and spec.ridge)
        and (spec.covariance, spec.loss) == ("ordinary", "squared"),
        "its options do not match its contents",
    )
    require(model.description.get("groups") == groups.count <= MAX_GROUPS, _WRONG_SIZE)
    try:
        table = GroupTable.of(model)
        population = table.population
        require(population is None or len(population.line) == table.design.width + 1, _WRONG_SIZE)
        width = record_width(table.design.width, bool(spec.fading))
        require(len(statistics.pooled) == width, _WRONG_SIZE)
        require((pooled := table.pooled(model)).is_sound(), _UNSOUND)
        table.solve(pooled)
        require(pooled.rows[0] == model.description["rows"], _WRONG_SIZE)
        for layer in groups.layers:
            _check_layer(table, layer)
    except (ValueError, IndexError):
        raise bad_export("its groups are damaged") from None
    if all(isinstance(layer.pages, NewPages) for layer in groups.layers):
        keys = {key for layer in groups.layers for key in keys_in(layer.whole("keys"))}
        require(len(keys) == groups.count, _WRONG_SIZE)


def _check_layer(table: GroupTable, layer: Layer) -> None:
    places, terms = layer.places or [], table.terms_in(layer)
    require(
        terms
        and layer.page_groups < 1 << 20
        and layer.groups <= MAX_GROUPS
        and places == sorted(set(places))
        and max(places, default=0) < table.design.width,
        "its groups do not match its terms",
    )
    is_new, step = isinstance(layer.pages, NewPages), layer.page_groups
    if isinstance(layer.pages, NewPages):
        counts = [len(each) for each in layer.pages.parts.values()]
        require(sorted(counts) == [1, *[len(layer.positions("keys"))] * 4], _WRONG_SIZE)
        _check_keys(table, layer)
    widths: dict[Part, int] = {
        "lines": terms + 1 + table.centres,
        "summaries": table.record_width(terms),
    }
    for some in layer.stretches() if is_new else [range(1)]:
        sizes = [min(step, layer.groups - position * step) for position in some]
        for part, width in widths.items():
            read = layer.pages.read(part, some)
            require([*map(len, read)] == [8 * width * size for size in sizes], _WRONG_SIZE)
            require(np.isfinite(records_in(read, width)).all(), "its groups are not finite")
        rows = some[0] * step + np.arange(sum(sizes))
        ties = [records_in([page], tie_width(terms)) for page in layer.pages.read("ties", some)]
        tied = np.concatenate(ties)
        require(np.isfinite(tied).all() and np.isin(tied[:, 0], rows).all(), _WRONG_SIZE)
        summaries = table.summaries(rows, records := table.records(layer, rows))
        require(summaries.is_sound(), _UNSOUND)
        lines = records_in(layer.pages.read("lines", some), widths["lines"])
        theta, shifts = np.hsplit(lines, [terms + 1])
        require(np.array_equal(shifts, table.shifts_in(records)), "its groups are damaged")
        _check_lines(table, summaries, theta, layer.places)


def _check_keys(table: GroupTable, layer: Layer) -> None:
    columns = len(table.spec.formula.reading.positions("group_by"))
    pages, step = list(map(orjson.loads, layer.whole("keys"))), layer.page_groups
    require(all(type(page) is list for page in pages), "its keys are damaged")
    keys = [key for page in pages for key in page]
    require(
        len(keys) == layer.groups
        and all(len(page) == step for page in pages[:-1])
        and {str} == set(map(type, keys))
        and orjson.loads(layer.whole("firsts")[0]) == keys[::step]
        and all(a < b for a, b in pairwise(map(key_order, keys))),
        "its keys are damaged",
    )
    for key in keys if columns > 1 else ():
        parts = key_parts(key, columns)
        require(len(parts) == columns and joined_key(parts) == key, "its keys are damaged")


def _check_lines(
    table: GroupTable, summaries: GroupSummaries, theta: Floats, places: list[int] | None
) -> None:
    """They must give the groups' rows the fitted values that solving them gives."""
    solved = table.solve(summaries).theta
    gaps = solved.copy()
    gaps[:, slice(None) if places is None else [0, *np.add(places, 1)]] -= theta
    factor, means = summaries.factor, summaries.mean.high * np.sqrt(summaries.weight)[:, None]
    ones = np.sqrt(summaries.weight)
    moved = np.abs(np.matvec(factor[:, :, :-1], gaps[:, 1:])).sum(axis=1)
    moved += np.abs(ones * gaps[:, 0] + np.vecdot(means[:, :-1], gaps[:, 1:]))
    norms = np.column_stack([ones, np.abs(factor).sum(axis=1) + np.abs(means)])
    sizes = np.vecdot(norms[:, :-1], np.abs(solved)) + norms[:, -1]
    require((moved <= 1e-6 * sizes).all(), "its groups' coefficients are not those of their rows")
