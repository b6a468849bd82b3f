"""Models in memory, bounded in bytes. Versions never change; only what a name means can."""

import asyncio
import threading
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from cachetools import LRUCache

from service.models.predictor import Predictor
from service.models.stored import Parameters
from service.runtime.errors import ConflictError, NotFoundError, UnavailableError
from service.runtime.pools import Pool
from service.storage.store import Store, resolve
from solvers.inference import Inference

# Another machine's change shows only by asking again. On SQLite there is no other machine, and
# asking again matters only if a writer died between its commit and its stamp.
_FRESH_SECONDS_SHARED, _FRESH_SECONDS_LOCAL = 0.5, 30.0
_RETRY_SECONDS = 1.0
_POINTER_BYTES = 600
# How long a request waits for a silent store when it could use the last known version.
_PATIENCE_SECONDS = 1.0


class _Pointer(NamedTuple):
    version: str
    slot: int
    stamp: int
    expires: float


class ModelCache:
    def __init__(self, store: Store, capacity: int) -> None:
        self._store, self._stamps = store, store.stamps.values
        local = store.database.path is not None
        self._fresh_seconds = _FRESH_SECONDS_LOCAL if local else _FRESH_SECONDS_SHARED
        # Entries are (value, bytes): a pointer under a reference, the rest under (kind, version).
        self._entries: Any = LRUCache(capacity, getsizeof=lambda entry: entry[1])
        self._lock = threading.Lock()
        # What has been used since the last change, and so needs no lock or place in the order.
        self._recent: dict[str, tuple[Predictor, int, int, float]] = {}
        self._retry_at = 0.0

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def _get(self, key: Any) -> Any:
        with self._lock:
            entry = self._entries.get(key)
        return entry and entry[0]

    def _put(self, key: Any, value: Any, size: int) -> None:
        with self._lock:
            if size <= self._entries.maxsize:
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

    def _last_known(self, reference: str, *, unchanged: bool = False) -> Predictor | None:
        """`unchanged` leaves out a model that this machine is known to have written to since."""
        pointer: _Pointer | None = self._get(reference)
        if pointer is None or (unchanged and self._stamps[pointer.slot] != pointer.stamp):
            return None
        return self._behind(pointer)

    def _behind(self, pointer: _Pointer) -> Predictor | None:
        predictor: Predictor | None = self._get(("predictor", pointer.version))
        return predictor

    def _may_ask(self) -> bool:
        """While the store is away, one request a second tries it and the others do not wait."""
        if monotonic() < self._retry_at:
            return False
        if self._retry_at:
            self._note_store_away()
        return True

    def _note_store_away(self) -> None:
        self._retry_at = monotonic() + _RETRY_SECONDS

    def get(self, reference: str) -> tuple[Predictor, bool]:
        """The model, and whether it is only the last known one because the store is away."""
        if predictor := self.fresh(reference):
            return predictor, False
        if (predictor := self._last_known(reference, unchanged=True)) and not self._may_ask():
            return predictor, True
        return self._ask(reference)

    async def get_soon(self, reference: str, pool: Pool) -> tuple[Predictor, bool]:
        """`get`, for the event loop."""
        if predictor := self.fresh(reference):
            return predictor, False
        known = self._last_known(reference, unchanged=True)
        if known is None:
            return await pool.submit(partial(self.get, reference))
        if self._may_ask():
            try:
                lookup = pool.submit(partial(self._ask, reference))
                return await asyncio.wait_for(asyncio.shield(lookup), _PATIENCE_SECONDS)
            except (TimeoutError, UnavailableError):
                self._note_store_away()
        return known, True

    def _ask(self, reference: str) -> tuple[Predictor, bool]:
        """`get`, always trying the store."""
        try:
            return self._load(reference), False
        except NotFoundError:
            self._retry_at = 0.0
            with self._lock:
                self._entries.pop(reference, None)
                self._recent = {}
            raise
        except UnavailableError:
            self._note_store_away()
            if predictor := self._last_known(reference):
                return predictor, True
            raise

    def _load(self, reference: str) -> Predictor:
        slot = self._store.stamps.slot(reference.partition("@")[0])
        # Both are taken before the read, so that a change during it is noticed next time.
        stamp, expires = self._stamps[slot], monotonic() + self._fresh_seconds
        predictor: Predictor | None = None
        with self._store.database.reading() as connection:
            while predictor is None:
                name, version = resolve(connection, reference)
                key = ("predictor", f"{name}@{version}")
                predictor = self._get(key)
                if predictor is None and (
                    data := self._store.parameters(connection, name, version)
                ):
                    predictor = Predictor(name, version, Parameters.model_validate_json(data))
                    self._put(key, predictor, _predictor_bytes(predictor, len(data)))
        self._retry_at = 0.0
        self._put(reference, _Pointer(predictor.reference, slot, stamp, expires), _POINTER_BYTES)
        return predictor

    def inference(self, predictor: Predictor) -> Inference:
        """What intervals need, or the reason why the model has none."""
        key = ("inference", predictor.reference)
        inference: Inference | None = self._get(key)
        if inference is None:
            model = self._store.model(predictor.reference)
            inference = model.inference()
            if obstacle := model.why_no_inference(inference):
                raise ConflictError("no_intervals", f"This model has no intervals. {obstacle[1]}")
            self._put(key, inference, 8000 + model.inference_bytes)
        return inference


def _predictor_bytes(predictor: Predictor, stored: int) -> int:
    """Measured roughly: Python objects take several times their JSON."""
    terms = predictor.terms
    tables = sum(16 * contrast.size for contrast in terms.contrasts)
    return 8000 + 6 * stored + 300 * sum(map(len, terms.levels.values())) + tables
