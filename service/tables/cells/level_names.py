"""When two spellings are one level of a category."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Context, Decimal
from functools import cached_property
from typing import Any

from service.runtime.errors import UnusableError, quote
from service.tables.cells.spelling import BOOLEANS

_NUMBER = re.compile(r"[-+]?(\d{1,60}\.?\d{0,60}|\.\d{1,60})([eE][-+]?\d{1,2})?", re.ASCII)
_WHOLE = re.compile(r"[-+]?\d+(\.0*)?")
_PADDED = re.compile(r"0\d{3,}")
_EXACT = Context(prec=130)


class Unspelled(str):
    """The label of a cell that came as a number, which cannot tell 3.10 from 3.1."""


def plain_number(label: str) -> str | None:
    """The shortest spelling without an exponent, if the label is a number."""
    if not _NUMBER.fullmatch(label):
        return None
    return format(Decimal(label).normalize(_EXACT) or Decimal(0), "f")


def _meaning(label: str, coded: bool) -> Any:
    if label[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(label)
    if label.lower() in BOOLEANS:
        return label.lower()
    return plain_number(label) if coded else None


def _new_levels(labels: Iterable[str], *, coded: bool, keep_zeros: bool) -> set[str]:
    """1, 01 and 1.0 are one level. 3.10 is 3.1, unless both occur: then they are versions."""
    levels = set(labels)
    if len(levels) < 10 and all(label.lower() in BOOLEANS for label in levels):
        return set(map(str.lower, levels))
    if not coded:
        return levels
    spellings: dict[str, set[str]] = {}
    for label in levels:
        spellings.setdefault(plain_number(label) or label, set()).add(label)
    levels = set()
    for number, alike in spellings.items():
        if len(alike) > 1:
            kinds = {number if _WHOLE.fullmatch(label) else label for label in alike}
            levels |= kinds
        else:
            [label] = alike
            levels.add(label if keep_zeros and _PADDED.fullmatch(label) else number)
    return levels


class LevelIndex:
    """Finds later rows' levels among a model's: by text first, and then by what the text means."""

    def __init__(self, labels: list[str], *, coded: bool) -> None:
        self.labels, self._coded = labels, coded
        self.by_text = {label: code for code, label in enumerate(labels)}

    def codes(self, labels: Sequence[str]) -> list[int]:
        """A level that the model lacks gets the code after the last."""
        codes: list[Any] = list(map(self.by_text.get, labels))
        if None not in codes:
            return codes
        return [self._near(text) if c is None else c for text, c in zip(labels, codes, strict=True)]

    def added(self, labels: Iterable[str], *, keep_zeros: bool) -> set[str]:
        """The levels that it takes, besides these, to give each of the labels one."""
        if not self.labels:
            return _new_levels(labels, coded=self._coded, keep_zeros=keep_zeros)
        labels = list(labels)
        codes = dict(zip(labels, self.codes(labels), strict=True))
        unseen = {label for label, code in codes.items() if code == len(self.labels)}
        first: dict[int, str] = {}
        for label in sorted(codes.keys() - unseen) if self._coded else ():
            twin = first.setdefault(codes[label], label)
            if len(_new_levels([twin, label], coded=True, keep_zeros=False)) > 1:
                raise UnusableError(
                    "level_case",
                    f"The new rows hold {quote(twin)} and {quote(label)}, which the model knows "
                    "as one level. Make them alike or, if they differ, fit afresh on all the rows.",
                )
        # 3.100, where 3.1 and 3.10 are both levels, can only be a third.
        doubtful = {label for label in unseen if _meaning(label, self._coded) in self._by_meaning}
        return doubtful | _new_levels(unseen - doubtful, coded=self._coded, keep_zeros=keep_zeros)

    def spellings(self, labels: Iterable[str], earlier: Mapping[str, str]) -> dict[str, str]:
        """How training text wrote each level that has a fraction. These labels all have a level.

        A fit of all the rows would keep 3.10 apart from 3.1, so later rows may not mix the two.
        """
        dotted = (label for label in labels if "." in label and not isinstance(label, Unspelled))
        texts = sorted(text for text in dotted if "." in (plain_number(text) or ""))
        found = dict(earlier)
        for text, code in zip(texts, self.codes(texts), strict=True):
            twin = found.setdefault(self.labels[code], text)
            if twin != text and twin.rstrip("0") == text.rstrip("0"):
                raise UnusableError(
                    "level_case",
                    f"The new rows hold {quote(text)}, which the model cannot tell from its "
                    f"{quote(twin)}. Write it that way or, if they differ, fit afresh on all the "
                    "rows.",
                )
        return found

    def _near(self, label: str) -> int:
        meaning = _meaning(label, self._coded)
        if _WHOLE.fullmatch(label) and meaning in self.by_text:
            return self.by_text[meaning]
        return self._by_meaning.get(meaning, len(self.labels))

    @cached_property
    def _by_meaning(self) -> dict[Any, int]:
        codes: dict[Any, int] = {}
        for code, label in enumerate(self.labels):
            if (meaning := _meaning(label, self._coded)) is not None:
                codes[meaning] = len(self.labels) if meaning in codes else code
        return codes

    @cached_property
    def by_value(self) -> dict[Any, int]:
        """The codes of the Python values that need no reading: the labels, and small integers."""
        numbers = [*filter(None, map(plain_number, self.labels))] if self._coded else []
        whole = [number for number in numbers if len(number) < 16 and "." not in number]
        found = zip(map(int, whole), self.codes(whole), strict=True)
        return self.by_text | {key: code for key, code in found if code < len(self.labels)}
