"""A whole store as one file of JSON lines: a header, each name and its versions, an end mark."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import orjson
import sqlalchemy as sa
from pydantic import Field, ValidationError

from fitline.options import ALIAS_PATTERN, Name, Version
from service.design.columns.schema import Stored
from service.model.exchange import check_format, export_document, read_export
from service.model.layers import Layer
from service.model.stored import FORMAT
from service.runtime.errors import ConflictError, ServiceError, UnusableError, quote
from service.runtime.settings import Settings
from service.storage.database import run
from service.storage.layer_pages import attach
from service.storage.store import Store, aliases_of, load_whole, room_for
from service.storage.writer import NameWriter


class _NameLine(Stored):
    name: Name
    last_version: Version
    keep_versions: Version | None = None
    aliases: dict[Annotated[str, Field(pattern=ALIAS_PATTERN)], Version]


def dump(store: Store) -> Iterator[bytes]:
    """One consistent moment, safe to take while the service runs."""
    yield orjson.dumps({"fitline_store": True, "format": FORMAT})
    count = 0
    with store.database.snapshot() as connection:
        names = "SELECT name, last_version, keep_versions FROM names ORDER BY name"
        numbers = "SELECT version FROM versions WHERE name = :name ORDER BY version"
        for name, last, keep in run(connection, names):
            line = {"name": name, "last_version": last, "keep_versions": keep}
            yield orjson.dumps(line | {"aliases": aliases_of(connection, name)})
            sent: set[str] = set()  # Versions share layers in the file, as in the store.
            for (version,) in run(connection, numbers, name=name):
                yield export_document(*load_whole(connection, f"{name}@{version}", sent=sent))
                count += 1
    yield orjson.dumps({"versions": count})


def _damaged(reason: str) -> UnusableError:
    return UnusableError("invalid_backup", f"Nothing was imported: {reason}.")


def restore(store: Store, lines: Iterable[bytes], settings: Settings) -> int:
    """Add every name in one transaction, and return the number of versions."""
    documents = _documents(lines)
    header = next(documents, {})
    if "fitline_store" not in header:
        raise _damaged("the file was not written by fitline export")
    check_format(header)
    written, count = [], 0
    writer, missing, version = None, set[int](), 0
    layers: dict[str, Layer] = {}
    with store.database.writing() as connection:
        for document in documents:
            if "description" not in document and missing:
                raise _damaged("an alias holds a version that is not in the file")
            if "description" in document and writer is not None:
                version = _restore_version(store, writer, document, version, layers, settings)
                missing.discard(version)
                count += 1
            elif "name" in document:
                writer, missing = _restore_name(connection, document)
                version, layers = 0, {}
                written.append(writer.name)
            elif document == {"versions": count} and next(documents, None) is None:
                break
            else:
                raise _damaged("a line is missing or out of place")
        else:
            raise _damaged("the file is truncated")
    for name in written:
        store.stamps.touch(name)
    return count


def _documents(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        try:
            document = orjson.loads(line) if line.strip() else None
        except orjson.JSONDecodeError:
            raise _damaged(f"line {number} is not JSON, so the file is damaged or cut") from None
        if isinstance(document, dict):
            yield document


def _restore_name(
    connection: sa.Connection, document: dict[str, Any]
) -> tuple[NameWriter, set[int]]:
    try:
        line = _NameLine.model_validate(document)
    except ValidationError:
        raise _damaged(f"the entry of {quote(document['name'])} is damaged") from None
    writer = NameWriter(connection, line.name, new_versions=line.last_version)
    if writer.last_version != line.last_version:
        raise ConflictError(
            "name_taken",
            f"Nothing was imported: this store has already used the name {quote(line.name)}, and "
            "version numbers are never used twice. Import into a new store.",
        )
    writer.set_keep_versions(line.keep_versions)
    for alias, version in line.aliases.items():
        writer.set_alias(alias, version)
    return writer, set(line.aliases.values())


def _restore_version(
    store: Store,
    writer: NameWriter,
    document: dict[str, Any],
    previous: int,
    layers: dict[str, Layer],
    settings: Settings,
) -> int:
    """`layers` are those of the name's earlier versions, and gain this one's."""
    try:
        model = read_export(document, settings, layers)
    except ServiceError as error:
        raise error.within(f"Nothing was imported. A version of {quote(writer.name)}") from None
    version: int = model.description["version"]
    if model.description["name"] != writer.name or not 0 < version <= writer.last_version:
        raise _damaged("a line is missing or out of place")
    if version <= previous:
        raise _damaged("a version is in the file twice, or out of order")
    size = room_for(model, contents := model.contents())
    store.database.check_room(size, size)
    writer.add_contents(version, *contents)
    writer.add_layers(version, model.parameters.layers)
    writer.add_description(model.description)
    attach(model.parameters.layers, writer.name, writer.connection)
    layers.update((layer.digest, layer) for layer in model.parameters.layers)
    return version
