"""A request's body and media type, and unwrapping it from compression or a form."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import xxhash
from isal import igzip
from isal.igzip_lib import IsalError
from python_multipart.multipart import parse_options_header

from fitline import media
from service.runtime.errors import MalformedError, UnsupportedError, quote
from service.runtime.settings import MIB
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace
from service.tables.limits import check_body_size
from service.tables.multipart import read_form
from service.tables.opening import FORMATS

_ALIASES = {
    "": media.JSON,
    "application/x-parquet": media.PARQUET,
    "application/csv": media.CSV,
    "application/ndjson": media.NDJSON,
    "application/jsonl": media.NDJSON,
}
_KNOWN = {*FORMATS, media.JSON, media.MULTIPART}


@lru_cache(maxsize=256)
def parse_content_type(header: str) -> tuple[str, dict[str, str]]:
    try:
        kind, parameters = parse_options_header(header)
    except (ValueError, TypeError, LookupError):
        return header, {}
    name = kind.decode("latin-1").lower()
    decoded = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in parameters.items()}
    return _ALIASES.get(name, name), decoded


def check_media_type(kind: str) -> None:
    if kind not in _KNOWN:
        raise UnsupportedError(
            "unsupported_media_type",
            f"Content-Type {quote(kind)} is not a format of rows. Set it to one of "
            f"{', '.join(sorted(_KNOWN))}. With curl, use --json or -F file=@data.csv.",
        )


@dataclass(slots=True)
class Payload:
    """A request as it arrived. `pairs` is its query string."""

    body: Spool
    content_type: str = ""
    content_encoding: str | None = None
    pairs: Sequence[tuple[str, str]] = ()

    def unwrapped(self, workspace: Workspace) -> "Payload":
        """The same request, decompressed and taken out of any form."""
        kind, parameters = parse_content_type(self.content_type)
        if self.content_encoding:
            body = _decompress(self.body, self.content_encoding, kind == media.JSON, workspace)
            return replace(self, body=body, content_encoding=None).unwrapped(workspace)
        if kind != media.MULTIPART:
            return self
        form = read_form(self.body, parameters.get("boundary", ""), workspace)
        kind_of_file, compression = media.of_file(form.file_name or "")
        declared, parameters = parse_content_type(form.file_type or "?")
        if not kind_of_file and declared not in media.BY_EXTENSION.values():
            raise UnsupportedError(
                "unsupported_media_type",
                f"The format of {quote(form.file_name)} is not known. "
                f"Give the file one of the endings {', '.join(media.BY_EXTENSION)}.",
            )
        charset = f"; charset={parameters['charset']}" if "charset" in parameters else ""
        inner = (kind_of_file or declared) + charset
        pairs = [*self.pairs, *form.options]
        return Payload(form.file, inner, compression, pairs).unwrapped(workspace)

    def fingerprint(self, path: str) -> str:
        """Equal for a request and its retry, once both are unwrapped."""
        kind = parse_content_type(self.content_type)[0]
        digest = xxhash.xxh3_128(repr((path, kind, list(self.pairs))).encode())
        for piece in self.body.pieces():
            digest.update(piece)
        return digest.hexdigest()


def _decompress(body: Spool, encoding: str, is_json: bool, workspace: Workspace) -> Spool:
    """The size limit is counted on what comes out."""
    if encoding == "identity":
        return body
    plain = workspace.spool()
    try:
        for piece in _inflated(body, encoding):
            workspace.check()
            body.drop_pages()
            check_body_size(plain.size + len(piece), is_json, workspace.settings)
            plain.write(piece)
    except (OSError, EOFError, OverflowError, zlib.error, IsalError):  # type: ignore[misc]
        raise MalformedError(
            "malformed_compression", f"The body is not {encoding} data, or is truncated."
        ) from None
    return plain


def _inflated(body: Spool, encoding: str) -> Iterator[bytes]:
    import pyarrow as pa

    if encoding in ("gzip", "x-gzip"):
        stream = igzip.open(body.arrow_file())  # ISA-L inflates three times as fast as zlib.
    elif encoding in ("zstd", "deflate"):
        # Arrow's gzip reader takes zlib data too, which is what HTTP calls deflate.
        stream = pa.CompressedInputStream(body.arrow_file(), encoding.replace("deflate", "gzip"))
    else:
        raise UnsupportedError(
            "unsupported_encoding", f"Content-Encoding {quote(encoding)} is not gzip or zstd."
        )
    return iter(lambda: stream.read(MIB), b"")
