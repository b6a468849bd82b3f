"""Warnings that go out with a reply."""

from typing import TypeAlias

Notice: TypeAlias = dict[str, str]


def notice(code: str, message: str) -> Notice:
    return {"code": code, "message": message}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
