"""Refusals. Each has a stable code and a detail that names the cause and the remedy."""

import difflib
from collections.abc import Sequence
from typing import Self


class ServiceError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail

    def __str__(self) -> str:
        return self.detail

    def within(self, place: str) -> Self:
        return type(self)(self.code, f"{place}: {self.detail}")


class MalformedError(ServiceError):
    """The bytes are not what their format says."""


class UnauthenticatedError(ServiceError):
    pass


class ForbiddenError(ServiceError):
    pass


class NotFoundError(ServiceError):
    pass


class StalledError(ServiceError):
    pass


class ConflictError(ServiceError):
    pass


class TooLargeError(ServiceError):
    pass


class UnsupportedError(ServiceError):
    pass


class UnusableError(ServiceError):
    """Well-formed data or options that cannot work."""


class UnavailableError(ServiceError):
    """Worth retrying unchanged."""


class AbandonedError(Exception):
    """Nobody is waiting for the answer any more."""


class RowError(Exception):
    """Raised where only a row's index in its batch is known; `at` makes it a refusal."""

    def __init__(self, code: str, index: int, detail: str, column: str | None = None) -> None:
        super().__init__(code, index, detail, column)
        self.code, self.index, self.detail, self.column = code, index, detail, column

    def at(self, rows_before: int) -> UnusableError:
        place = f"Row {rows_before + self.index + 1}"
        if self.column is not None:
            place += f", column {quote(self.column)}"
        return UnusableError(self.code, f"{place}: {self.detail}")


class EndOfTableError(RowError):
    """A row that may be where the table has ended."""

    def at(self, rows_before: int) -> UnusableError:
        error, above = super().at(rows_before), rows_before + self.index
        advice = f" If the table ends above it, give last_row={above}." * bool(above)
        return UnusableError(error.code, error.detail + advice)


def quote(value: object, limit: int = 60) -> str:
    text = str(value)
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")


def setting(option: str, value: object) -> str:
    """Advice that can be pasted, such as `not_missing=NA` or `separator=' '`."""
    text = str(value)
    return f"{option}={text if text.isidentifier() and len(text) < 60 else quote(text)}"


def listing(values: Sequence[object], limit: int = 25) -> str:
    shown = ", ".join(quote(value, 50) for value in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def suggestion(word: str, choices: Sequence[str]) -> str:
    folded = {choice.casefold()[:100]: choice for choice in choices[:2000]}
    nearest = difflib.get_close_matches(word.casefold()[:100], folded, n=1)
    return f" Did you mean {quote(folded[nearest[0]])}?" if nearest else ""
