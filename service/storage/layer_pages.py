"""The layers of grouped models. A name holds each once, for as long as a version has it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import sqlalchemy as sa

from service.model.layers import PAGES_AT_ONCE, Layer, NewPages, Part
from service.runtime.errors import ConflictError, NotFoundError, quote
from service.storage.database import Database, run, run_many
from solvers.linalg.threads import checkpoint

# A request that began with a version goes on reading its layers after an append has pruned it.
_RETIRED_SECONDS = 60

_OF_LAYER = "name = :name AND layer = :layer"
_IS_USED = f"SELECT 1 FROM version_layers WHERE {_OF_LAYER} LIMIT 1"
_IS_STORED = f"SELECT 1 FROM layer_pages WHERE {_OF_LAYER} LIMIT 1"
_USE = "INSERT INTO version_layers (name, version, layer) VALUES (:name, :version, :layer)"
_ADD = """INSERT INTO layer_pages (name, layer, part, position, data)
    VALUES (:name, :layer, :part, :position, :data)"""
_READ = f"""SELECT data FROM layer_pages WHERE {_OF_LAYER} AND part = :part
    AND position BETWEEN :low AND :high ORDER BY position"""
_RELEASE = """DELETE FROM version_layers WHERE name = :name AND version BETWEEN :low AND :high
    AND version NOT IN (
        SELECT version FROM versions WHERE name = :name AND version BETWEEN :low AND :high
    ) RETURNING layer"""
_RETIRE = """INSERT INTO retired_layers (name, since, layer) VALUES (:name, :since, :layer)
    ON CONFLICT DO NOTHING"""
_EXPIRE = "DELETE FROM retired_layers WHERE name = :name AND since < :before RETURNING layer"


class LayerGoneError(NotFoundError):
    """The version was deleted after it was loaded, and before its groups were."""


@dataclass(frozen=True)
class StoredPages:
    source: Database | sa.Connection
    name: str
    layer: str

    def read(self, part: Part, positions: Sequence[int]) -> list[bytes]:
        key, pages = {"name": self.name, "layer": self.layer, "part": part}, list[bytes]()
        source = self.source
        with (
            source.reading() if isinstance(source, Database) else nullcontext(source) as connection
        ):
            for low, high in _runs(positions):
                checkpoint.get()()
                pages += (data for (data,) in run(connection, _READ, **key, low=low, high=high))
            if len(pages) == len(positions):
                return pages
            if run(connection, _IS_USED, name=self.name, layer=self.layer):
                detail = f"Some groups of {quote(self.name)} are missing from the store."
                raise ConflictError("damaged_model", f"{detail} Restore it, or fit it again.")
        detail = f"This version of {quote(self.name)} has just been deleted. Use a newer one."
        raise LayerGoneError("model_not_found", detail)


def _runs(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each stretch without a gap."""
    start = 0
    for end, position in enumerate(positions, 1):
        if end in (len(positions), start + PAGES_AT_ONCE) or positions[end] != position + 1:
            yield positions[start], position
            start = end


def attach(layers: Sequence[Layer], name: str, source: Database | sa.Connection) -> None:
    """Let them read their pages, when those are wanted."""
    for layer in layers:
        layer.reading_from(StoredPages(source, name, layer.digest))


def unstored_bytes(layers: Sequence[Layer]) -> int:
    return sum(layer.size for layer in layers if isinstance(layer.pages, NewPages))


def add(connection: sa.Connection, name: str, version: int, layers: Sequence[Layer]) -> None:
    """Those that are not new must belong to a version that the name still has."""
    for layer in layers:
        key = {"name": name, "layer": layer.digest}
        if isinstance(layer.pages, NewPages) and not run(connection, _IS_STORED, **key):
            rows = [
                key | {"part": part, "position": position, "data": data}
                for part, pages in layer.pages.parts.items()
                for position, data in enumerate(pages)
            ]
            run_many(connection, _ADD, rows)
        run(connection, _USE, **key, version=version)


def retire(connection: sa.Connection, name: str, low: int, high: int) -> None:
    """Note the layers that only deleted versions from `low` to `high` had, and free older ones."""
    now, released = int(time.time()), set(run(connection, _RELEASE, name=name, low=low, high=high))
    for (layer,) in released:
        if not run(connection, _IS_USED, name=name, layer=layer):
            run(connection, _RETIRE, name=name, since=now, layer=layer)
    if released:
        free_retired(connection, name, now - _RETIRED_SECONDS)


def free_retired(connection: sa.Connection, name: str, before: int = 2**62) -> None:
    for (layer,) in run(connection, _EXPIRE, name=name, before=before):
        if not run(connection, _IS_USED, name=name, layer=layer):  # An equal one may have come.
            run(connection, f"DELETE FROM layer_pages WHERE {_OF_LAYER}", name=name, layer=layer)
