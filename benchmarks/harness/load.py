"""Load from wrk, on its own core, with every reply checked."""

import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness.answers import RefusedError
from benchmarks.harness.cells import Figure
from benchmarks.harness.processes import LOAD_CORE, LOOPBACK, pinned
from benchmarks.harness.timing import timed

_SCRIPT = Path(__file__).with_name("load.lua")
_LOAD_SECONDS, _SHORT_SECONDS = 0.5, 0.25
_LEAST_REPLIES, _AMPLE_REPLIES = 3, 2000


@dataclass
class Traffic:
    # For every body, or one for each.
    path: str | list[str]
    headers: dict[str, str]
    bodies: list[bytes]
    # Gives a reply's error, or raises.
    check: Callable[[bytes], float]
    # Gives the bytes of a reply that hold its answer, where all replies should share them.
    answer_bytes: Callable[[bytes], bytes] = lambda reply: b""
    connections: int = 16

    @property
    def requests(self):
        paths = [self.path] * len(self.bodies) if isinstance(self.path, str) else self.path
        return list(zip(paths, self.bodies, strict=True))


def _request(server, traffic, path, body):
    headers = {"Host": f"{LOOPBACK}:{server.port}", "Content-Length": len(body)}
    headers |= server.headers | traffic.headers
    lines = [f"POST {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def _records(path):
    with path.open("rb") as file:
        yield from (file.read(int(length)) for length in file)


def load_during(server, traffic, work, checked_reply=None):
    """Keep the server under load while `work` runs."""
    folder = server.folder
    requests = (_request(server, traffic, *each) for each in traffic.requests)
    (folder / "requests").write_bytes(b"".join(b"%d\n%b" % (len(r), r) for r in requests))
    (folder / "known").write_bytes(traffic.answer_bytes(checked_reply) if checked_reply else b"")
    options = ["-t1", f"-c{traffic.connections}", "-d1h", "--timeout=30s", "-s", _SCRIPT]
    command = pinned(["wrk", *options, server.url], LOAD_CORE)
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            wrk.stdout.readline()
            work()
        finally:
            wrk.send_signal(signal.SIGINT)  # Which makes it report.
        answered, failed, seconds, p99_ms = map(float, wrk.stdout.readlines()[-1].split())
    server.settle()
    if failed or not answered:
        raise RefusedError(f"{failed:.0f} requests failed under load, of {answered:.0f} answered")
    error = max(map(traffic.check, _records(folder / "replies")), default=0.0)
    # Timed to the last reply, so that a slow server's unfinished request does not count against it.
    return Figure(answered / seconds, p99_ms=p99_ms, error=error)


def throughput(bench, server, traffic):
    """One load, which is longer where each request is slow. Turns are shorter where it is fast."""
    server.reset_peak()
    took, reply = timed(partial(server.post, *traffic.requests[0], traffic.headers))
    error = traffic.check(reply)
    seconds = max(_SHORT_SECONDS if bench.quick else _LOAD_SECONDS, _LEAST_REPLIES * took)

    def load(seconds):
        return load_during(server, traffic, partial(time.sleep, seconds), reply)

    figure = load(seconds)
    figure.peak_mib, figure.error = server.peak_mib(), max(error, figure.error)
    turn = _SHORT_SECONDS if figure.value * _SHORT_SECONDS > _AMPLE_REPLIES else seconds
    figure.again = lambda: load(turn).value
    return figure
