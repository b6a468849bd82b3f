"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness.bench import shared
from benchmarks.harness.processes import LOOPBACK, Process, free_port, run


def _programs():
    # Debian keeps the server's programs off PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or next(reversed(debian), None)):
        raise FileNotFoundError("PostgreSQL's initdb was not found. Install PostgreSQL.")
    return Path(initdb).resolve().parent


@shared
def postgres_url(bench):
    programs, port = _programs(), str(free_port())
    folder = Path(bench.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-postgres-")))
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    if user:
        shutil.chown(folder, user)
    create = [programs / "initdb", "-D", "data", "-U", "bench", "-A", "trust", "--no-sync"]
    run(create, folder, user=user)
    address = ["-h", LOOPBACK, "-p", port]
    command = [programs / "postgres", "-D", "data", "-k", "", *address]
    server = bench.enter_context(Process(command, folder, user=user))
    server.wait_until(lambda: subprocess.call([programs / "pg_isready", "-q", *address]) == 0)
    return f"postgresql://bench@{LOOPBACK}:{port}/postgres"
