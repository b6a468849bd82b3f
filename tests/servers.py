"""Real Fitline processes on loopback, for tests to start and stop."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import httpx

from tests.forking import Fork

COMMAND = (sys.executable, "-m", "service")
# A fork would not do for these: they act on imports, or on exit.
_NEED_THE_COMMAND = {"workers", "drain_seconds", "shutdown_seconds"}
# Each client would otherwise load the system's certificates, which no test needs.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
# Linux lets a server listen on a port that is held like this, and gives it to nobody else.
_PORTS_HELD = 200 if sys.platform == "linux" else 0
_holders = deque()


def free_port():
    """A port that refuses connections until the caller's program listens on it."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port = holder.getsockname()[1]
    _holders.append(holder)
    if len(_holders) > _PORTS_HELD:
        _holders.popleft().close()
    return port


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5):
        return True
    return False


def wait_until(condition, seconds=30, what="the condition"):
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, f"Timed out waiting for {what}."
        time.sleep(min(0.02 + waited / 10, 0.1))
    return result


def clean_environment():
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FITLINE_", "AWS_"))}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*"}


class Server:
    """Keywords are settings: `workers=2` sets FITLINE_WORKERS.

    It is forked, which is quick, unless it is given a `command` or an `env`. A test that measures
    its memory should give the command.
    """

    def __init__(self, folder, command=None, env=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = {"database_url": f"sqlite:///{self.folder}/store.db", "port": free_port()}
        self.settings |= settings
        self.port = self.settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=_TLS)
        self._command, self._env = command, env or {}
        self._log = self.folder / f"server-{self.port}.log"
        self.process = None

    @property
    def log(self):
        return self._log.read_text()

    def start(self, wait=True):
        settings = {f"FITLINE_{key.upper()}": str(value) for key, value in self.settings.items()}
        env = clean_environment() | {"TMPDIR": str(self.folder)} | self._env | settings
        with self._log.open("a") as log:
            if self._command or self._env or _NEED_THE_COMMAND & self.settings.keys():
                command = [*map(str, self._command or COMMAND), "serve"]
                self.process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=self.folder,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            else:
                self.process = Fork(["serve"], env, self.folder, self._log, self._log)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log
            with suppress(httpx.TransportError):
                return listening(self.port) and self.http.get("/health/ready").is_success

        wait_until(ready, 120, "the server")
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        """SIGKILL to this server's own process group, workers included."""
        if self.process is not None and self.process.poll() is None:
            try:
                os.killpg(self.process.pid, signal.SIGKILL)
            except ProcessLookupError:  # A fork that has yet to make its group.
                self.process.kill()
            self.process.wait()

    def fit(self, **body):
        return expect(self.http.post("/fit", json=body), 201)

    def predict(self, **body):
        return expect(self.http.post("/predict", json=body), 200)

    def send(self, path, content, media_type="text/csv", headers=None, **query):
        headers = {"Content-Type": media_type} | (headers or {})
        return self.http.post(path, content=content, params=query, headers=headers)


def serving(folder, **settings):
    """The body of a fixture whose server many tests share."""
    shared = Server(folder, **settings)
    try:
        yield shared.start()
    finally:
        shared.kill()
    assert "unexpected error" not in shared.log


def expect(response, status):
    assert response.status_code == status, response.text[:2000]
    return response.json()


def refusal(response, status, code=None, *mentions):
    """Check that a reply is a well-formed problem that mentions these things, and return it."""
    problem = expect(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert len(response.content) < 4096
    assert problem["status"] == status
    assert code in (None, problem["code"]), problem
    for words in mentions:
        assert words in problem["detail"], problem
    return problem
