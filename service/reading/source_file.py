"""One local or S3 file, read in place."""

import os
from dataclasses import dataclass
from typing import Any

from service.runtime.errors import (
    ConflictError,
    UnavailableError,
)

S3 = "s3://"


@dataclass(frozen=True)
class SourceFile:
    """A resolved path or S3 address, with what shows whether it has changed since."""

    address: str
    size: int
    modified: int | None
    media_type: str
    # The values of its partition's columns.
    keys: dict[str, str | None]

    @property
    def name(self) -> str:
        """Files in different partitions often share a name."""
        *folders, name = self.address.split("/")
        return "/".join([*(f for f in folders if f.partition("=")[0] in self.keys), name])

    def open(self) -> "OpenFile":
        filesystem, path = filesystem_of(self.address), self.address.removeprefix(S3)
        try:
            info = filesystem.get_file_info(path)
            if (info.size, info.mtime_ns) != (self.size, self.modified):
                raise ConflictError("source_changed", "The file changed during the fit. Fit again.")
            return OpenFile(filesystem.open_input_file(path), self.size)
        except OSError:
            raise unreadable() from None


class OpenFile:
    def __init__(self, file: Any, size: int) -> None:
        self._file, self.size = file, size

    def read(self, offset: int, length: int) -> bytes:
        try:
            return bytes(self._file.read_at(max(0, min(length, self.size - offset)), offset))
        except OSError:
            raise unreadable() from None

    def arrow_file(self) -> Any:
        return self._file

    def drop_pages(self) -> None:
        pass


def unreadable() -> UnavailableError:
    return UnavailableError(
        "source_unreadable", "The source cannot be read. Check its permissions or credentials."
    )


def filesystem_of(address: str) -> Any:
    # Unless the operator says otherwise, never ask a cloud's metadata address for credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow import fs

    if not address.startswith(S3):
        return fs.LocalFileSystem()
    return fs.S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL"),
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "us-east-1"),
    )
