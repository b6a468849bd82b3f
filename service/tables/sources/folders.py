"""The folders under the operator's data roots, on disk or in S3."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from service.runtime.errors import ForbiddenError
from service.tables.sources.source_file import S3, filesystem


def forbidden() -> ForbiddenError:
    return ForbiddenError(
        "source_forbidden",
        "source must lie under one of FITLINE_DATA_ROOTS, once `..` and links are resolved. "
        "It is off until the operator sets those.",
    )


class Folders(ABC):
    scheme = ""

    def __init__(self, roots: list[PurePosixPath]) -> None:
        if not roots:
            raise forbidden()
        self.roots = roots
        self._listed: dict[PurePosixPath, Collection[str]] = {}

    def allowed(self, path: PurePosixPath) -> PurePosixPath:
        """Checked before each listing, so that no reply tells what exists outside the roots."""
        real = self._resolve(path)
        if self.below_root(real) is None:
            raise forbidden()
        return real

    def below_root(self, path: PurePosixPath) -> PurePosixPath | None:
        return next((path.relative_to(r) for r in self.roots if path.is_relative_to(r)), None)

    def names(self, folder: PurePosixPath) -> Collection[str]:
        """Empty if it is not a folder."""
        if folder not in self._listed:
            self._listed[folder] = self._list(folder)
        return self._listed[folder]

    def names_in(self, parent: PurePosixPath, name: str) -> Collection[str]:
        """Lists no more than it must: the parent may be huge, and each S3 listing is a request."""
        absent = parent in self._listed and name not in self._listed[parent]
        return () if absent else self.names(parent / name)

    @abstractmethod
    def file(self, path: PurePosixPath) -> Any:
        """Arrow's FileInfo, or None if it is not a file."""

    @abstractmethod
    def _resolve(self, path: PurePosixPath) -> PurePosixPath: ...

    @abstractmethod
    def _list(self, folder: PurePosixPath) -> Collection[str]: ...


class LocalFolders(Folders):
    def __init__(self, roots: list[str]) -> None:
        super().__init__([self._resolve(PurePosixPath(r)) for r in roots if not r.startswith(S3)])

    def file(self, path: PurePosixPath) -> Any:
        return filesystem(s3=False).get_file_info(str(path)) if os.path.isfile(path) else None

    def _resolve(self, path: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(os.path.realpath(path))

    def _list(self, folder: PurePosixPath) -> Collection[str]:
        return set(os.listdir(folder)) if os.path.isdir(folder) else ()


class S3Folders(Folders):
    scheme = S3

    def __init__(self, roots: list[str]) -> None:
        super().__init__([PurePosixPath(r.removeprefix(S3)) for r in roots if r.startswith(S3)])
        self._infos: dict[PurePosixPath, Any] = {}

    def file(self, path: PurePosixPath) -> Any:
        info = self._infos.get(path) or filesystem(s3=True).get_file_info(str(path))
        return info if info.is_file else None

    def _resolve(self, path: PurePosixPath) -> PurePosixPath:
        if ".." in path.parts:
            raise forbidden()
        return path

    def _list(self, folder: PurePosixPath) -> Collection[str]:
        if folder in self._infos and self._infos[folder].is_file:
            return ()
        from pyarrow.fs import FileSelector

        infos = filesystem(s3=True).get_file_info(FileSelector(str(folder), allow_not_found=True))
        self._infos |= {folder / info.base_name: info for info in infos}
        return {info.base_name for info in infos}
