"""Undoing Content-Encoding, with the size limit counted on what comes out."""

import zlib
from collections.abc import Iterator
from typing import Any

from isal import igzip
from isal.igzip_lib import IsalError

from service.runtime.errors import MalformedError, TooLargeError, UnsupportedError, quote
from service.runtime.scratch import Scratch
from service.runtime.settings import MIB, Settings
from service.runtime.spool import Spool


def check_body_size(size: int, is_json: bool, settings: Settings) -> None:
    if is_json and size > settings.max_json_bytes:
        raise TooLargeError(
            "body_too_large",
            f"A JSON body may have {settings.max_json_bytes:,} bytes once decompressed. "
            "Send the rows as npy, Parquet, Arrow or CSV, or raise FITLINE_MAX_JSON_BYTES.",
        )
    if size > settings.max_body_bytes:
        raise TooLargeError(
            "body_too_large",
            f"A body may have {settings.max_body_bytes:,} bytes once decompressed. "
            "Send it in parts with append, or raise FITLINE_MAX_BODY_BYTES.",
        )


def decompress(body: Spool, encoding: str | None, is_json: bool, scratch: Scratch) -> Spool:
    if encoding in (None, "", "identity"):
        return body
    if encoding not in _DECODERS:
        raise UnsupportedError(
            "unsupported_encoding", f"Content-Encoding {quote(encoding)} is not gzip or zstd."
        )
    plain = scratch.spool()
    try:
        for piece in _DECODERS[encoding](body):
            scratch.check()
            check_body_size(plain.size + len(piece), is_json, scratch.settings)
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
