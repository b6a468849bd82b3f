"""Refusing columns that cannot be categories, or whose levels look like mistakes."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from service.design.columns.schema import MISSING_LEVEL, Schema
from service.design.rows.keys import check_group_count
from service.design.rows.profile import Profile
from service.runtime.errors import TooLargeError, UnusableError, listing, quote, setting
from service.runtime.settings import Settings
from service.tables.formats.header import NUMBER

MOSTLY_DIFFERENT = 0.7
# Among codes like these, NA could well be North America or Namibia.
CAPITALS = re.compile("[A-Z]{2,4}")


def is_free_text(different: int, rows: int) -> bool:
    return rows >= 20 and different > MOSTLY_DIFFERENT * rows


def na_among_codes(names: list[str], example: str) -> str:
    return (
        f"In {listing(names)}, NA stands among codes such as {quote(example)}. Give not_missing=NA "
        "if it is a code too, or else missing_values=NA if it marks a gap."
    )


def confirm_categories(schema: Schema, profile: Profile, guessed: Mapping[str, bool]) -> None:
    """Columns are judged on their first rows. Refuse if all the rows tell another story."""
    for position, labels in profile.levels.items():
        name = schema.name_at(position)
        if position >= len(schema.features) or name not in guessed or schema.kind(name) == "code":
            continue
        words = [
            label for label in labels if not NUMBER.fullmatch(label) and label != MISSING_LEVEL
        ]
        if 2 * len(words) < len(labels):
            fault = (
                f"but also {listing(sorted(words), 5)}. Add those to missing_values"
                if words
                else "in a doubtful form. Give decimal or thousands"
            )
            raise UnusableError(
                "not_a_number",
                f"Column {quote(name)} holds numbers, {fault}, or list the column in categorical.",
            )
        if not guessed[name] and is_free_text(len(labels), profile.rows):
            raise UnusableError(
                "free_text",
                f"Nearly all the values of {quote(name)} differ, so it is hardly a category. "
                "List it in exclude, or in categorical.",
            )


def check_look_alikes(name: str, old: list[str], new: Collection[str]) -> None:
    """Refuse a new level that is probably another one, typed a little differently."""

    def plain(label: str) -> str:
        wide = label if label.isascii() else unicodedata.normalize("NFKC", label)
        return wide.casefold().removesuffix(".")

    first = {plain(label): label for label in old} if new else {}
    for label in sorted(new):
        if (twin := first.setdefault(plain(label), label)) != label:
            raise UnusableError(
                "level_case",
                f"Column {quote(name)} has the levels {quote(twin)} and {quote(label)}, which "
                "differ only in letter case, letter width or a last dot. Make them alike, or, if "
                f"they do differ, fit with {setting('categorical', name)}.",
            )


def check_levels(schema: Schema, profile: Profile, settings: Settings) -> None:
    for position in schema.positions("group_by"):
        check_group_count(len(profile.keys[position].texts))
    for position, labels in profile.levels.items():
        if len(labels) > settings.max_levels:
            raise TooLargeError(
                "too_many_levels",
                f"Column {quote(schema.name_at(position))} has over {settings.max_levels:,} "
                "levels. Exclude it, or raise FITLINE_MAX_LEVELS.",
            )
