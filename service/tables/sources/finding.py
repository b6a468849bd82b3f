"""The files that `source` names."""

import glob
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TypeAlias
from urllib.parse import unquote

from fitline import media
from service.runtime.errors import UnusableError, quote
from service.tables.sources.folders import Folders, LocalFolders, S3Folders, forbidden
from service.tables.sources.source_file import S3, SourceFile, reading_source, with_etags

MAX_FILES = 100_000
_PARTITION, _NULL_KEY = "?*=*", "__HIVE_DEFAULT_PARTITION__"
_FORMATS = (media.CSV, media.TSV, media.PARQUET)
# The folder in which each kind of table records its current files, and a name found there.
_TABLE_LOGS = {
    "a Delta Lake": ("_delta_log", r".+"),
    "a Hudi": (".hoodie", r"hoodie\.properties"),
    "an Iceberg": ("metadata", r"(v\d+|\d+-[-0-9a-f]{36})(\.gz)?\.metadata\.json(\.gz)?"),
}

# Each resolved path, and how the source spells it. They differ only where there are links.
Paths: TypeAlias = dict[PurePosixPath, PurePosixPath]


def find_files(source: str, roots: list[str]) -> list[SourceFile]:
    """The files that a path, a folder or a glob names, in name order."""
    if "\0" in source:
        raise forbidden()
    folders = S3Folders(roots) if source.startswith(S3) else LocalFolders(roots)
    fixed, rest = _split(PurePosixPath(source.removeprefix(S3)))
    fixed = fixed if folders.scheme else folders.roots[0] / fixed
    base = folders.allowed(fixed)
    with reading_source():
        paths = _expand(folders, {base: PurePosixPath(os.path.normpath(fixed))}, rest)
        found = {path: info for path in sorted(paths, key=str) if (info := folders.file(path))}
        _refuse_tables(folders, [base / "*", *found, *(paths[path] for path in found)])
    if not 0 < len(found) <= MAX_FILES:
        raise UnusableError(
            "source_not_found",
            f"source matches {len(found):,} files, and must match from 1 to {MAX_FILES:,}.",
        )
    keys = {path: _keys(folders, paths[path]) or _keys(folders, path) for path in found}
    # Columns are chosen from the first file, so it needs the keys that only later ones have.
    gaps = dict.fromkeys(key for each in keys.values() for key in each)
    files = [
        SourceFile(
            f"{folders.scheme}{path}", info.size, info.mtime_ns, _format(path), gaps | keys[path]
        )
        for path, info in found.items()
    ]
    return with_etags(files) if folders.scheme else files


def _format(path: PurePosixPath) -> str:
    media_type, compression = media.of_file(path.name)
    if media_type is None or media_type not in _FORMATS or compression:
        raise UnusableError(
            "unsupported_source",
            f"{quote(path.name)} is not an uncompressed CSV, TSV or Parquet file. "
            "Narrow the glob, such as to *.parquet.",
        )
    return media_type


def _keys(folders: Folders, path: PurePosixPath) -> dict[str, str | None]:
    """The columns that a partitioned data set keeps in its folders' names, as in store=a/."""
    below = folders.below_root(path)
    parts = below.parent.parts if below else ()
    pairs = (part.split("=", 1) for part in parts if fnmatchcase(part, _PARTITION))
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}


def _split(pattern: PurePosixPath) -> tuple[PurePosixPath, tuple[str, ...]]:
    """The parts before the first wildcard, and the rest."""
    parts = pattern.parts
    fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    if ".." in parts[fixed:]:
        raise forbidden()
    return PurePosixPath(*parts[:fixed]), parts[fixed:]


def _expand(folders: Folders, paths: Paths, parts: tuple[str, ...]) -> Paths:
    """The paths that match, one level at a time. With no parts, a folder means its data set."""
    if not parts:
        is_file = folders.file(next(iter(paths)))
        return paths if is_file else _enter(folders, _descend(folders, paths, _PARTITION), "*")
    for part in parts:
        paths = _descend(folders, paths, "*") if part == "**" else _enter(folders, paths, part)
    return paths


def _descend(folders: Folders, paths: Paths, part: str) -> Paths:
    new = paths
    while new:  # Ends even if links form a loop, since entries come resolved.
        new = {k: v for k, v in _enter(folders, new, part).items() if k not in paths}
        paths = paths | new
    return paths


def _enter(folders: Folders, paths: Paths, part: str) -> Paths:
    return {
        folders.allowed(folder / name): spelt / name
        for folder, spelt in paths.items()
        for name in sorted(folders.names(folder))
        if name == part or (_is_data(name) and fnmatchcase(name, part))
    }


def _is_data(name: str) -> bool:
    """Spark and others leave markers and unfinished parts, such as _SUCCESS, beside their data."""
    return not name.startswith(".") and (not name.startswith("_") or "=" in name)


def _refuse_tables(folders: Folders, files: Iterable[PurePosixPath]) -> None:
    for folder in {above for file in files for above in file.parents if above.name}:
        for kind, (log, pattern) in _TABLE_LOGS.items():
            try:
                names = folders.names_in(folder, log)
            except OSError:
                if folders.below_root(folder) is not None:
                    raise
                continue  # A root may lie inside a table, but nothing above it need be readable.
            if any(re.fullmatch(pattern, name) for name in names):
                raise UnusableError(
                    "unsupported_source",
                    f"source reaches into {kind} table, whose files include rows that were "
                    "since changed or deleted. Write its current rows to Parquet files in "
                    "another folder, and name that.",
                )
