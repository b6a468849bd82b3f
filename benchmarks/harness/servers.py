"""HTTP servers under test, and a lean way to call them."""

import http.client
import socket
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import orjson

from benchmarks.harness import environments, formats
from benchmarks.harness.answers import RefusedError
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import OURS
from benchmarks.harness.processes import LOOPBACK, Process, free_port

JSON = {"Content-Type": "application/json"}
BARE_READ = "the bare read"
_REPLY_SECONDS = 900


class Server(Process):
    """The command finds its port in PORT or FITLINE_PORT."""

    def __init__(self, command, folder, probe, variables=None, core=None, headers=None):
        self.port, self.headers = free_port(), headers or {}
        self.url = f"http://{LOOPBACK}:{self.port}"
        ports = dict.fromkeys(["PORT", "FITLINE_PORT"], str(self.port))
        launched = time.perf_counter()
        super().__init__(command, folder, ports | (variables or {}), core)
        try:
            self.wait_until(lambda: self._answers(probe))
            self.start_seconds = time.perf_counter() - launched
            self.require_loopback()
        except BaseException:
            self.__exit__()
            raise

    def _answers(self, path):
        try:
            self.get(path)
        except (OSError, RefusedError):
            return False
        return True

    def _call(self, method, path, body, headers):
        # Not httpx, whose own copying would be a large share of a fast upload's time.
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=_REPLY_SECONDS)
        headers = self.headers | headers
        with closing(connection):
            if isinstance(body, Path):
                length = {"Content-Length": str(body.stat().st_size)}
                connection.request(method, path, headers=headers | length)
                _send_file(connection.sock, body)
            else:
                connection.request(method, path, body, headers)
            response = connection.getresponse()
            reply = response.read()
        if response.status >= 300:
            raise RefusedError(f"refused with {response.status}", reply[:1000])
        return reply

    def get(self, path, headers=None):
        return self._call("GET", path, None, headers or {})

    def post(self, path, body, headers=JSON, **query):
        address = f"{path}?{urlencode(query, doseq=True)}" if query else path
        return self._call("POST", address, body, headers)

    def post_json(self, path, **document):
        return orjson.loads(self.post(path, formats.dumps(document)))

    def upload(self, path, file, accept="application/json", **query):
        return self.post(path, file, formats.headers_for(file) | {"Accept": accept}, **query)


def _send_file(connection: socket.socket, path):
    with path.open("rb") as file:
        connection.sendfile(file)


def database_in(folder):
    return f"sqlite:///{folder / 'store.db'}"


def fitline(folder, core=None, **settings):
    """`fitline serve` with its store in `folder`. Keywords are FITLINE_* settings."""
    settings = {"database_url": database_in(folder)} | settings
    variables = {f"FITLINE_{name.upper()}": str(value) for name, value in settings.items()}
    key = settings.get("api_keys")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    command = [environments.program("fitline", "fitline"), "serve"]
    return Server(command, folder, "/health/ready", variables, core, headers)


# Name: (environment, adapter, a path that answers once it is ready).
_PEERS = {
    "plain app": ("plain", "plain_app", "/ready"),
    "pandas app": ("plain", "pandas_app", "/ready"),
    "statsmodels app": ("plain", "statsmodels_app", "/ready"),
    "constant reply": ("plain", "constant_app", "/"),
    BARE_READ: ("plain", "reader_app", "/"),
    "MLServer": ("mlserver", "mlserver_app", "/v2/models/model/ready"),
    "KServe": ("kserve", "kserve_app", "/v2/models/model/ready"),
    "BentoML": ("bentoml", "bentoml_app", "/readyz"),
    "mosec": ("mosec", "mosec_app", "/"),
    "Triton": ("triton", "triton_app", "/v2/health/ready"),
}
# As Fitline does for itself. Otherwise page faults make the limit slower than Fitline.
_KEEP_FREED = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(96 << 20)}


def peer(name, folder, core=None, **variables):
    environment, adapter, probe = _PEERS[name]
    command = environments.adapter_command(environment, adapter)
    is_limit = name in ("constant reply", BARE_READ)
    return Server(command, folder, probe, _KEEP_FREED if is_limit else variables, core)


@shared
def running(bench, name, core=None):
    """Fitline or a peer, kept up for the rest of the group. It has every core, or just `core`."""
    folder = bench.new_folder()
    return bench.enter_context(fitline(folder, core) if name == OURS else peer(name, folder, core))
