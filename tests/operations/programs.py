"""The other programs that a deployment has, run for real on loopback."""

import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

import psutil
import pytest

from tests.servers import clean_environment, free_port, listening, wait_until

ROOT = Path(__file__).parents[2]


def find_program(name, *folders):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    return path or pytest.skip(f"{name} is not installed")


def unshared(flag):
    """A command prefix that gives a process its own mounts (--mount) or network (--net)."""
    prefix = [find_program("unshare"), "--map-root-user", flag]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip(f"unshare {flag} is not permitted here")
    return prefix


class Program:
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command, log, env=None, **options):
        self._log = Path(log)
        with self._log.open("a") as output:
            self.process = subprocess.Popen(
                [*map(str, command)],
                env=clean_environment() | (env or {}),
                cwd=self._log.parent,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, condition):
        def met():
            assert self.process.poll() is None, self.log
            return condition()

        wait_until(met, 120, self.process.args[0])
        return self

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Postgres:
    PASSWORD = "pg-secret-4f1c"

    def __init__(self):
        folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        self._bin = Path(find_program("initdb", *folders)).resolve().parent
        # It will not run as root, and another user cannot enter pytest's folders.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="fitline-pg-")), free_port()
        (self._folder / "password").write_text(self.PASSWORD)
        if self._user:
            shutil.chown(self._folder, "nobody")
        # A locale that does not sort by code point, as most real databases have.
        options = "-D data -U fitline --pwfile=password -A scram-sha-256 --no-sync -E UTF8"
        locale = "--locale=C --locale-provider=icu --icu-locale=en-US"
        command = [self._bin / "initdb", *options.split(), *locale.split()]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._user)
        self._program = None

    def url(self, database="postgres"):
        return f"postgresql://fitline:{self.PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True)

    def new_database(self):
        database = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {database}")
        return self.url(database)

    def start(self):
        import psycopg

        def accepting():
            with suppress(psycopg.OperationalError), self.connect():
                return True

        if self._program is None:
            options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
            # Tests crash the program and not the machine, so it need not wait for the disk.
            command = [self._bin / "postgres", *options, "-F"]
            self._program = Program(command, self._folder / "log", **self._user)
            self._program.wait_for(accepting)
        return self

    @contextmanager
    def frozen(self):
        """It takes connections and queries, and answers none."""
        parent = psutil.Process(self._program.process.pid)
        parent.suspend()
        everyone = [parent, *parent.children()]
        try:
            for process in everyone:
                process.suspend()
            yield
        finally:
            for process in reversed(everyone):
                process.resume()

    def crash(self):
        """PostgreSQL's immediate shutdown, which needs recovery at the next start."""
        if self._program is not None:
            self._program.process.send_signal(signal.SIGQUIT)
            self._program.process.wait(60)
            self._program = None

    def remove(self):
        self.crash()
        shutil.rmtree(self._folder)


def start_nginx(folder, replica_ports):
    """deploy/nginx.conf as it is, but for its addresses and the folder of its logs."""
    nginx, port = find_program("nginx", "/usr/sbin"), free_port()
    site = (ROOT / "deploy/nginx.conf").read_text()
    changes = {f"replica-{n}:8000": f"127.0.0.1:{p}" for n, p in enumerate(replica_ports, 1)}
    changes |= {"listen 8080": f"listen 127.0.0.1:{port}", "/var/log/nginx": str(folder)}
    for old, new in changes.items():
        assert old in site
        site = site.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};\n" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; events {}\n"
    user = "user root;\n" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(f"{user}{main}http {{\n{paths}{site}}}\n")
    command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return Program(command, folder / "nginx.log").wait_for(lambda: listening(port)), port


def start_s3(folder, access_key, secret_key):
    weed = find_program("weed")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": access_key, "secretKey": secret_key}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
        "-master.volumeSizeLimitMB=16 -volume.max=50 -volume.minFreeSpace=0 -dir=. "
        "-s3 -s3.config=s3.json -s3.port.iceberg=0 "
        "-s3.localSocket=s3.sock -filer.localSocket=filer.sock"
    )
    command = [weed, "server", *options.split(), *(f"-{k}={v}" for k, v in ports.items())]
    port = ports["s3.port"]
    return Program(command, folder / "weed.log").wait_for(lambda: listening(port)), port


class DaskCluster:
    # Or each process would measure itself a hundred times a second.
    _QUIET: ClassVar = {
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false",
        "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    }

    def __init__(self, folder):
        pytest.importorskip("distributed")
        self._folder, self.port, self.workers = folder, free_port(), []
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.scheduler = self._start("scheduler", "--port", self.port)
        self.scheduler.wait_for(lambda: listening(self.port))

    def _start(self, role, *options):
        # Even without a dashboard there is an HTTP server, on all interfaces unless told.
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", role, *options, *loopback]
        log = self._folder / f"{role}-{len(self.workers)}.log"
        return Program(command, log, self._QUIET | {"TMPDIR": str(self._folder)})

    def add_workers(self, count):
        for _ in range(count):
            self.workers.append(self._start("worker", self.address, "--nthreads=1", "--no-nanny"))
        for worker in self.workers[-count:]:
            worker.wait_for(lambda worker=worker: "Registered to" in worker.log)
        return self.workers[-count:]

    def kill(self):
        for program in (*self.workers, self.scheduler):
            program.kill()
