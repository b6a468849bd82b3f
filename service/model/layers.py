"""The groups of a grouped model, in layers that its versions share.

A layer never changes. It holds some groups in order of key, cut into pages. An append adds a layer
of the groups that it touched, and those hide their copies in the older layers.
"""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self, get_args

import orjson
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, PrivateAttr
from xxhash import xxh3_128

from service.design.columns.schema import Stored
from service.model.bad_export import require
from service.model.packed import Packed
from solvers.linalg.threads import spans

PAGES_AT_ONCE = 128

# `firsts` is a single page, which lists the first key of each page of the other parts.
# A prediction loads `keys`, `lines` and `ties`. Only groups with relations among their terms have a
# tie: their row in the layer, and then the record of those relations.
Part = Literal["firsts", "keys", "lines", "ties", "summaries"]
PARTS: tuple[Part, ...] = get_args(Part)


class Pages(Protocol):
    def read(self, part: Part, positions: Sequence[int]) -> list[bytes]:
        """The positions ascend."""


@dataclass(frozen=True)
class NewPages:
    """In memory, and not stored yet."""

    parts: dict[Part, list[bytes]]

    def read(self, part: Part, positions: Sequence[int]) -> list[bytes]:
        return [self.parts[part][position] for position in positions]

    @property
    def size(self) -> int:
        return sum(len(page) for pages in self.parts.values() for page in pages)

    def digest(self) -> str:
        hashed = xxh3_128()
        for part in PARTS:
            for page in self.parts[part]:
                hashed.update(b"%d:" % len(page))
                hashed.update(page)
        return hashed.hexdigest()


class Layer(Stored):
    digest: str = Field(pattern="^[0-9a-f]{32}$")
    size: PositiveInt
    groups: PositiveInt
    page_groups: PositiveInt
    # Where its terms are among the model's, if an append has added terms since.
    places: list[NonNegativeInt] | None = None
    _pages: Pages = PrivateAttr()

    @property
    def pages(self) -> Pages:
        return self._pages

    def reading_from(self, pages: Pages) -> Self:
        self._pages = pages
        return self

    def positions(self, part: Part) -> range:
        return range(1 if part == "firsts" else -(-self.groups // self.page_groups))

    def stretches(self) -> Iterator[range]:
        """The positions of its pages, a few at a time."""
        pages = self.positions("keys")
        return (pages[span] for span in spans(len(pages), PAGES_AT_ONCE))

    def whole(self, part: Part) -> list[bytes]:
        return self._pages.read(part, self.positions(part))


def exported(layers: Sequence[Layer]) -> bytes:
    """A JSON object with the pages of each, in base64; or nothing, if there are none."""

    def member(layer: Layer) -> bytes:
        parts = {part: [b64encode(page).decode() for page in layer.whole(part)] for part in PARTS}
        return b'"%b":%b' % (layer.digest.encode(), orjson.dumps(parts))

    return b"{%b}" % b",".join(map(member, layers)) if layers else b""


def give_pages(
    layers: Sequence[Layer],
    sent: Mapping[str, dict[Part, list[bytes]]],
    earlier: Mapping[str, Layer],
) -> None:
    """Each layer's are in the export, or are those of an `earlier` one."""
    require(len({layer.digest for layer in layers}) == len(layers), "its groups repeat")
    for layer in layers:
        if twin := earlier.get(layer.digest):
            same = (twin.groups, twin.page_groups) == (layer.groups, layer.page_groups)
            require(same, "its groups have the wrong size")
            layer.reading_from(twin.pages)
            continue
        pages = NewPages(sent.get(layer.digest, {}))
        require(pages.parts.keys() == set(PARTS), "its groups are missing")
        require(
            (pages.digest(), pages.size) == (layer.digest, layer.size), "its groups are damaged"
        )
        layer.reading_from(pages)


class Groups(Stored):
    count: PositiveInt
    # Oldest first. Each has at least twice the groups of the next.
    layers: list[Layer] = Field(min_length=1, max_length=32)


class GroupStatistics(Stored):
    """Totals over the groups, which an append corrects for those that it touches."""

    squared_error: NonNegativeFloat
    # The groups whose rows leave a coefficient open.
    undetermined: NonNegativeInt
    # All the rows as one group's record.
    pooled: Packed
    # With half_life: how far taking old rows out of these may have magnified their rounding.
    growth: float = Field(1.0, ge=1)
    # With shrink: the mean line and the variances.
    population: Packed | None = None
