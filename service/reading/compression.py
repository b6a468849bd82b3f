"""Undoing Content-Encoding, with the size limit counted on what comes out."""

import zlib
from collections.abc import Iterator

from service.runtime.errors import MalformedError, TooLargeError, UnsupportedError, quote
from service.runtime.scratch import Scratch, Spool
from service.runtime.settings import MIB, Settings

_NAMES = {"gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd", "deflate": "deflate"}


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
    if encoding not in _NAMES:
        raise UnsupportedError(
            "unsupported_encoding", f"Content-Encoding {quote(encoding)} is not gzip or zstd."
        )
    plain = scratch.spool()
    try:
        for piece in _inflate(body) if encoding == "deflate" else _stream(body, _NAMES[encoding]):
            scratch.check()
            check_body_size(plain.size + len(piece), is_json, scratch.settings)
            plain.write(piece)
    except (OSError, zlib.error):
        raise MalformedError(
            "malformed_compression", f"The body is not {encoding} data, or is truncated."
        ) from None
    return plain


def _stream(body: Spool, codec: str) -> Iterator[bytes]:
    import pyarrow as pa

    stream = pa.CompressedInputStream(body.arrow_file(), codec)
    while piece := stream.read(MIB):
        body.drop_pages()
        yield piece


def _inflate(body: Spool) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for data in body.pieces():
        while piece := inflater.decompress(data, MIB):
            data = inflater.unconsumed_tail
            yield piece
    if not inflater.eof:
        raise zlib.error
