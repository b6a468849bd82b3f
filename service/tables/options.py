"""Checking a request's options, from its JSON body and its query string."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from fitline.options import Options
from service.runtime.errors import UnusableError, quote, suggestion

Chosen = TypeVar("Chosen", bound=Options)

_NAME_RULE = "use up to 128 letters, digits, dots, dashes and underscores, a letter or digit first"
_PATTERNS = {
    "name": _NAME_RULE,
    "model": "write name, name@3 or name@alias",
    "models": "write name, name@3 or name@alias, and in a query string repeat models for each",
    "separator": "use one ASCII character other than a quote",
}


def read_options(
    kind: type[Chosen], body: dict[str, Any], pairs: Sequence[tuple[str, str]] = ()
) -> Chosen:
    """`pairs` come from the query string or a form, where lists repeat their key."""
    # Generated clients send null or an empty list for what was never set.
    if None in body.values() or [] in body.values():
        body = {k: v for k, v in body.items() if not _is_unset(kind, k, v)}
    if not pairs:
        return _validate(kind, body)
    lists: dict[str, list[str]] = {}
    for key, value in pairs:
        lists.setdefault(key, []).append(value)
    given: dict[str, list[Any]] = {key: [value] for key, value in body.items()}
    for key, values in lists.items():
        given.setdefault(key, []).extend([values] if key in kind.list_options() else set(values))
    first = {key: values[0] for key, values in given.items()}
    options = _validate(kind, first)
    for key, values in given.items():
        if any(_validate(kind, first | {key: value}) != options for value in values[1:]):
            raise given_twice(key)
    return options


def _is_unset(kind: type[Options], name: str, value: Any) -> bool:
    return (
        name in kind.model_fields if value is None else name in kind.list_options() and value == []
    )


def given_twice(name: str) -> UnusableError:
    return UnusableError(
        "conflicting_option", f"{name} is given twice, with different values. Give it once."
    )


def unknown_option(name: str, known: Sequence[str], hint: str | None = None) -> UnusableError:
    remedy = hint or suggestion(name, known).strip() or "See /docs."
    return UnusableError("unknown_option", f"There is no option {quote(name)} here. {remedy}")


def _validate(kind: type[Chosen], values: dict[str, Any]) -> Chosen:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False, include_context=False)
    fault = min(faults, key=lambda each: each["type"] != "extra_forbidden")
    name = str(fault["loc"][0]) if fault["loc"] else ""
    if fault["type"] == "extra_forbidden":
        raise unknown_option(name, [*kind.model_fields, "X", "y", "records", "weights"])
    if fault["type"] == "missing":
        raise UnusableError(
            "missing_option", f"Give {name}, in the JSON body or in the query string."
        )
    rule = _PATTERNS.get(name) if fault["type"] == "string_pattern_mismatch" else None
    # Pydantic writes a limit such as 1e200 out in full.
    rule = rule or re.sub(r"\d{16,}", lambda digits: f"{float(digits[0]):g}", fault["msg"])
    raise UnusableError("invalid_option", f"{name}: {rule}.")
