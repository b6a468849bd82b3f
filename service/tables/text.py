"""Text bodies in other encodings, rewritten as UTF-8."""

import codecs

from service.runtime.errors import UnusableError, quote
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.tables.table import Source

BOM = codecs.BOM_UTF8
# Python codecs that are not the encoding of any file.
_NOT_FOR_FILES = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}


def text_start(source: Source) -> int:
    return len(BOM) if source.read(0, len(BOM)) == BOM else 0


def undecodable(encoding: str | None = None) -> UnusableError:
    return UnusableError(
        "wrong_encoding",
        f"The text is not {encoding or 'UTF-8'}. Name its encoding with the encoding option, "
        "such as encoding=cp1252 or encoding=utf-16, or save it as UTF-8.",
    )


def as_utf8(source: Source, encoding: str | None, workspace: Workspace) -> Source:
    if encoding is None:
        return source
    try:
        "a".encode(encoding)  # Refuses codecs, such as zlib, that are not for text.
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = "undefined"
    if name in _NOT_FOR_FILES:
        raise UnusableError(
            "unknown_encoding", f"{quote(encoding)} is not a text encoding. Try cp1252 or utf-16."
        )
    if name in ("utf-8", "utf-8-sig"):
        return source
    spool = workspace.spool()
    pieces = (source.read(offset, MIB) for offset in range(0, source.size, MIB))
    try:
        for text in codecs.iterdecode(pieces, name):
            workspace.check()
            spool.write(text.encode())
    except UnicodeError:
        raise undecodable(name) from None
    return spool
