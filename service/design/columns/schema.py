"""What a model remembers about its columns."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

# A `code` is a category written as numbers.
Kind = Literal["number", "boolean", "date", "category", "code"]


class Stored(BaseModel):
    """Part of the stored model format: change it only with a new format version."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Schema(Stored):
    """How rows are read."""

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
    # The currency or percent sign that a number column had, or "duration".
    signs: dict[str, str] = {}
    log_target: bool = False

    @cached_property
    def has_dates(self) -> bool:
        return "date" in self.kinds.values()

    def kind(self, feature: str) -> Kind:
        return self.kinds.get(feature, "number")

    def is_categorical(self, feature: str) -> bool:
        return self.kinds.get(feature) in ("category", "code")
