"""Real Fitline processes on loopback, for tests to start and stop."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.02)
    return result


def clean_environment():
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FITLINE_", "AWS_"))}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*"}


class Server:
    """Keywords are settings: `workers=2` sets FITLINE_WORKERS."""

    def __init__(self, folder, command=(sys.executable, "-m", "service"), env=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = {"database_url": f"sqlite:///{self.folder}/store.db", "port": free_port()}
        self.settings |= settings
        self.port = self.settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self._command, self._env = [*map(str, command), "serve"], env or {}
        self._log = self.folder / f"server-{self.port}.log"
        self.process = None

    @property
    def log(self):
        return self._log.read_text()

    def start(self, wait=True):
        settings = {f"FITLINE_{key.upper()}": str(value) for key, value in self.settings.items()}
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=clean_environment() | {"TMPDIR": str(self.folder)} | self._env | settings,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log
            with suppress(httpx.TransportError):
                return self.http.get("/health/ready").is_success

        wait_until(ready, 120, "the server")
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        """SIGKILL to this server's own process group, workers included."""
        if self.process is not None and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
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
