"""Reading names, versions and aliases."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
import sqlalchemy as sa

from service.models.model import Model
from service.models.stored import Parameters, Statistics
from service.runtime.errors import NotFoundError, quote
from service.storage.database import Database
from service.storage.stamps import Stamps
from service.storage.tables import aliases, contents, versions
from service.storage.writer import NameWriter

_NAMED = versions.c.name == sa.bindparam("name")
_NEWEST = sa.select(sa.func.max(versions.c.version)).where(_NAMED)
_NUMBERED = sa.select(versions.c.version).where(_NAMED, versions.c.version == sa.bindparam("tag"))
_ALIASED = sa.select(aliases.c.version).where(
    aliases.c.name == sa.bindparam("name"), aliases.c.alias == sa.bindparam("tag")
)
_THIS = versions.c.version == sa.bindparam("version")
_JOINED = (contents.c.name == versions.c.name) & (contents.c.version == versions.c.version)
_DESCRIPTION = sa.select(versions.c.description).where(_NAMED, _THIS)
_PARAMETERS = sa.select(contents.c.parameters).where(_JOINED, _NAMED, _THIS)
WHOLE = sa.select(versions.c.description, contents.c.parameters, contents.c.statistics).where(
    _JOINED, _NAMED, _THIS
)


def not_found(reference: str) -> NotFoundError:
    return NotFoundError(
        "model_not_found", f"There is no model {quote(reference, 260)}. GET /models lists them."
    )


def resolve(connection: sa.Connection, reference: str) -> tuple[str, int]:
    name, _, tag = reference.partition("@")
    query = _NUMBERED if tag.isdigit() else _ALIASED if tag else _NEWEST
    version = connection.scalar(query, {"name": name, "tag": int(tag) if tag.isdigit() else tag})
    if version is None:
        raise not_found(reference)
    return name, version


def aliases_of(connection: sa.Connection, name: str) -> dict[str, int]:
    held = sa.select(aliases.c.alias, aliases.c.version).where(aliases.c.name == name)
    return dict(connection.execute(held.order_by(aliases.c.alias)).tuples().all())


def _fetch(connection: sa.Connection, query: Any, reference: str) -> Any:
    # Another request may delete the version between the two reads; then look again.
    while True:
        name, version = resolve(connection, reference)
        if row := connection.execute(query, {"name": name, "version": version}).first():
            return row


def load_model(connection: sa.Connection, reference: str) -> Model:
    description, parameters, statistics = _fetch(connection, WHOLE, reference)
    return Model(
        orjson.loads(description),
        Parameters.model_validate_json(parameters),
        Statistics.model_validate_json(statistics),
    )


class Store:
    def __init__(self, database: Database, stamps: Stamps) -> None:
        self.database, self.stamps = database, stamps

    @contextmanager
    def writing(self, name: str) -> Iterator[NameWriter]:
        """A transaction that has the name to itself."""
        try:
            with self.database.writing() as connection:
                yield NameWriter(connection, name)
        finally:
            # Also after a failure, since a commit whose reply was lost may have happened.
            self.stamps.touch(name)

    def description(self, reference: str) -> bytes:
        with self.database.reading() as connection:
            return bytes(_fetch(connection, _DESCRIPTION, reference)[0])

    def model(self, reference: str) -> Model:
        with self.database.reading() as connection:
            return load_model(connection, reference)

    def whole(self, reference: str) -> tuple[bytes, bytes, bytes]:
        """The stored description, parameters and statistics."""
        with self.database.reading() as connection:
            description, parameters, statistics = _fetch(connection, WHOLE, reference)
        return description, parameters, statistics

    @staticmethod
    def parameters(connection: sa.Connection, name: str, version: int) -> bytes | None:
        data: bytes | None = connection.scalar(_PARAMETERS, {"name": name, "version": version})
        return data

    def list_models(
        self, limit: int, cursor: str = "", prefix: str = "", search: str = ""
    ) -> dict[str, Any]:
        """The newest version of each name, in name order."""
        name, newest = versions.c.name, sa.func.max(versions.c.version).label("version")
        page = sa.select(name, newest).where(name > cursor, name >= prefix, name < prefix + "~")
        if search:
            page = page.where(name.icontains(search, autoescape=True))
        found = page.group_by(name).order_by(name).limit(limit + 1).subquery()
        query = sa.select(name, versions.c.brief).where(
            name == found.c.name, versions.c.version == found.c.version
        )
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(name)).all()
        return _page("models", rows, limit)

    def list_versions(self, name: str, limit: int, cursor: int = 0) -> dict[str, Any]:
        version = versions.c.version
        query = sa.select(version, versions.c.brief).where(_NAMED, version > cursor)
        with self.database.snapshot() as connection:
            resolve(connection, name)
            rows = connection.execute(
                query.order_by(version).limit(limit + 1), {"name": name}
            ).all()
            pointers = aliases_of(connection, name)
        return _page("versions", rows, limit) | {"aliases": pointers}

    def delete(self, reference: str) -> None:
        name, _, tag = reference.partition("@")
        with self.writing(name) as writer:
            version = resolve(writer.connection, reference)[1]
            writer.delete(version if tag else None)

    def set_alias(self, name: str, alias: str, version: int) -> None:
        with self.writing(name) as writer:
            resolve(writer.connection, f"{name}@{version}")
            writer.remove_alias(alias)
            writer.add_alias(alias, version)

    def delete_alias(self, name: str, alias: str) -> None:
        with self.writing(name) as writer:
            resolve(writer.connection, f"{name}@{alias}")
            writer.remove_alias(alias)


def _page(key: str, rows: Any, limit: int) -> dict[str, Any]:
    following = str(rows[limit - 1][0]) if len(rows) > limit else None
    return {key: [orjson.loads(brief) for _, brief in rows[:limit]], "next": following}
