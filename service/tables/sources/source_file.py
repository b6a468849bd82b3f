"""One local or S3 file, read in place."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any

from service.runtime.errors import (
    ConflictError,
    MalformedError,
    ServiceError,
    UnavailableError,
    UnusableError,
)
from service.runtime.workspace import Workspace
from service.tables.sources.blocks import BlockFile
from service.tables.table import Source

S3 = "s3://"
# The waits between them double, and come to about three seconds.
_RETRIES = 7
# S3 refuses a caller whose clock is further than this from its own.
_CLOCK_SKEW_SECONDS = 15 * 60
_NANOSECONDS = 10**9


@dataclass(frozen=True)
class SourceFile:
    """A resolved path or S3 address, with what shows whether it has changed since."""

    address: str
    size: int
    modified_ns: int
    media_type: str
    # The values of its partition's columns.
    keys: dict[str, str | None]
    etag: bytes | None = None

    @property
    def name(self) -> str:
        """Files in different partitions often share a name."""
        *folders, name = self.address.split("/")
        return "/".join([*(f for f in folders if f.partition("=")[0] in self.keys), name])

    @property
    def _in_s3(self) -> bool:
        return self.address.startswith(S3)

    def open(self, workspace: Workspace) -> Source:
        file = _OpenFile(self)
        return BlockFile(file, workspace) if self._in_s3 else file

    @contextmanager
    def staying_unchanged(self) -> Iterator[None]:
        """A change in the middle of a pass mixes two versions, which may also look like damage."""
        try:
            yield
        except (MalformedError, UnusableError):
            self.open_unchanged()
            raise
        self.open_unchanged()

    def open_unchanged(self) -> Any:
        with reading_source():
            file = filesystem(s3=self._in_s3).open_input_file(self.address.removeprefix(S3))
            if self._in_s3:
                # A listing may give milliseconds, but the object's own header never does.
                header = file.metadata()
                second = datetime.fromisoformat(header["Last-Modified"].decode()).timestamp()
                same = abs(second - self.modified_ns / _NANOSECONDS) < 1
                same = same and self.etag in (None, header.get("ETag"))
            else:
                same = os.stat(self.address).st_mtime_ns == self.modified_ns
            if not same or file.size() != self.size:
                raise _changed()
        return file


def with_etags(files: list[SourceFile]) -> list[SourceFile]:
    """A new S3 object may be written again within the same second, which only its ETag shows."""
    recent = (time.time() - _CLOCK_SKEW_SECONDS) * _NANOSECONDS

    def tagged(file: SourceFile) -> SourceFile:
        if file.modified_ns < recent:
            return file
        return replace(file, etag=file.open_unchanged().metadata().get("ETag"))

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(tagged, files))


class _OpenFile:
    def __init__(self, origin: SourceFile) -> None:
        self._origin, self._file, self.size = origin, origin.open_unchanged(), origin.size
        self._failure: ServiceError | None = None

    def read(self, offset: int, length: int) -> bytes:
        # Arrow goes on to the other columns after a failure, and each would retry at length.
        if self._failure is not None:
            raise copy(self._failure)
        try:
            with reading_source():
                return self._read(offset, max(0, min(length, self.size - offset)))
        except ServiceError as error:
            self._failure = copy(error)
            raise

    def _read(self, offset: int, length: int, retry: int = 0) -> bytes:
        try:
            return bytes(self._file.read_at(length, offset))
        except OSError as error:
            self._origin.open_unchanged()
            # Arrow retries by itself, unless S3's error is longer than the bytes asked for.
            if retry == _RETRIES or "Failed to flush response" not in str(error):
                raise
        time.sleep(0.025 * 2**retry)
        return self._read(offset, length, retry + 1)

    def arrow_file(self) -> Any:
        return self._file

    def drop_pages(self) -> None:
        pass


def _changed() -> ConflictError:
    return ConflictError("source_changed", "The file changed during the fit. Fit again.")


@contextmanager
def reading_source() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise _changed() from None
    except (OSError, UnicodeError) as error:
        remedy = "Check its permissions or credentials."
        if re.search("SLOW_DOWN|UNAVAILABLE|INTERNAL_FAILURE|NETWORK|HTTP status 5", str(error)):
            remedy = f"S3 was busy or unreachable in {_RETRIES + 1} tries. Retry shortly."
        raise UnavailableError(
            "source_unreadable", f"The source cannot be read. {remedy}"
        ) from None


@cache
def filesystem(*, s3: bool) -> Any:
    # Unless the operator says otherwise, never ask a cloud's metadata address for credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow import fs

    if not s3:
        return fs.LocalFileSystem()
    return fs.S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL"),
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "us-east-1"),
        retry_strategy=fs.AwsDefaultS3RetryStrategy(_RETRIES),
    )
