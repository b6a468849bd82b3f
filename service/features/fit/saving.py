"""Giving a model its name and version, and storing it once."""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson
import sqlalchemy as sa

from service.model.model import Model
from service.runtime.errors import ServiceError
from service.runtime.notices import Notice
from service.runtime.timing import Stopwatch, timestamp
from service.runtime.workspace import Workspace
from service.services import Services
from service.storage.receipts import AlreadyDoneError, Receipt
from service.storage.store import load_model, resolve
from service.storage.writer import NameWriter
from service.tables.payload import Payload

# What a use case gets from `save` or `append`, and returns as it is.
Saved: TypeAlias = bytes
Action: TypeAlias = Callable[[Payload, "Write"], Saved]
_PRELOADED_TERMS = 1000


@dataclass
class Write:
    """One request that stores a version. `also` joins its transaction, and is given the reply."""

    services: Services
    workspace: Workspace
    also: Callable[[sa.Connection, bytes], None] = lambda connection, reply: None
    watch: Stopwatch = field(default_factory=Stopwatch)
    stored: bool = False

    def run(self, action: Action, received: Payload, path: str, key: bytes | None) -> bytes:
        """Run the action, unless it has run before under this idempotency `key`."""
        self.watch = Stopwatch()  # The wait for a thread is not part of any phase.
        payload = received.unwrapped(self.workspace)
        if key is None:
            return action(payload, self)
        receipt = Receipt(hashlib.sha256(key).hexdigest(), payload.fingerprint(path))
        self.also = receipt.record
        while (first := receipt.find(self.services.store.database)) is None:
            with suppress(AlreadyDoneError):
                return action(payload, self)
        self.stored = True
        return first

    def save(self, name: str | None, model: Model, *, imported: bool = False) -> Saved:
        """A fit's `keep_versions` becomes the name's. An import never prunes."""
        name = name or f"model-{secrets.token_hex(6)}"
        contents = model.contents()
        with self.services.store.writing(name) as writer:
            if not imported:
                writer.set_keep_versions(model.options.get("keep_versions"))
            reply = self.add(writer, model, contents, prune=not imported)
        self.preload(name, model)
        return reply

    def append(
        self,
        name: str,
        from_version: int | None,
        extend: Callable[[Model], Model | None],
        why_not: Callable[[], list[Notice]],
    ) -> Saved:
        """Store `extend(parent)`. It is called again if another write changes the parent first.

        If it gives None, nothing is stored: the reply is the parent's, with `why_not`'s warnings.
        """
        store = self.services.store
        reference = name if from_version is None else f"{name}@{from_version}"
        parent = store.model(reference)
        if (model := extend(parent)) is not None:
            with store.writing(name) as writer:
                if resolve(writer.connection, reference)[1] != parent.description["version"]:
                    # The name is now ours, so this second try is the last.
                    model = extend(parent := load_model(writer.connection, reference))
                if model is not None:
                    reply = self.add(writer, model, model.contents())
        if model is None:
            return orjson.dumps(parent.description | {"warnings": why_not()})
        self.preload(name, model)
        return reply

    def add(
        self, writer: NameWriter, model: Model, contents: tuple[bytes, bytes], *, prune: bool = True
    ) -> bytes:
        """Only the name's `keep_versions` counts, never one that the model brings with it."""
        self.workspace.check()
        name, version = writer.name, writer.last_version + 1
        writer.add_contents(version, *contents)
        self.watch.lap("store_ms")
        identity = {"model": f"{name}@{version}", "name": name, "version": version}
        # An import brings its own time and timing, and keeps them.
        description: dict[str, Any] = identity | {"created_at": timestamp()} | model.description
        description.setdefault("timing", self.watch.report())
        options = model.options | {"keep_versions": writer.keep_versions}
        if writer.keep_versions is None:
            del options["keep_versions"]
        reply = writer.add_description(description | identity | {"options": options})
        if prune:
            writer.prune()
        self.also(writer.connection, reply)
        self.stored = True
        return reply

    def preload(self, name: str, model: Model) -> None:
        """The first prediction usually follows at once."""
        if len(model.parameters.theta) <= _PRELOADED_TERMS:
            with suppress(ServiceError):
                self.services.cache.get(name)
