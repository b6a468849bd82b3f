"""What a model remembers about its columns."""

from functools import cached_property
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from service.tables.cells.spelling import CodeMarks

# A `code` is a category written as numbers.
Kind = Literal["number", "boolean", "date", "category", "code"]
# The option that names a column which is read besides the features.
Use = Literal["group_by", "absorb", "exposure_column", "cluster", "time_column"]
KEY_USES: tuple[Use, ...] = ("group_by", "absorb", "cluster")
_TRAINING_USES = ("cluster", "time_column")
CalendarPart = Literal["hour", "weekday", "month", "hour_of_week"]
CALENDAR_PARTS: tuple[str, ...] = get_args(CalendarPart)
# What a gap in a category becomes, under missing=impute.
MISSING_LEVEL = "(missing)"


class Stored(BaseModel):
    """Part of the stored model format: change it only with a new format version."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Extra(Stored):
    use: Use
    name: str
    kind: Kind


class Derived(Stored):
    """A column that a formula computes from the features. Its position follows a chunk's."""

    name: str
    # Arithmetic in postfix order: constants, operations, and features by position, such as "$0".
    steps: list[float | str] = Field(min_length=1)
    # This makes it a category: of that part of a date, or of a number's values.
    part: CalendarPart | Literal["value"] | None = None

    @property
    def sources(self) -> list[int]:
        return sorted({int(s[1:]) for s in self.steps if isinstance(s, str) and s[0] == "$"})


class Schema(Stored):
    """How rows are read. A chunk has a column for each feature, and then for each extra."""

    features: list[str]
    target: str
    # Numbers are left out, since there may be 100,000 of them.
    kinds: dict[str, Kind] = {}
    date_formats: dict[str, str] = {}
    # Listed in `categorical`, and so allowed levels that differ only in letter case.
    declared: list[str] = []
    weight_column: str | None = None
    missing_values: list[str] = []
    # For each category, the usual gap words that are levels in it.
    not_missing: dict[str, list[str]] = {}
    ignore_suffixes: list[str] = []
    # The marks of the training text. They bind later text only if it had thousands marks.
    decimal: Literal[".", ","] | None = None
    thousands: Literal[",", ".", " ", "'"] | None = None
    # For the categories and keys of numbers that had commas, or stood among decimal commas. One
    # text must be one value in every request, whatever marks its other columns show.
    code_marks: dict[str, CodeMarks] = {}
    # The currency or percent sign that a number column had, or "duration".
    signs: dict[str, str] = {}
    log_target: bool = False
    # Of a yes/no target: the values that are read as 0 and as 1.
    outcomes: list[str] = Field(default_factory=list)
    # Whether the target is a count, and so cannot be negative.
    counts: bool = False
    # Those that only training reads come last. A name may be a feature too, or have two uses.
    extras: list[Extra] = Field(default_factory=list)
    # With extras: the order of all these columns in a row that has no names.
    order: list[str] = Field(default_factory=list)
    # The zone of calendar terms, and of any time that names no zone.
    timezone: str = "UTC"
    derived: list[Derived] = Field(default_factory=list)
    # Features that a formula names, but that its dot does not mean: dates, ids and the like.
    outside_dot: list[str] = Field(default_factory=list)
    # Categories that are only in products, by position. No column's mean gives their mix of levels.
    only_multiplied: list[int] = Field(default_factory=list)
    # Whether a gap in a feature is filled.
    imputes: bool = False

    @property
    def columns(self) -> list[str]:
        """The name of each column of a chunk."""
        return [*self.features, *(e.name for e in self.extras)] if self.extras else self.features

    @property
    def inputs(self) -> list[str]:
        """The columns that a table must have, besides any target and weights."""
        return self.order if self.extras else self.features

    @cached_property
    def has_dates(self) -> bool:
        return "date" in self.kinds.values()

    @property
    def derived_by_position(self) -> dict[int, Derived]:
        return dict(enumerate(self.derived, len(self.features) + len(self.extras)))

    def positions(self, *uses: Use) -> list[int]:
        """Of the extras that have these uses, among a chunk's columns."""
        return [j for j, each in enumerate(self.extras, len(self.features)) if each.use in uses]

    def first_readings(self) -> dict[int, int]:
        """For each key column's position, the first with the same values: one may have two uses."""
        first: dict[tuple[str, Kind], int] = {}
        keys = self.positions(*KEY_USES)
        return {j: first.setdefault((self.name_at(j), self.kind_at(j)), j) for j in keys}

    def columns_for(self, use: Use) -> list[str]:
        return [each.name for each in self.extras if each.use == use]

    def name_at(self, position: int) -> str:
        if position < len(self.features):
            return self.features[position]
        others: list[Extra | Derived] = [*self.extras, *self.derived]
        return others[position - len(self.features)].name

    def kind_at(self, position: int) -> Kind:
        extra = position - len(self.features)
        return self.kind(self.features[position]) if extra < 0 else self.extras[extra].kind

    def for_prediction(self) -> "Schema":
        extras = [each for each in self.extras if each.use not in _TRAINING_USES]
        if len(extras) == len(self.extras):
            return self
        needed = {*self.features, *(each.name for each in extras)}
        order = [name for name in self.order if name in needed] if extras else []
        return self.model_copy(update={"extras": extras, "order": order})

    def kind(self, feature: str) -> Kind:
        return self.kinds.get(feature, "number")

    def is_categorical(self, feature: str) -> bool:
        return self.kinds.get(feature) in ("category", "code")
