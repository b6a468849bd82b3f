"""What one worker process holds for as long as it lives."""

from service.runtime.budgets import Resources
from service.runtime.pools import Pool
from service.runtime.settings import Settings
from service.runtime.watchdog import Watchdog
from service.storage.cache import ModelCache
from service.storage.jobs import JobQueue
from service.storage.opening import open_store
from service.storage.replies import ReplyCache

_READ_THREADS, _READ_QUEUE = 4, 256
_STORE_THREADS, _STORE_QUEUE = 8, 1024


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.resources = settings, Resources(settings)
        self.store = open_store(settings)
        self.cache = ModelCache(self.store, settings.cache_bytes, self.resources)
        self.replies = ReplyCache(self.store, settings.cache_bytes // 8)
        self.jobs = JobQueue(self.store.database, settings)
        # Apart, so that long fits delay neither large predictions nor quick look-ups.
        self.fits = Pool("fit", settings.concurrent_fits, settings.queued_fits)
        self.reads = Pool("prediction", _READ_THREADS, _READ_QUEUE)
        self.lookups = Pool("store", _STORE_THREADS, _STORE_QUEUE)
        self.watchdog = Watchdog(settings.upload_idle_seconds)
        self.plain_bytes = min(settings.max_json_bytes, settings.max_body_bytes)
        self.draining = False

    def close(self) -> None:
        for pool in (self.fits, self.reads, self.lookups):
            pool.close()
        self.cache.close()
        self.store.close()
