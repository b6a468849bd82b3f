"""Models in memory, bounded in bytes. Versions never change; only what a name means can."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from cachetools import LRUCache

from service.model.intervals import Intervals
from service.model.kinds import kind_named
from service.model.predictor import Predictor
from service.model.spec import Obstacle
from service.model.stored import Parameters
from service.runtime.budgets import Resources
from service.runtime.errors import ConflictError, NotFoundError, UnavailableError
from service.runtime.pools import Pool
from service.runtime.workspace import Workspace
from service.storage.layer_pages import LayerGoneError, attach
from service.storage.store import LOADING, Store, load_parameters, resolve
from solvers.linalg.threads import checkpoint, reserve

# A model, and whether it is only the last known one because the store is away.
Found: TypeAlias = tuple[Predictor, bool]

# Another machine's change shows only by asking again. On SQLite there is no other machine, and
# asking again matters only if a writer died between its commit and its stamp.
_FRESH_SECONDS_SHARED, FRESH_SECONDS_LOCAL = 0.5, 30.0
_RETRY_SECONDS = 1.0
_POINTER_BYTES = 600
# How long a request waits for a silent store when it could use the last known version.
_PATIENCE_SECONDS = 1.0
_RECHECK_THREADS = 4


class _Pointer(NamedTuple):
    version: str
    slot: int
    stamp: int
    expires: float


class ModelCache:
    def __init__(self, store: Store, capacity: int, resources: Resources) -> None:
        self._store, self._stamps = store, store.stamps.values
        local = store.database.path is not None
        self._fresh_seconds = FRESH_SECONDS_LOCAL if local else _FRESH_SECONDS_SHARED
        # Entries are (value, bytes): a pointer under a reference, the rest under (kind, version).
        self._entries: Any = LRUCache(capacity, getsizeof=lambda entry: entry[1])
        # What one wide model's intervals need would push everything else out, so it is kept apart.
        self._wide: Any = LRUCache(resources.memory.total // 2, getsizeof=lambda entry: entry[1])
        self._resources, self._lock = resources, threading.Lock()
        self._factorising: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        # What has been used since the last change, and so needs no lock or place in the order.
        self._recent: dict[str, tuple[Predictor, int, int, float]] = {}
        self._retry_at = 0.0
        # Threads of its own, since requests that wait for a silent store may fill any other pool.
        self._rechecks = ThreadPoolExecutor(_RECHECK_THREADS, thread_name_prefix="recheck")

    def close(self) -> None:
        self._rechecks.shutdown(cancel_futures=True)

    @property
    def size(self) -> int:
        return int(self._entries.currsize + self._wide.currsize)

    def _get(self, key: Any) -> Any:
        with self._lock:
            entry = self._entries.get(key) or self._wide.get(key)
        return entry and entry[0]

    def _put(self, key: Any, value: Any, size: int, *, may_be_wide: bool = False) -> None:
        with self._lock:
            if may_be_wide and self._entries.maxsize // 4 < size <= self._wide.maxsize:
                self._wide[key] = value, size
            elif size <= self._entries.maxsize:
                self._entries[key] = value, size
            self._recent = {}

    def fresh(self, reference: str) -> Predictor | None:
        """The model, if it is here and known to be current. Never blocks."""
        recent = self._recent
        found = recent.get(reference)
        if found is None:
            pointer: _Pointer | None = self._get(reference)
            if pointer is None or (predictor := self._behind(pointer)) is None:
                return None
            found = recent[reference] = predictor, *pointer[1:]
        predictor, slot, stamp, expires = found
        return predictor if self._stamps[slot] == stamp and monotonic() < expires else None

    def _unchanged(self, reference: str) -> Predictor | None:
        """The last known model, unless this machine has written to its name since."""
        pointer: _Pointer | None = self._get(reference)
        if pointer is None or self._stamps[pointer.slot] != pointer.stamp:
            return None
        return self._behind(pointer)

    def _behind(self, pointer: _Pointer) -> Predictor | None:
        predictor: Predictor | None = self._get(("predictor", pointer.version))
        return predictor

    def _recheck(self, reference: str) -> Future[Found] | None:
        """A look-up worth waiting for. While the store is away, it is tried once a second."""
        if monotonic() < self._retry_at:
            return None
        silent = self._store.database.silent
        if self._retry_at or silent:
            self._note_store_away()
        lookup = self._rechecks.submit(self._ask, reference)
        return None if silent else lookup

    def _note_store_away(self) -> None:
        self._retry_at = monotonic() + _RETRY_SECONDS

    def get(self, reference: str) -> Found:
        if predictor := self.fresh(reference):
            return predictor, False
        if (known := self._unchanged(reference)) is None:
            return self._ask(reference)
        if lookup := self._recheck(reference):
            with suppress(TimeoutError, UnavailableError):
                return lookup.result(_PATIENCE_SECONDS)
            lookup.cancel()
            self._note_store_away()
        return known, True

    async def get_soon(self, reference: str, pool: Pool) -> Found:
        """`get`, for the event loop."""
        if predictor := self.fresh(reference):
            return predictor, False
        if (known := self._unchanged(reference)) is None:
            return await pool.submit(partial(self.get, reference))
        if lookup := self._recheck(reference):
            with suppress(TimeoutError, UnavailableError):
                return await asyncio.wait_for(asyncio.wrap_future(lookup), _PATIENCE_SECONDS)
            self._note_store_away()
        return known, True

    def _ask(self, reference: str) -> Found:
        """`get`, always trying the store."""
        slot = self._store.stamps.slot(reference.partition("@")[0])
        # Both are taken before the read, so that a change during it is noticed next time.
        stamp, expires = self._stamps[slot], monotonic() + self._fresh_seconds
        try:
            predictor = self._load(reference)
        except NotFoundError:
            self._retry_at = 0.0
            with self._lock:
                self._entries.pop(reference, None)
                self._recent = {}
            raise
        except UnavailableError as error:
            if error.code == "busy":  # For want of memory: the store itself is there.
                raise
            self._note_store_away()
            pointer: _Pointer | None = self._get(reference)
            if pointer is None or (known := self._behind(pointer)) is None:
                raise
            # One request has waited to learn of the change. The next ones need not.
            self._put(reference, pointer._replace(stamp=stamp, expires=0.0), _POINTER_BYTES)
            return known, True
        self._retry_at = 0.0
        for each in {reference, predictor.reference}:
            self._put(each, _Pointer(predictor.reference, slot, stamp, expires), _POINTER_BYTES)
        return predictor, False

    def _load(self, reference: str) -> Predictor:
        predictor: Predictor | None = None
        workspace = Workspace(self._resources)
        with closing(workspace), self._store.database.reading() as connection:
            while predictor is None:
                name, version = resolve(connection, reference)
                key = ("predictor", f"{name}@{version}")
                predictor = self._get(key)
                if not predictor and (
                    stored := load_parameters(connection, name, version, workspace)
                ):
                    predictor = self._made(name, version, stored[0], workspace)
                    if predictor is not None:
                        size = _predictor_bytes(predictor, stored[1])
                        self._put(key, predictor, size, may_be_wide=bool(predictor.held_bytes))
        return predictor

    def _made(
        self, name: str, version: int, parameters: Parameters, workspace: Workspace
    ) -> Predictor | None:
        """None if the version was deleted before its groups were read."""
        token = reserve.set(workspace.reserve)
        try:
            predictor = kind_named(parameters.spec.kind).predictor(name, version, parameters)
            predictor.prepare()
            return predictor
        except LayerGoneError:
            return None
        finally:
            reserve.reset(token)
            attach(parameters.layers, name, self._store.database)

    def with_intervals(self, reference: str, predictor: Predictor) -> tuple[Predictor, Intervals]:
        """If an append has just pruned that version, these are of the one now meant."""
        while True:
            with suppress(NotFoundError):
                return predictor, self.intervals(predictor)
            gone, predictor = predictor, self._ask(reference)[0]
            if predictor.reference == gone.reference:
                return predictor, self.intervals(predictor)

    def intervals(self, predictor: Predictor) -> Intervals:
        """What intervals need, or the reason why the model has none."""
        key = ("intervals", predictor.reference)
        with self._alone_with(predictor.reference):
            found: Intervals | str | None = self._get(key)
            if found is None:
                found, size = self._factorise(predictor.reference)
                self._put(key, found, 8000 + size, may_be_wide=True)
        if isinstance(found, str):
            raise ConflictError("no_intervals", f"This model has no intervals. {found}")
        return found

    @contextmanager
    def _alone_with(self, reference: str) -> Iterator[None]:
        with self._lock:
            turn = self._factorising.setdefault(reference, threading.Lock())
        while not turn.acquire(timeout=0.2):
            checkpoint.get()()
            if self._store.database.silent:  # Waiting in line would hold every thread of a pool.
                raise UnavailableError("store_unavailable", "The model store does not answer.")
        try:
            yield
        finally:
            turn.release()

    def _factorise(self, reference: str) -> tuple[Intervals | str, int]:
        with closing(Workspace(self._resources)) as workspace:
            model = self._store.model(reference, workspace)
            # This takes the place of the copies that loading made.
            workspace.reserve_at_least(model.inference_bytes, LOADING)
            found = kind_named(model.spec.kind).intervals(model)
        return (found.reason, 0) if isinstance(found, Obstacle) else (found, found.nbytes)


def _predictor_bytes(predictor: Predictor, stored: int) -> int:
    """Measured roughly: Python objects take several times their JSON."""
    tables = sum(16 * table.size for table in predictor.design.levels.tables.values())
    labels = 300 * sum(map(len, predictor.labels.values()))
    return 8000 + 6 * stored + labels + tables + predictor.held_bytes
