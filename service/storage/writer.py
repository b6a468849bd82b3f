"""Changes to one name, inside one transaction."""

from itertools import accumulate
from typing import Any

import orjson
import sqlalchemy as sa

from service.model.stored import FORMAT
from service.runtime.errors import ConflictError, TooLargeError, listing
from service.runtime.settings import MIB
from service.storage import pieces
from service.storage.database import Database
from service.storage.tables import aliases, contents, names, versions

# Both databases stop at about 1 GB for a row. Only statistics are cut into pieces.
_MAX_VALUE_BYTES = 900 * MIB
# One transaction deletes no more than this, so that other writes get their turn.
_BATCH_VERSIONS, _BATCH_BYTES = 64, pieces.PIECE_BYTES

# Both databases take this form. The update that changes nothing is what locks the row.
_LOCK = sa.text(
    "INSERT INTO names (name, last_version) VALUES (:name, 0) ON CONFLICT (name) "
    "DO UPDATE SET last_version = names.last_version RETURNING last_version, keep_versions"
)
# The answer saves a plain fit the statement that looks for pieces to share.
_COUNT = sa.text(
    "UPDATE names SET last_version = :version WHERE name = :name "
    "RETURNING EXISTS (SELECT 1 FROM content_pieces WHERE name = :name)"
)
_ADD_CONTENTS, _ADD_VERSION = contents.insert(), versions.insert()
_OLDEST_KEPT = sa.text(
    "SELECT version FROM versions WHERE name = :name ORDER BY version DESC LIMIT 1 OFFSET :skip"
)
_UNHELD = sa.text(
    "SELECT version, length(parameters) + length(statistics) FROM contents "
    "WHERE name = :name AND version BETWEEN :low AND :high "
    "AND version NOT IN (SELECT version FROM aliases WHERE name = :name) "
    f"ORDER BY version LIMIT {_BATCH_VERSIONS + 1}"
)
_REMOVALS = [
    table.delete().where(
        table.c.name == sa.bindparam("n"), table.c.version.in_(sa.bindparam("v", expanding=True))
    )
    for table in (versions, contents)
]


class NameWriter:
    def __init__(self, database: Database, connection: sa.Connection, name: str) -> None:
        self._database, self.connection, self.name = database, connection, name
        row = connection.execute(_LOCK, {"name": name}).one()
        self.last_version: int = row.last_version
        # What the name's latest fit asked for.
        self.keep_versions: int | None = row.keep_versions
        # Versions below this are to be pruned, and were too many for this transaction.
        self.unpruned_below = 0

    def count_to(self, version: int) -> bool:
        """Mark the numbers up to `version` as used. True if the name has pieces."""
        self.last_version = max(self.last_version, version)
        return bool(
            self.connection.scalar(_COUNT, {"name": self.name, "version": self.last_version})
        )

    def set_keep_versions(self, keep: int | None) -> None:
        if keep != self.keep_versions:
            self.keep_versions = keep
            this = names.c.name == self.name
            self.connection.execute(names.update().where(this).values(keep_versions=keep))

    def add_contents(self, version: int, parameters: bytes, statistics: bytes) -> None:
        """In order of version."""
        _check_size(parameters)
        size = 2 * len(parameters) + len(statistics)  # A description is about as long again.
        self._database.check_room(size, size)
        has_pieces = self.count_to(version)
        first = pieces.add(self.connection, self.name, version, statistics, has_pieces)
        row = {"format": FORMAT, "parameters": parameters, "statistics": first}
        self.connection.execute(_ADD_CONTENTS, {"name": self.name, "version": version, **row})

    def add_description(self, description: dict[str, Any]) -> bytes:
        brief = {
            **{key: description[key] for key in ("model", "name", "version", "created_at")},
            "target": description["target"],
            "rows": description["rows"],
            "term_count": len(description["terms"]),
            "r2": description["metrics"]["train"]["r2"],
            "fit_intercept": description["options"].get("fit_intercept", True),
            "log_target": description["options"].get("log_target", False),
        }
        data = orjson.dumps(description)
        _check_size(data)
        key = {"name": self.name, "version": description["version"]}
        self.connection.execute(
            _ADD_VERSION, {**key, "brief": orjson.dumps(brief), "description": data}
        )
        return data

    def prune(self) -> None:
        """Start deleting all but the newest `keep_versions` and those that aliases hold."""
        if self.keep_versions is not None:
            place = {"name": self.name, "skip": self.keep_versions - 1}
            oldest = self.connection.scalar(_OLDEST_KEPT, place)
            if oldest and self.delete_some(1, oldest - 1):
                self.unpruned_below = oldest

    def delete(self, low: int, high: int) -> bool:
        """`delete_some`, but refused if an alias holds any of them."""
        holding = sa.select(aliases.c.alias).where(
            aliases.c.name == self.name, aliases.c.version.between(low, high)
        )
        if holders := self.connection.scalars(holding).all():
            raise ConflictError(
                "held_by_alias",
                f"The alias {listing(holders)} holds a version that this would delete. "
                "Move or delete the alias first.",
            )
        more = self.delete_some(low, high)
        if not self.connection.scalar(_OLDEST_KEPT, {"name": self.name, "skip": 0}):
            self.set_keep_versions(None)
        return more

    def delete_some(self, low: int, high: int) -> bool:
        """Delete the oldest few from `low` to `high` that no alias holds. True if more are left."""
        found = self.connection.execute(
            _UNHELD, {"name": self.name, "low": low, "high": high}
        ).all()
        fitting = sum(total <= _BATCH_BYTES for total in accumulate(size for _, size in found))
        batch = [version for version, _ in found[: min(max(1, fitting), _BATCH_VERSIONS)]]
        if batch:
            for removal in _REMOVALS:
                self.connection.execute(removal, {"n": self.name, "v": batch})
            pieces.free(self.connection, self.name, batch)
        return len(batch) < len(found)

    def add_alias(self, alias: str, version: int) -> None:
        self.connection.execute(
            aliases.insert().values(name=self.name, alias=alias, version=version)
        )

    def remove_alias(self, alias: str) -> None:
        this = (aliases.c.name == self.name) & (aliases.c.alias == alias)
        self.connection.execute(aliases.delete().where(this))


def _check_size(value: bytes) -> None:
    if len(value) > _MAX_VALUE_BYTES:
        raise TooLargeError(
            "model_too_large",
            f"The names of this model's terms take over {_MAX_VALUE_BYTES // MIB} MiB. "
            "Use shorter column names and category values.",
        )
