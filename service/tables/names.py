"""Names of columns and levels: what makes two alike, and the `columns` option."""

import unicodedata
from collections.abc import Sequence

from service.runtime.errors import UnusableError


def clean_name(name: str) -> str:
    """Outer spaces and the Unicode form of accents mean nothing, in a name or a level."""
    return name.strip() if name.isascii() else unicodedata.normalize("NFC", name).strip()


def folded(name: str) -> str:
    return clean_name(name).casefold()


def given_names(columns: list[str] | None, width: int) -> list[str] | None:
    if columns is not None and len(columns) != width:
        raise UnusableError(
            "wrong_width",
            f"columns has {len(columns):,} names, but the rows have {width:,} values. "
            "Give one name for each column.",
        )
    return columns


def check_named_once(names: Sequence[str] | None, columns: list[str] | None) -> None:
    if columns is not None and [*map(folded, columns)] != [*map(folded, names or ())]:
        raise UnusableError(
            "conflicting_option",
            "columns is for rows without names, and these have them. To choose some, use features.",
        )
