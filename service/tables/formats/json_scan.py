"""Parsing a large JSON object a piece at a time.

One call on the whole body would hold the GIL for seconds and take ten times its size in memory.
So long arrays are cut between elements, and a library parses each piece. A cut is only a
guess, which the parser checks: a piece cut inside a string or an element cannot parse.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import orjson
import simdjson

from service.runtime.errors import (
    MalformedError,
    RowError,
    ServiceError,
    TooLargeError,
    UnusableError,
    quote,
)
from service.runtime.settings import MIB
from service.tables.table import Source
from service.tables.text import BOM, text_start
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import checkpoint

Piece: TypeAlias = "list[Any] | Floats"
# By key: a function for each piece of a long array, an object's layout, or [the layout] of the
# objects in a short array. Other values are parsed whole.
Layout: TypeAlias = "dict[str, Callable[[Piece], Any] | Layout | list[Layout]]"

SMALL_BYTES = 4096
MAX_VALUE_BYTES = 8 * MIB
_PIECE_BYTES = 512 * 1024
# Up to this size a body is read at once, which makes the many short reads slices.
_HELD_BYTES = MIB
_MAX_MEMBERS = 10_000
_SPACE = b" \t\r\n"
_AFTER_ELEMENT = re.compile(r"[ \t\r\n]*([,\]])[ \t\r\n]*")
_CLOSERS = {ord("["): b"]", ord("{"): b"}"}
# A number that stands in for a null. Text that really holds it is left alone.
_MARK, _MARK_TEXT = 9e22, b" 9e22 "

_decoder = json.JSONDecoder()


class Pieces(list[Any]):
    """What a layout's function made of each piece of an array."""


def parse(source: Source, layout: Layout) -> dict[str, Any]:
    if source.size > SMALL_BYTES:
        return _Scanner(source).document(layout)
    document = loads(source.read(0, source.size).removeprefix(BOM))
    if type(document) is not dict:
        raise _not_an_object()
    return apply_layout(document, layout)


def loads(data: bytes, offset: int = 0) -> Any:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise _malformed(error.msg, offset + error.pos, data[error.pos : error.pos + 9]) from None
    return checked_for_repeats(data, value)


def checked_for_repeats(data: bytes, value: Any) -> Any:
    """orjson keeps the last value of a repeated key. Then a colon has gone missing."""
    colons, objects = count_byte(data, b":"), value if type(value) is list else (value,)
    try:
        keys = sum(map(dict.__len__, objects))
        if colons == keys or (len(data) >= SMALL_BYTES and _colons_after_keys(data) == keys):
            return value
    except TypeError:  # Only flat objects, and lists of them, are counted that quickly.
        pass
    try:
        escaped = data.count(b"\\u003a") + data.count(b"\\u003A") if b"\\" in data else 0
        if colons and colons + escaped != count_byte(orjson.dumps(value), b":"):
            json.loads(data, object_pairs_hook=_without_repeats)
    except orjson.JSONEncodeError:  # Nested too deeply to be of any use.
        pass
    return value


def _colons_after_keys(data: bytes) -> int:
    """At most: those after a quote or white space, which leaves out the colons of times."""
    octets = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero((octets[1:] == ord(":")) & (octets[:-1] <= ord('"'))))


def count_byte(data: bytes | bytearray, byte: bytes) -> int:
    if len(data) < SMALL_BYTES:
        return data.count(byte)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))  # Ten times as fast.


