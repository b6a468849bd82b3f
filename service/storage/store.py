"""Reading names, versions and aliases."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import orjson
import sqlalchemy as sa

from service.model.model import Model
from service.model.stored import FORMAT, Parameters, Statistics
from service.model.upgrading import converted, with_relations
from service.runtime.errors import ConflictError, NotFoundError, UnavailableError, quote
from service.storage import pieces
from service.storage.database import Database
from service.storage.stamps import Stamps
from service.storage.tables import aliases, contents, versions
from service.storage.writer import NameWriter

Found = TypeVar("Found")

# Between the steps of a long deletion. SQLite's other writers try the lock every millisecond.
_PAUSE_SECONDS = 0.003

# Older briefs hold these only where they differ.
_USUAL_FORM = {"fit_intercept": True, "log_target": False}
_NAMED = versions.c.name == sa.bindparam("name")
_NEWEST = sa.select(sa.func.max(versions.c.version)).where(_NAMED)
_NUMBERED = sa.select(versions.c.version).where(_NAMED, versions.c.version == sa.bindparam("tag"))
_ALIASED = sa.select(aliases.c.version).where(
    aliases.c.name == sa.bindparam("name"), aliases.c.alias == sa.bindparam("tag")
)
_DESCRIPTION = sa.select(versions.c.description).where(
    _NAMED, versions.c.version == sa.bindparam("version")
)
_PARAMETERS = sa.select(contents.c.format, contents.c.parameters).where(
    contents.c.name == sa.bindparam("name"), contents.c.version == sa.bindparam("version")
)
_CONTENTS = _PARAMETERS.add_columns(contents.c.statistics)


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
    return dict(connection.execute(held.order_by(aliases.c.alias)).all())


class _StoredVersion(NamedTuple):
    format: int
    description: bytes
    parameters: bytes
    statistics: bytes

    def model(self) -> Model:
        """In the current format."""
        if self.format > FORMAT:
            raise ConflictError(
                "newer_format",
                f"A newer Fitline stored this model in format {self.format}, and this one reads "
                f"up to {FORMAT}. Upgrade Fitline.",
            )
        description = orjson.loads(self.description)
        statistics = Statistics.model_validate_json(self.statistics)
        if self.format < FORMAT:
            return with_relations(converted(description, orjson.loads(self.parameters), statistics))
        return Model(description, Parameters.model_validate_json(self.parameters), statistics)


def _description(connection: sa.Connection, name: str, version: int) -> bytes | None:
    data: bytes | None = connection.scalar(_DESCRIPTION, {"name": name, "version": version})
    return data


def _version(connection: sa.Connection, name: str, version: int) -> _StoredVersion | None:
    # The row comes last: if it is still there, no deletion came between these reads.
    rest, description = (
        pieces.read(connection, name, version),
        _description(connection, name, version),
    )
    row = connection.execute(_CONTENTS, {"name": name, "version": version}).first()
    if row is None or description is None:
        return None
    return _StoredVersion(
        row.format, description, row.parameters, b"".join([row.statistics, *rest])
    )


def _fetch(
    connection: sa.Connection,
    read: Callable[[sa.Connection, str, int], Found | None],
    reference: str,
) -> Found:
    # Another request may delete the version between the two reads; then look again.
    while (found := read(connection, *resolve(connection, reference))) is None:
        pass
    return found


def load_model(connection: sa.Connection, reference: str) -> Model:
    return _fetch(connection, _version, reference).model()


def load_whole(connection: sa.Connection, reference: str) -> tuple[bytes, bytes, bytes]:
    """The description, parameters and statistics as JSON, in the current format."""
    stored = _fetch(connection, _version, reference)
    if stored.format == FORMAT:
        return stored.description, stored.parameters, stored.statistics
    model = stored.model()
    return orjson.dumps(model.description), *model.contents()


def load_parameters(
    connection: sa.Connection, name: str, version: int
) -> tuple[Parameters, int] | None:
    """With their stored size. None if the version has just been deleted."""
    row = connection.execute(_PARAMETERS, {"name": name, "version": version}).first()
    if row is None:
        return None
    if row.format == FORMAT:
        return Parameters.model_validate_json(row.parameters), len(row.parameters)
    stored = _version(connection, name, version)
    return None if stored is None else (stored.model().parameters, len(row.parameters))


class Store:
    def __init__(self, database: Database, stamps: Stamps) -> None:
        self.database, self.stamps = database, stamps

    @contextmanager
    def writing(self, name: str, *, freeing: bool = False) -> Iterator[NameWriter]:
        """A transaction that has the name to itself, and then what is left of its pruning."""
        committing = False
        try:
            with self.database.writing(freeing=freeing) as connection:
                writer = NameWriter(self.database, connection, name)
                yield writer
                committing = True
        finally:
            # Also if the commit fails, since one whose reply was lost may have happened.
            if committing:
                self.stamps.touch(name)
        if below := writer.unpruned_below:
            with suppress(UnavailableError):  # The write stands, and the next one prunes the rest.
                self._in_turns(name, lambda later: later.delete_some(1, below - 1))

    def _in_turns(self, name: str, step: Callable[[NameWriter], bool]) -> None:
        """Repeat `step` while it says there is more to do, and let other writes in between."""
        more = True
        while more:
            time.sleep(_PAUSE_SECONDS)
            with self.writing(name, freeing=True) as writer:
                more = step(writer)

    def description(self, reference: str) -> bytes:
        with self.database.reading() as connection:
            return _fetch(connection, _description, reference)

    def model(self, reference: str) -> Model:
        with self.database.reading() as connection:
            return load_model(connection, reference)

    def whole(self, reference: str) -> tuple[bytes, bytes, bytes]:
        with self.database.reading() as connection:
            return load_whole(connection, reference)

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
        """A name goes oldest first, so one that is cut short still means its newest version."""
        name, _, tag = reference.partition("@")
        with self.writing(name, freeing=True) as writer:
            version = resolve(writer.connection, reference)[1]
            # A version that is stored while this goes on is not one that the caller meant.
            low = version if tag else 1
            more = writer.delete(low, version)
        if more:
            self._in_turns(name, lambda later: later.delete(low, version))
        with suppress(UnavailableError):
            while self.database.shrink():
                time.sleep(_PAUSE_SECONDS)

    def set_alias(self, name: str, alias: str, version: int) -> None:
        with self.writing(name) as writer:
            resolve(writer.connection, f"{name}@{version}")
            writer.remove_alias(alias)
            writer.add_alias(alias, version)

    def delete_alias(self, name: str, alias: str) -> None:
        with self.writing(name, freeing=True) as writer:
            resolve(writer.connection, f"{name}@{alias}")
            writer.remove_alias(alias)


def _page(key: str, rows: Any, limit: int) -> dict[str, Any]:
    following = str(rows[limit - 1][0]) if len(rows) > limit else None
    briefs = [_USUAL_FORM | orjson.loads(brief) for _, brief in rows[:limit]]
    return {key: briefs, "next": following}
