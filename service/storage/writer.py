"""Changes to one name, inside one transaction."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import orjson
import sqlalchemy as sa

from service.model.brief import brief_of
from service.model.layers import Layer
from service.model.stored import FORMAT
from service.runtime.errors import ConflictError, TooLargeError, listing
from service.runtime.settings import MIB
from service.storage import layer_pages, pieces
from service.storage.database import run

# Both databases stop at about 1 GB for a row. Only statistics are cut into pieces.
_MAX_VALUE_BYTES = 900 * MIB
# One transaction deletes no more than this, so that other writes get their turn.
_BATCH_VERSIONS, _BATCH_BYTES = 64, pieces.PIECE_BYTES

# The update locks the row, even when it adds nothing.
_LOCK = """INSERT INTO names (name, last_version) VALUES (:name, :new) ON CONFLICT (name)
    DO UPDATE SET last_version = names.last_version + :new RETURNING last_version, keep_versions"""
_ADD_CONTENTS = f"""INSERT INTO contents (name, version, format, parameters, statistics)
    VALUES (:name, :version, {FORMAT}, :parameters, :statistics)"""
_ADD_VERSION = """INSERT INTO versions (name, version, brief, description)
    VALUES (:name, :version, :brief, :description)"""
_OLDEST_KEPT = (
    "SELECT version FROM versions WHERE name = :name ORDER BY version DESC LIMIT 1 OFFSET :skip"
)
_IN_RANGE = "name = :name AND version BETWEEN :low AND :high"
_UNHELD = f"{_IN_RANGE} AND version NOT IN (SELECT version FROM aliases WHERE name = :name)"
_UNHELD_SIZES = f"""SELECT version, length(parameters) + length(statistics) FROM contents
    WHERE {_UNHELD} ORDER BY version LIMIT {_BATCH_VERSIONS + 1}"""
_SET_ALIAS = """INSERT INTO aliases (name, alias, version) VALUES (:name, :alias, :version)
    ON CONFLICT (name, alias) DO UPDATE SET version = :version"""


class NameWriter:
    """Has the name to itself, and takes that many `new_versions` numbers up to `last_version`."""

    last_version: int
    # What the name's latest fit asked for.
    keep_versions: int | None

    def __init__(self, connection: sa.Connection, name: str, new_versions: int = 0) -> None:
        self.connection, self.name = connection, name
        [(self.last_version, self.keep_versions)] = self._run(_LOCK, new=new_versions)
        # Versions below this are to be pruned, and were too many for this transaction.
        self.unpruned_below = 0

    def _run(self, statement: str, **values: Any) -> list[Any]:
        return run(self.connection, statement, name=self.name, **values)

    def set_keep_versions(self, keep: int | None) -> None:
        if keep != self.keep_versions:
            self.keep_versions = keep
            self._run("UPDATE names SET keep_versions = :keep WHERE name = :name", keep=keep)

    def add_contents(self, version: int, parameters: bytes, statistics: bytes) -> None:
        """In order of version."""
        first = pieces.add(self.connection, self.name, version, statistics)
        self._run(_ADD_CONTENTS, version=version, parameters=_checked(parameters), statistics=first)

    def add_layers(self, version: int, layers: Sequence[Layer]) -> None:
        layer_pages.add(self.connection, self.name, version, layers)

    def add_description(self, description: dict[str, Any]) -> bytes:
        brief = brief_of(description)
        version, data = description["version"], _checked(orjson.dumps(description))
        self._run(_ADD_VERSION, version=version, brief=orjson.dumps(brief), description=data)
        return data

    def prune(self) -> None:
        """Start deleting all but the newest `keep_versions` and those that aliases hold."""
        if self.keep_versions is not None:
            for (oldest,) in self._run(_OLDEST_KEPT, skip=self.keep_versions - 1):
                if self.delete_some(1, oldest - 1):
                    self.unpruned_below = oldest

    def delete(self, low: int, high: int) -> bool:
        """`delete_some`, but refused if an alias holds any of them."""
        if held := self._run(f"SELECT alias FROM aliases WHERE {_IN_RANGE}", low=low, high=high):
            raise ConflictError(
                "held_by_alias",
                f"The alias {listing([alias for (alias,) in held])} holds a version that this "
                "would delete. Move or delete the alias first.",
            )
        more = self.delete_some(low, high)
        layer_pages.free_retired(self.connection, self.name)
        if not self._run(_OLDEST_KEPT, skip=0):
            self.set_keep_versions(None)
        return more

    def delete_some(self, low: int, high: int) -> bool:
        """Delete the oldest few from `low` to `high` that no alias holds. True if more are left."""
        if not (found := self._run(_UNHELD_SIZES, low=low, high=high)):
            return False
        fitting = sum(total <= _BATCH_BYTES for total in accumulate(size for _, size in found))
        count = min(max(1, fitting), _BATCH_VERSIONS)
        low, high = found[0][0], found[count - 1][0]
        for table in ("versions", "contents"):
            self._run(f"DELETE FROM {table} WHERE {_UNHELD}", low=low, high=high)
        pieces.free(self.connection, self.name, low, high)
        layer_pages.retire(self.connection, self.name, low, high)
        return count < len(found)

    def set_alias(self, alias: str, version: int) -> None:
        self._run(_SET_ALIAS, alias=alias, version=version)

    def remove_alias(self, alias: str) -> None:
        self._run("DELETE FROM aliases WHERE name = :name AND alias = :alias", alias=alias)


def _checked(value: bytes) -> bytes:
    if len(value) > _MAX_VALUE_BYTES:
        raise TooLargeError(
            "model_too_large",
            f"The names of this model's terms take over {_MAX_VALUE_BYTES // MIB} MiB. "
            "Use shorter column names and category values.",
        )
    return value
