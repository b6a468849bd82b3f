"""Files named by `source`, which must lie under one of the operator's data roots."""

import glob
import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from fitline import media
from service.reading.source_file import S3, SourceFile, filesystem_of, unreadable
from service.runtime.errors import (
    ForbiddenError,
    UnusableError,
    quote,
)

MAX_FILES = 100_000
_FORMATS = (media.CSV, media.TSV, media.PARQUET)


def _forbidden() -> ForbiddenError:
    return ForbiddenError(
        "source_forbidden",
        "source must lie under one of FITLINE_DATA_ROOTS, once `..` and links are resolved. "
        "It is off until the operator sets those.",
    )


def find_files(source: str, roots: list[str]) -> list[SourceFile]:
    """The files that a path or glob names, in name order. A folder means the files in it."""
    if "\0" in source:
        raise _forbidden()
    try:
        found = _s3_files(source, roots) if source.startswith(S3) else _local_files(source, roots)
    except OSError:
        raise unreadable() from None
    files = []
    for address, info in found:
        media_type, compression = media.of_file(address)
        if media_type not in _FORMATS or compression:
            raise UnusableError(
                "unsupported_source",
                f"{quote(info.base_name)} is not an uncompressed CSV, TSV or Parquet file. "
                "Narrow the glob, such as to *.parquet.",
            )
        files.append(SourceFile(address, info.size, info.mtime_ns, media_type or ""))
    if not 0 < len(files) <= MAX_FILES:
        raise UnusableError(
            "source_not_found",
            f"source matches {len(files):,} files, and must match from 1 to {MAX_FILES:,}.",
        )
    return files


def _is_data(name: str) -> bool:
    """Spark and others leave markers and unfinished parts, such as _SUCCESS, beside their data."""
    return not name.startswith((".", "_"))


def _split(pattern: PurePosixPath) -> tuple[PurePosixPath, tuple[str, ...]]:
    """The parts before the first wildcard, and the rest."""
    parts = pattern.parts
    fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    if ".." in parts[fixed:]:
        raise _forbidden()
    return PurePosixPath(*parts[:fixed]), parts[fixed:]


def _expand(base: str, parts: tuple[str, ...], enter: Callable[[str, str], list[str]]) -> list[str]:
    """The paths that match, one level at a time. `enter` lists a folder's matching entries."""
    paths = {base}
    for part in (*parts, "*") if parts[-1] == "**" else parts:
        if part != "**":
            paths = {entry for path in paths for entry in enter(path, part)}
        new = paths if part == "**" else set()
        while new:  # Ends even if links form a loop, since entries come resolved.
            new = {entry for path in new for entry in enter(path, "*")} - paths
            paths |= new
    return sorted(paths)


def _matching(names: list[str], part: str) -> Iterator[str]:
    return (name for name in names if name == part or (_is_data(name) and fnmatchcase(name, part)))


def _local_files(source: str, roots: list[str]) -> list[tuple[str, Any]]:
    folders = [Path(os.path.realpath(root)) for root in roots if not root.startswith(S3)]

    def allowed(path: Path) -> str:
        """Checked before each listing, so that no reply tells what exists outside the roots."""
        real = os.path.realpath(path)
        if not any(Path(real).is_relative_to(folder) for folder in folders):
            raise _forbidden()
        return real

    def enter(folder: str, part: str) -> list[str]:
        names = os.listdir(folder) if os.path.isdir(folder) else []
        return [allowed(Path(folder, name)) for name in _matching(names, part)]

    if not folders:
        raise _forbidden()
    fixed, rest = _split(PurePosixPath(source))
    base = allowed(folders[0] / fixed)
    paths = [base] if not rest and os.path.isfile(base) else _expand(base, rest or ("*",), enter)
    return [(info.path, info) for info in filesystem_of("").get_file_info(paths) if info.is_file]


def _s3_files(source: str, roots: list[str]) -> list[tuple[str, Any]]:
    fixed, rest = _split(PurePosixPath(source.removeprefix(S3)))
    prefixes = [PurePosixPath(root.removeprefix(S3)) for root in roots if root.startswith(S3)]
    if ".." in fixed.parts or not any(fixed.is_relative_to(prefix) for prefix in prefixes):
        raise _forbidden()
    filesystem = filesystem_of(source)
    from pyarrow import fs

    if not rest and (info := filesystem.get_file_info(str(fixed))).is_file:
        return [(S3 + info.path, info)]
    files: dict[str, Any] = {}

    def enter(folder: str, part: str) -> list[str]:
        if folder in files:
            return []
        infos = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        files.update({info.path: info for info in infos if info.is_file})
        return [f"{folder}/{name}" for name in _matching([i.base_name for i in infos], part)]

    paths = _expand(str(fixed), rest or ("*",), enter)
    return [(S3 + path, files[path]) for path in paths if path in files]
