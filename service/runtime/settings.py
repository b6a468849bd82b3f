"""Settings, each from a FITLINE_* variable. docs/operations.md explains them."""

import ipaddress
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_data_path
from pydantic import BeforeValidator, ByteSize, DirectoryPath, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

MIB = 1 << 20
_PORT = 8000


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _unless_link(port: Any) -> Any:
    """Kubernetes tells every pod about a Service named fitline with FITLINE_PORT=tcp://..."""
    return _PORT if str(port).startswith(("tcp://", "udp://", "sctp://")) else port


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]


def available_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or the container's limit if that is lower."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            return min(memory, int((cgroup / name).read_text()))
    return memory


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may use, allowing for a container's CPU quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _default_database() -> str:
    return f"sqlite:///{user_data_path('fitline') / 'fitline.db'}"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FITLINE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: Annotated[int, BeforeValidator(_unless_link)] = Field(default=_PORT, ge=0, le=65535)
    workers: PositiveInt = 1
    root_path: str = ""
    database_url: str = Field(default_factory=_default_database, repr=False)

    api_keys: CommaList = Field(default=[], repr=False)
    read_keys: CommaList = Field(default=[], repr=False)
    no_auth: bool = False
    allowed_hosts: CommaList = []

    max_json_bytes: ByteSize = ByteSize(128 * MIB)
    max_body_bytes: ByteSize = ByteSize(16 << 30)
    max_spool_bytes: ByteSize = ByteSize(64 << 30)
    max_cells: PositiveInt = 1 << 31
    max_terms: PositiveInt = 200_000
    max_levels: PositiveInt = 100_000
    upload_idle_seconds: PositiveFloat = 60
    concurrent_fits: PositiveInt = 4
    queued_fits: int = Field(default=128, ge=0)
    queued_jobs: PositiveInt = 1000

    threads: PositiveInt | None = None
    memory_bytes: ByteSize | None = None
    cache_bytes: ByteSize = ByteSize(128 * MIB)
    spool_dir: DirectoryPath | None = None
    large_cells: PositiveInt = 10_000_000

    data_roots: CommaList = []
    dask_scheduler: str | None = None
    job_lease_seconds: PositiveFloat = 15
    job_expiry_seconds: PositiveFloat = 7 * 24 * 3600

    drain_seconds: int = Field(default=0, ge=0)
    shutdown_seconds: PositiveInt = 60
    access_log: bool = False
    # Set by `fitline serve` for its workers, which share files there.
    run_dir: Path | None = None

    def without_secrets(self) -> "Settings":
        return self.model_copy(update={"database_url": "", "api_keys": [], "read_keys": []})

    @property
    def thread_count(self) -> int:
        """How many cores one worker's fits may use."""
        return self.threads or max(1, available_cpus() // self.workers)

    @property
    def memory_budget(self) -> int:
        """What one worker's requests may hold at once."""
        return self.memory_bytes or int(0.6 * available_memory() / self.workers)
