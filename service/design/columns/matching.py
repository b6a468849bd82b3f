"""Finding the columns that a request means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from service.design.columns.schema import Schema
from service.runtime.errors import UnusableError, listing, quote, suggestion
from service.tables.formats.header import NUMBER
from service.tables.names import clean_name, folded
from service.tables.table import Table


class Names:
    """Looks names up exactly and then, if that leaves one match, in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [clean_name(name) for name in names]
        self._exact = _positions(self.names)

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        return _positions([name.casefold() for name in self.names])

    def find(self, name: str) -> int | None:
        exact = self._exact.get(name) or self._exact.get(clean_name(name))
        matches = exact or self._folded.get(folded(name), [])
        if len(matches) > 1:
            raise UnusableError(
                "duplicate_columns",
                f"Columns {matches[0] + 1} and {matches[1] + 1} are both named {quote(name)}. "
                "Rename or remove one.",
            )
        return matches[0] if matches else None

    def require(self, name: str, role: str) -> int:
        index = self.find(name)
        if index is None:
            raise UnusableError(
                "unknown_column",
                f"There is no column {quote(name)} ({role}).{suggestion(name, self.names)} "
                f"The columns are {listing(self.names)}.{self._header_hint(name)}",
            )
        return index

    def _header_hint(self, name: str) -> str:
        if name == "x0":
            return " To match them by position, give header=true, or send rows without names."
        if 2 * sum(bool(NUMBER.fullmatch(each)) for each in self.names) > len(self.names):
            return " If that is a row of data, name every column with columns."
        return ""


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        positions.setdefault(name, []).append(index)
    return positions


@dataclass(frozen=True)
class Binding:
    """Where a schema's columns are in one table."""

    # One for each column of a chunk.
    features: Sequence[int]
    target: int | None = None
    weight: int | None = None


def bind(
    schema: Schema, table: Table, target: str | None = None, weight: str | None = None
) -> Binding:
    """`target` and `weight` name the columns to read besides the features, if any."""
    inputs = schema.inputs
    count = len(inputs)
    if table.names is not None:
        names = Names(table.names)
        role = "a feature of the model" + "; send null for a gap" * schema.imputes
        binding = Binding(
            [names.require(feature, role) for feature in schema.features]
            + [names.require(each.name, f"the model's {each.use}") for each in schema.extras],
            None if target is None else names.require(target, "the target"),
            None if weight is None else names.require(weight, "the weights"),
        )
        if len(set(binding.features)) < count:
            raise UnusableError(
                "unknown_column",
                "Some features differ only in letter case, and one column matches two of them. "
                f"Send all of {listing(inputs)}.",
            )
        return binding
    if weight is not None:
        raise UnusableError(
            "unknown_column",
            f"Weights come from the column {quote(weight)}, but these rows have no names. "
            "Name them with columns, or send weights.",
        )
    if table.width != count + (target is not None):
        raise UnusableError(
            "wrong_width",
            f"The rows have {table.width:,} values, but the model takes {count:,} "
            f"({listing(inputs, 12)}){', then the target' if target else ''}. "
            "Send those in that order, or name the columns.",
        )
    places = list(map(inputs.index, schema.columns)) if schema.extras else range(count)
    return Binding(places, None if target is None else count)
