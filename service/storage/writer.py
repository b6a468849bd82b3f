"""Changes to one name, inside one transaction."""

from typing import Any

import orjson
import sqlalchemy as sa

from service.models.stored import FORMAT
from service.runtime.errors import ConflictError, listing
from service.storage.tables import aliases, contents, versions

# Both databases take this form. The update that changes nothing is what locks the row.
_LOCK = sa.text(
    "INSERT INTO names (name, last_version) VALUES (:name, 0) ON CONFLICT (name) "
    "DO UPDATE SET last_version = names.last_version RETURNING last_version"
)
_COUNT = sa.text("UPDATE names SET last_version = :version WHERE name = :name")
_ADD_CONTENTS, _ADD_VERSION = contents.insert(), versions.insert()
_OUTDATED = sa.text(
    "SELECT version FROM versions WHERE name = :name AND version < "
    "(SELECT version FROM versions WHERE name = :name ORDER BY version DESC LIMIT 1 OFFSET :skip) "
    "AND version NOT IN (SELECT version FROM aliases WHERE name = :name)"
)
_REMOVALS = [
    table.delete().where(table.c.name == sa.bindparam("n"), table.c.version == sa.bindparam("v"))
    for table in (versions, contents)
]


class NameWriter:
    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection, self.name = connection, name
        self.last_version: int = connection.execute(_LOCK, {"name": name}).scalar_one()

    def count_to(self, version: int) -> None:
        """Mark the numbers up to `version` as used."""
        self.last_version = max(self.last_version, version)
        self.connection.execute(_COUNT, {"name": self.name, "version": self.last_version})

    def add_contents(self, version: int, parameters: bytes, statistics: bytes) -> None:
        self.count_to(version)
        row = {"format": FORMAT, "parameters": parameters, "statistics": statistics}
        self.connection.execute(_ADD_CONTENTS, {"name": self.name, "version": version, **row})

    def add_description(self, description: dict[str, Any]) -> bytes:
        brief = {
            **{key: description[key] for key in ("model", "name", "version", "created_at")},
            "target": description["target"],
            "rows": description["rows"],
            "term_count": len(description["terms"]),
            "r2": description["metrics"]["train"]["r2"],
        }
        data = orjson.dumps(description)
        key = {"name": self.name, "version": description["version"]}
        self.connection.execute(
            _ADD_VERSION, {**key, "brief": orjson.dumps(brief), "description": data}
        )
        return data

    def trim(self, keep: int) -> None:
        """Delete all but the newest `keep` versions and those that aliases hold."""
        outdated = self.connection.scalars(_OUTDATED, {"name": self.name, "skip": keep - 1}).all()
        for removal in _REMOVALS if outdated else ():
            self.connection.execute(removal, [{"n": self.name, "v": each} for each in outdated])

    def delete(self, version: int | None) -> None:
        """One version, or all of them."""

        def chosen(table: sa.Table) -> Any:
            named = table.c.name == self.name
            return named if version is None else named & (table.c.version == version)

        if holders := self.connection.scalars(
            sa.select(aliases.c.alias).where(chosen(aliases))
        ).all():
            raise ConflictError(
                "held_by_alias",
                f"The alias {listing(holders)} holds a version that this would delete. "
                "Move or delete the alias first.",
            )
        for table in (versions, contents):
            self.connection.execute(table.delete().where(chosen(table)))

    def add_alias(self, alias: str, version: int) -> None:
        self.connection.execute(
            aliases.insert().values(name=self.name, alias=alias, version=version)
        )

    def remove_alias(self, alias: str) -> None:
        this = (aliases.c.name == self.name) & (aliases.c.alias == alias)
        self.connection.execute(aliases.delete().where(this))
