"""Refusing an export whose parts do not agree."""

from service.runtime.errors import UnusableError


def bad_export(reason: str) -> UnusableError:
    return UnusableError(
        "invalid_model", f"This is not a usable export: {reason}. Export the model again."
    )


def require(holds: object, reason: str) -> None:
    if not holds:
        raise bad_export(reason)