def _without_repeats(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found and (isinstance(value, Pieces) or repr(found[key]) != repr(value)):
            raise UnusableError(
                "conflicting_option",
                f"{quote(key)} is given twice in one object, with different values. Give it once.",
            )
        found[key] = value
    return found


def apply_layout(document: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Give an object that was parsed whole the form that scanning it would have."""
    for key in document.keys() & layout.keys():
        value, rule = document[key], layout[key]
        if isinstance(rule, dict):
            if type(value) is dict:
                apply_layout(value, rule)
        elif type(value) is list and isinstance(rule, list):
            document[key] = [apply_layout(v, rule[0]) if type(v) is dict else v for v in value]
        elif type(value) is list and callable(rule):
            document[key] = _convert(rule, iter([value] if value else []))
    return document


def _convert(rule: Callable[[Piece], Any], pieces: Iterator[Piece]) -> Pieces:
    converted, before = Pieces(), 0
    for piece in pieces:
        try:
            converted.append(rule(piece))
        except RowError as error:
            raise error.at(before) from None
        before += len(piece)
    return converted


def _malformed(reason: str, position: int, found: bytes = b"") -> ServiceError:
    if "depth" in reason or "recursion" in reason:
        return TooLargeError("too_deep", "The JSON is nested too deeply. Rows are flat lists.")
    if re.match(rb"-?(NaN|Inf)", found):
        reason = "JSON has no NaN or Infinity; send null for a gap"
    return MalformedError(
        "malformed_json", f"The body is not JSON, near byte {position}: {reason}."
    )


def _not_an_object() -> MalformedError:
    return MalformedError(
        "malformed_json", 'The body must be a JSON object, such as {"X": [[1], [2]], ...}.'
    )


class _Scanner:
    def __init__(self, source: Source) -> None:
        self._at, self._members = text_start(source), 0
        self._read: Callable[[int, int], bytes] = source.read
        if source.size <= _HELD_BYTES:
            whole = source.read(0, source.size)
            self._read = lambda offset, length: whole[offset : offset + length]

    def document(self, layout: Layout) -> dict[str, Any]:
        if self._peek() != b"{":
            raise _not_an_object()
        document = self._object(layout)
        if self._peek():
            raise _malformed("there is more after the object", self._at)
        return document

    def _peek(self) -> bytes:
        """Skip white space and return the next byte, if any."""
        if (first := self._read(self._at, 1)) not in _SPACE:
            return first
        size = 64
        while window := self._read(self._at, size):
            rest = window.lstrip(_SPACE)
            self._at += len(window) - len(rest)
            if rest:
                return rest[:1]
            size = _PIECE_BYTES
        return b""

    def _take(self, allowed: bytes) -> bytes:
        found = self._peek()
        if not found or found not in allowed:
            raise _malformed(f"expected {' or '.join(allowed.decode())}", self._at)
        self._at += 1
        return found

    def _items(self, brackets: bytes) -> Iterator[None]:
        self._take(brackets[:1])
        more = self._peek() != brackets[1:] or not self._take(brackets[1:])
        while more:
            self._members += 1
            if self._members > _MAX_MEMBERS:
                raise TooLargeError("too_many_members", "The JSON object has too many members.")
            yield
            more = self._take(b"," + brackets[1:]) == b","

    def _object(self, layout: Layout) -> dict[str, Any]:
        members = []
        for _ in self._items(b"{}"):
            if self._peek() != b'"':
                raise _malformed("expected a quoted name", self._at)
            key = self._value(None)
            self._take(b":")
            members.append((key, self._value(layout.get(key))))
        return _without_repeats(members)

    def _value(self, rule: Any) -> Any:
        first = self._peek()
        if first == b"{" and isinstance(rule, dict):
            return self._object(rule)
        if first == b"[" and isinstance(rule, list):
            return [self._value(rule[0]) for _ in self._items(b"[]")]
        if first == b"[" and callable(rule):
            return _convert(rule, self._pieces())
        return self._widening(self._whole_value, 512)

    def _widening(self, attempt: Callable[[bytes], Any], size: int) -> Any:
        """Try on ever more bytes, until they hold a whole value or the fault is real."""
        while True:
            window = self._read(self._at, size)
            try:
                return attempt(window)
            except RecursionError:
                raise _malformed("depth", self._at) from None
            except json.JSONDecodeError as error:
                cut_short = error.pos > size - 16 or "Unterminated" in error.msg
                if len(window) < size or not cut_short:
                    raise _malformed(error.msg, self._at + error.pos) from None
            except ValueError:
                raise _malformed("a number is too long", self._at) from None
            if size >= MAX_VALUE_BYTES:
                raise TooLargeError(
                    "value_too_long",
                    f"The row or option at byte {self._at} is over {MAX_VALUE_BYTES // MIB} MiB.",
                )
            size = min(4 * size, MAX_VALUE_BYTES)

    def _whole_value(self, window: bytes) -> Any:
        # Latin-1 makes character positions equal byte positions; orjson does the real parse.
        _, end = _decoder.raw_decode(window.decode("latin-1"))
        value = loads(window[:end], self._at)
        self._at += end
        return value

    def _pieces(self) -> Iterator[Piece]:
        check = checkpoint.get()
        self._take(b"[")
        more = self._peek() != b"]" or not self._take(b"]")
        while more:
            check()
            self._peek()
            piece, end = self._widening(self._piece, _PIECE_BYTES)
            self._at += end
            yield piece
            more = self._take(b",]") == b","

    def _piece(self, window: bytes) -> tuple[Piece, int]:
        """Some whole elements from the start of `window`, and the position after them."""
        closer = _CLOSERS.get(window[0], b"") if window else b""
        end = 0 if closer == b"}" else _guess_end_of_numbers(window, closer)
        if end > 0:
            numbers = json_grid(b"".join([b"[", memoryview(window)[:end], b"]"]))
            if numbers is not None:
                return numbers, end
        end = window.rfind(closer + b",") + len(closer)
        if end > 0:
            with suppress(orjson.JSONDecodeError):
                data = b"[" + window[:end] + b"]"
                return checked_for_repeats(data, orjson.loads(data)), end
        end = _find_end_of_elements(window.decode("latin-1"))
        return loads(b"[" + window[:end] + b"]", self._at - 1), end


def _guess_end_of_numbers(window: bytes, closer: bytes) -> int:
    stops = [stop for stop in (window.find(b'"'), window.find(b"}")) if stop >= 0]
    if stops:
        return window.rfind(b"]", 0, min(stops))
    return window.rfind(b",", 0, window.rfind(b"[") if closer else None)


def _find_end_of_elements(text: str) -> int:
    at = end = 0
    try:
        while True:
            _, stop = _decoder.raw_decode(text, at)
            after = _AFTER_ELEMENT.match(text, stop)
            if after is None:
                rest = text[stop:].lstrip(" \t\r\n")
                raise json.JSONDecodeError("expected , or ]", text, len(text) - len(rest))
            at, end = after.end(), stop
            if after[1] == "]":
                return end
    except json.JSONDecodeError:
        if end:
            return end
        raise


def json_grid(text: bytes | bytearray) -> Floats | None:
    """A flat or rectangular array of numbers, with no Python object for each; otherwise None."""
    nulls = text.count(b"null") if b"n" in text else 0
    text = text.replace(b"null", _MARK_TEXT) if nulls else text
    try:
        # A new parser each time, since one that is kept never frees its largest buffers.
        array: Any = simdjson.Parser().parse(text)
        values: Floats = np.frombuffer(array.as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):
        return None
    if nulls:
        if np.count_nonzero(gaps := values == _MARK) != nulls:
            return None
        values = np.where(gaps, np.nan, values)
        if (np.abs(values) >= 2.0**53).any():  # Perhaps ids, which the general way keeps exact.
            return None
    rows = count_byte(text, b"[") - 1
    if rows == 0:
        return values
    try:
        even = rows == len(array) and len(set(map(len, array))) == 1
    except TypeError:
        return None
    return values.reshape(rows, len(values) // rows) if even else None
