"""Names, versions and aliases."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from service.model.brief import brief_of
from service.model.layers import exported
from service.model.model import Model
from service.model.stored import FORMAT, OLDEST_UNCONVERTED, Parameters, Statistics
from service.model.upgrading import converted, with_relations
from service.runtime.errors import ConflictError, NotFoundError, UnavailableError, quote
from service.runtime.workspace import Workspace
from service.storage import layer_pages, pieces
from service.storage.commits import Committer
from service.storage.database import Database, run
from service.storage.stamps import Stamps
from service.storage.writer import NameWriter

# Between the steps of a long deletion. SQLite's other writers try the lock every millisecond.
_PAUSE_SECONDS = 0.003

# Loading a version holds the driver's buffer, its pieces, those joined, and what is made of them.
_COPIES = 4
LOADING = "Loading this model"

_NEWEST = "SELECT version FROM versions WHERE name = :name ORDER BY version DESC LIMIT 1"
_NUMBERED = "SELECT version FROM versions WHERE name = :name AND version = :tag"
_ALIASED = "SELECT version FROM aliases WHERE name = :name AND alias = :tag"
_VERSION = "versions JOIN contents USING (name, version) WHERE name = :name AND version = :version"
_SIZES = f"""SELECT length(description) + length(parameters) + length(statistics), ({pieces.SIZE})
    FROM {_VERSION}"""
_WHOLE = f"SELECT format, description, parameters, statistics FROM {_VERSION}"
_NEWEST_BRIEFS = """SELECT name, brief FROM versions JOIN (
        SELECT name, max(version) AS version FROM versions
        WHERE name > :cursor AND name >= :prefix AND name < :end
        GROUP BY name ORDER BY name LIMIT :limit
    ) AS newest USING (name, version) ORDER BY name"""


def resolve(connection: sa.Connection, reference: str) -> tuple[str, int]:
    name, _, tag = reference.partition("@")
    query = _NUMBERED if tag.isdigit() else _ALIASED if tag else _NEWEST
    for (version,) in run(connection, query, name=name, tag=int(tag) if tag.isdigit() else tag):
        return name, version
    raise NotFoundError(
        "model_not_found", f"There is no model {quote(reference, 260)}. GET /models lists them."
    )


def aliases_of(connection: sa.Connection, name: str) -> dict[str, int]:
    query = "SELECT alias, version FROM aliases WHERE name = :name ORDER BY alias"
    return dict(run(connection, query, name=name))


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
        if self.format < OLDEST_UNCONVERTED:
            return with_relations(converted(description, orjson.loads(self.parameters), statistics))
        return Model(description, Parameters.model_validate_json(self.parameters), statistics)


def _load(connection: sa.Connection, reference: str, workspace: Workspace | None) -> _StoredVersion:
    """The one way to read a whole version. Its memory is first claimed from `workspace`."""
    while True:  # Another request may delete the version between these reads; then look again.
        name, version = resolve(connection, reference)
        for size, in_pieces in run(connection, _SIZES, name=name, version=version):
            if workspace is not None:
                workspace.reserve_at_least(_COPIES * (size + in_pieces), LOADING)
            rest = pieces.read(connection, name, version) if in_pieces else []
            # The row comes last: if it is still there, no piece was missing.
            for *head, first in run(connection, _WHOLE, name=name, version=version):
                return _StoredVersion._make([*head, b"".join([first, *rest])])


def load_model(
    connection: sa.Connection,
    reference: str,
    workspace: Workspace | None,
    later: Database | None = None,
) -> Model:
    """Its groups are read when they are wanted: through `later`, or else on this connection."""
    model = _load(connection, reference, workspace).model()
    layer_pages.attach(model.parameters.layers, reference.partition("@")[0], later or connection)
    return model


def load_whole(
    connection: sa.Connection,
    reference: str,
    workspace: Workspace | None = None,
    sent: set[str] | None = None,
) -> tuple[bytes, bytes, bytes, bytes]:
    """The description, parameters, statistics and layers as JSON, in the current format.

    It needs a snapshot. It leaves out the layers in `sent`, and adds the others to those.
    """
    stored, sent = _load(connection, reference, workspace), set() if sent is None else sent
    if not OLDEST_UNCONVERTED <= stored.format <= FORMAT:
        model = stored.model()
        return orjson.dumps(model.description), *model.contents(), b""
    layers = Parameters.model_validate_json(stored.parameters).layers
    layers = [layer for layer in layers if layer.digest not in sent]
    sent.update(layer.digest for layer in layers)
    if workspace is not None:
        workspace.reserve(_COPIES * sum(layer.size for layer in layers), "This export")
    layer_pages.attach(layers, reference.partition("@")[0], connection)
    return stored.description, stored.parameters, stored.statistics, exported(layers)


def load_parameters(
    connection: sa.Connection, name: str, version: int, workspace: Workspace
) -> tuple[Parameters, int] | None:
    """With their stored size; None if just deleted. Their layers read on this connection."""
    query = f"SELECT format, parameters FROM {_VERSION}"
    for stored_format, data in run(connection, query, name=name, version=version):
        if OLDEST_UNCONVERTED <= stored_format <= FORMAT:
            parameters = Parameters.model_validate_json(data)
            layer_pages.attach(parameters.layers, name, connection)
            return parameters, len(data)
        with suppress(NotFoundError):
            return load_model(connection, f"{name}@{version}", workspace).parameters, len(data)
    return None


def room_for(model: Model, contents: tuple[bytes, bytes]) -> int:
    """What a version takes on disk. Its description is about as long as its parameters."""
    parameters, statistics = contents
    layers = layer_pages.unstored_bytes(model.parameters.layers)
    return 2 * len(parameters) + len(statistics) + layers


class Store:
    def __init__(self, database: Database, stamps: Stamps) -> None:
        self.database, self.stamps = database, stamps
        self._committer = Committer(database)
        self._pruners = ThreadPoolExecutor(thread_name_prefix="prune")

    def close(self) -> None:
        self._committer.close()
        self._pruners.shutdown()
        self.database.close()

    def add(self, name: str, change: Callable[[NameWriter], bytes], size: int) -> Future[bytes]:
        """Let `change` add the name's next version. Its result comes once that is on disk."""
        outcome: Future[bytes] = Future()
        written: list[tuple[bytes, int]] = []

        def write(connection: sa.Connection) -> None:
            writer = NameWriter(connection, name, new_versions=1)
            written.append((change(writer), writer.unpruned_below))

        def finish(error: Exception | None) -> None:
            if written:  # Also if the commit failed: one whose reply was lost may have happened.
                self.stamps.touch(name)
            if error:
                outcome.set_exception(error)
                return
            reply, unpruned_below = written[-1]
            if not unpruned_below:
                outcome.set_result(reply)
                return
            # The write stands even if this fails, and the next one prunes the rest.
            pruning = self._pruners.submit(
                self._in_turns, name, lambda later: later.delete_some(1, unpruned_below - 1)
            )
            pruning.add_done_callback(lambda _: outcome.set_result(reply))

        self._committer.submit(write, size, finish)
        return outcome

    @contextmanager
    def _writing(self, name: str, *, freeing: bool = False) -> Iterator[NameWriter]:
        """A transaction that has the name to itself."""
        committing = False
        try:
            with self.database.writing(freeing=freeing) as connection:
                yield NameWriter(connection, name)
                committing = True
        finally:
            if committing:
                self.stamps.touch(name)

    def _in_turns(self, name: str, step: Callable[[NameWriter], bool]) -> None:
        """Repeat `step` while it says there is more to do, and let other writes in between."""
        more = True
        while more:
            time.sleep(_PAUSE_SECONDS)
            with self._writing(name, freeing=True) as writer:
                more = step(writer)

    def description(self, reference: str) -> bytes:
        query = f"SELECT description FROM {_VERSION}"
        with self.database.reading() as connection:
            while True:  # The version may be deleted between the two reads.
                name, version = resolve(connection, reference)
                for (description,) in run(connection, query, name=name, version=version):
                    return bytes(description)

    def model(self, reference: str, workspace: Workspace | None = None) -> Model:
        with self.database.reading() as connection:
            return load_model(connection, reference, workspace, self.database)

    def whole(
        self, reference: str, workspace: Workspace | None = None
    ) -> tuple[bytes, bytes, bytes, bytes]:
        with self.database.snapshot() as connection:
            return load_whole(connection, reference, workspace)

    def list_models(self, limit: int, cursor: str = "", prefix: str = "") -> dict[str, Any]:
        """The newest version of each name, in name order."""
        bounds = {"cursor": cursor, "prefix": prefix, "end": prefix + "~"}
        rows = self.database.read(_NEWEST_BRIEFS, **bounds, limit=limit + 1)
        return self._page("models", rows, limit)

    def list_versions(self, name: str, limit: int, cursor: int = 0) -> dict[str, Any]:
        query = """SELECT version, brief FROM versions WHERE name = :name AND version > :cursor
            ORDER BY version LIMIT :limit"""
        with self.database.snapshot() as connection:
            resolve(connection, name)
            rows = run(connection, query, name=name, cursor=cursor, limit=limit + 1)
            pointers = aliases_of(connection, name)
        return self._page("versions", rows, limit) | {"aliases": pointers}

    def _page(self, key: str, rows: Any, limit: int) -> dict[str, Any]:
        following = str(rows[limit - 1][0]) if len(rows) > limit else None
        return {key: self.briefs(brief for _, brief in rows[:limit]), "next": following}

    def briefs(self, all_stored: Iterable[bytes]) -> list[dict[str, Any]]:
        briefs = []
        for stored in all_stored:
            brief = orjson.loads(stored)
            with suppress(NotFoundError):  # It has just been deleted.
                if "cv_rmse" not in brief:  # An earlier release stored it.
                    brief = brief_of(orjson.loads(self.description(brief["model"])))
                briefs.append(brief)
        return briefs

    def delete(self, reference: str) -> None:
        """A name goes oldest first, so one that is cut short still means its newest version."""
        name, _, tag = reference.partition("@")
        with self._writing(name, freeing=True) as writer:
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
        with self._writing(name) as writer:
            resolve(writer.connection, f"{name}@{version}")
            writer.set_alias(alias, version)

    def delete_alias(self, name: str, alias: str) -> None:
        with self._writing(name, freeing=True) as writer:
            resolve(writer.connection, f"{name}@{alias}")
            writer.remove_alias(alias)
