"""The groups of a grouped model, in layers that its versions share.

A layer never changes. It holds some groups in order of key, cut into pages. An append adds a layer
of the groups that it touched, and those hide their copies in the older layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, PrivateAttr
from xxhash import xxh3_128

from service.design.columns.schema import Stored
from service.model.packed import Packed

# `firsts` is a single page, which lists the first key of each page of the other parts.
Part = Literal["firsts", "keys", "lines", "summaries"]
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

    def whole(self, part: Part) -> list[bytes]:
        return self._pages.read(part, self.positions(part))


class Groups(Stored):
    count: PositiveInt
    # Oldest first. Each has at least twice the groups of the next.
    layers: list[Layer] = Field(min_length=1, max_length=32)


class GroupStatistics(Stored):
    """Totals over the groups, which an append corrects for those that it touches."""

    squared_error: NonNegativeFloat
    # The groups whose rows leave a coefficient open.
    undetermined: NonNegativeInt
    effective_rows: NonNegativeFloat
    # All the rows as one group's record.
    pooled: Packed
    # With shrink: the mean line and the variances.
    population: Packed | None = None
