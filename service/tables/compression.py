"""Undoing Content-Encoding, with the size limit counted on what comes out."""

import zlib
from collections.abc import Iterator
from typing import Any

from isal import igzip
from isal.igzip_lib import IsalError

from service.runtime.errors import MalformedError, UnsupportedError, quote
from service.runtime.settings import MIB
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace
from service.tables.limits import check_body_size


def decompress(body: Spool, encoding: str | None, is_json: bool, workspace: Workspace) -> Spool:
    if encoding in (None, "", "identity"):
        return body
    if encoding not in _DECODERS:
        raise UnsupportedError(
            "unsupported_encoding", f"Content-Encoding {quote(encoding)} is not gzip or zstd."
        )
    plain = workspace.spool()
    try:
        for piece in _DECODERS[encoding](body):
            workspace.check()
            check_body_size(plain.size + len(piece), is_json, workspace.settings)
            plain.write(piece)
    except (OSError, EOFError, OverflowError, zlib.error, IsalError):  # type: ignore[misc]
        raise MalformedError(
            "malformed_compression", f"The body is not {encoding} data, or is truncated."
        ) from None
    return plain


def _read_all(stream: Any, body: Spool) -> Iterator[bytes]:
    while piece := stream.read(MIB):
        body.drop_pages()
        yield piece


def _gzip(body: Spool) -> Iterator[bytes]:
    # ISA-L inflates three times as fast as zlib.
    return _read_all(igzip.open(body.arrow_file()), body)


def _zstd(body: Spool) -> Iterator[bytes]:
    import pyarrow as pa

    return _read_all(pa.CompressedInputStream(body.arrow_file(), "zstd"), body)


def _deflate(body: Spool) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for data in body.pieces():
        while piece := inflater.decompress(data, MIB):
            data = inflater.unconsumed_tail
            yield piece
    if not inflater.eof:
        raise EOFError


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "zstd": _zstd, "deflate": _deflate}
