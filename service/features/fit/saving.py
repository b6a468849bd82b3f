"""Giving a model its name and version, and storing it once."""

import hashlib
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson
import sqlalchemy as sa

from fitline.options import AppendOptions
from service.model.model import Model
from service.runtime.errors import ConflictError
from service.runtime.notices import Notice, notice
from service.runtime.timing import Stopwatch, timestamp
from service.runtime.workspace import Workspace
from service.services import Services
from service.storage.layer_pages import LayerGoneError
from service.storage.receipts import Receipt
from service.storage.store import load_model, resolve, room_for
from service.storage.writer import NameWriter
from service.tables.payload import Payload

# The reply, or its promise: a fit's thread moves on while the commit waits for the disk.
Saved: TypeAlias = bytes | Future[bytes]
Action: TypeAlias = Callable[[Payload, "Write"], Saved]

_ALL_KEPT = notice(
    "versions_kept",
    "The version that this builds on had keep_versions, but the name has none, so every version "
    "is kept. To delete old ones, give keep_versions to an append or a fit.",
)


@dataclass
class Write:
    """One request that stores a version."""

    services: Services
    workspace: Workspace
    # Joins the transaction, to record the reply as a key's receipt or as a job's result.
    also: Callable[[sa.Connection, bytes], None] = lambda connection, reply: None
    watch: Stopwatch = field(default_factory=Stopwatch)
    # The reply before it was encoded, if this request stored a version.
    description: dict[str, Any] | None = None

    def run(self, action: Action, received: Payload, path: str, key: bytes | None) -> Saved:
        """Raises `AlreadyDoneError`, now or at the commit, if the idempotency `key` is used up."""
        self.watch = Stopwatch()  # The wait for a thread is not part of any phase.
        payload = received.unwrapped(self.workspace)
        if key is not None:
            receipt = Receipt(hashlib.sha256(key).hexdigest(), payload.fingerprint(path))
            with self.services.store.database.reading() as connection:
                receipt.check_unused(connection)
            self.also = receipt.record
        return action(payload, self)

    def save(self, name: str | None, model: Model, *, imported: bool = False) -> Saved:
        """A fit's `keep_versions` becomes the name's. An import never prunes."""
        contents = model.contents()

        def change(writer: NameWriter) -> bytes:
            if not imported:
                writer.set_keep_versions(model.options.get("keep_versions"))
            return self._add(writer, model, contents, prune=not imported)

        name = name or f"model-{secrets.token_hex(6)}"
        return self.services.store.add(name, change, room_for(model, contents))

    def append(
        self,
        name: str,
        options: AppendOptions,
        extend: Callable[[Model], Model | None],
        why_not: Callable[[], list[Notice]],
    ) -> Saved:
        """Store `extend(parent)`. It is called again if another write changes the parent first.

        If it gives None, nothing is stored: the reply is the parent's, with `why_not`'s warnings.
        """
        store = self.services.store
        reference = name if options.from_version is None else f"{name}@{options.from_version}"
        while True:
            parent = store.model(reference, self.workspace)
            # Another append may prune it before its groups are read.
            with suppress(LayerGoneError):
                model = extend(parent)
                break
        if model is None:
            return orjson.dumps(parent.description | {"warnings": why_not()})
        built_on, contents = parent.description["version"], model.contents()

        def change(writer: NameWriter) -> bytes:
            writer.set_keep_versions(options.keep_versions or writer.keep_versions)
            if resolve(writer.connection, reference)[1] == built_on:
                return self._add(writer, model, contents)
            # Another write came first. The name is now ours, so this second try is the last.
            again = extend(load_model(writer.connection, reference, self.workspace))
            if again is None:
                detail = "The model was replaced during this append, and no row suits the new one."
                raise ConflictError("model_changed", f"{detail} {why_not()[-1]['message']}")
            return self._add(writer, again, again.contents())

        return store.add(name, change, room_for(model, contents))

    def _add(
        self, writer: NameWriter, model: Model, contents: tuple[bytes, bytes], *, prune: bool = True
    ) -> bytes:
        """Only the name's `keep_versions` counts, never one that the model brings with it."""
        self.workspace.check()
        name, version = writer.name, writer.last_version
        writer.add_contents(version, *contents)
        writer.add_layers(version, model.parameters.layers)
        self.watch.lap("store_ms")
        identity = {"model": f"{name}@{version}", "name": name, "version": version}
        # An import brings its own time and timing, and keeps them.
        description: dict[str, Any] = identity | {"created_at": timestamp()} | model.description
        description.setdefault("timing", self.watch.report())
        options = model.options | {"keep_versions": writer.keep_versions}
        if writer.keep_versions is None:
            del options["keep_versions"]
            if prune and model.options.get("keep_versions"):
                description["warnings"] = [*description["warnings"], _ALL_KEPT]
        self.description = description | identity | {"options": options}
        reply = writer.add_description(self.description)
        if prune:
            writer.prune()
        self.also(writer.connection, reply)
        return reply
