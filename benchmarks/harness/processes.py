"""Processes that the benchmark starts: pinned, watched, kept on loopback and stopped."""

import ipaddress
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from benchmarks.harness import environments, memory

LOOPBACK = "127.0.0.1"
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
_START_SECONDS, _STOP_SECONDS = 120, 5


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def pinned(command, core):
    return [str(word) for word in (command if core is None else ["taskset", "-c", core, *command])]


@contextmanager
def on_load_core():
    """Keep this thread off a pinned server's core."""
    os.sched_setaffinity(0, [LOAD_CORE])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def run(command, folder, **options):
    """Run a command to its end, and give what it printed."""
    options |= {"cwd": folder, "env": environments.variables(), "capture_output": True}
    done = subprocess.run(command, **options)
    if done.returncode:
        raise ChildProcessError(f"{command} failed: {done.stderr.decode()[-2000:]}")
    return done.stdout


class Process:
    """Figures cover the process and all its descendants."""

    def __init__(self, command, folder, variables=None, core=None, **options):
        self.folder, self._log = folder, folder / "process.log"
        with self._log.open("ab") as log:
            self.child = subprocess.Popen(
                pinned(command, core),
                cwd=folder,
                env=environments.variables() | {"TMPDIR": str(folder)} | (variables or {}),
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):  # Its own session, so only what it started.
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def log(self):
        return self._log.read_text(errors="replace")

    def failure(self):
        return ChildProcessError(f"{self.child.args} failed: {self.log()[-3000:]}")

    def wait_until(self, ready):
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.01)

    def _each(self, read):
        root, values = psutil.Process(self.child.pid), []
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                values.append(read(process))
        return values

    def require_loopback(self):
        for connections in self._each(psutil.Process.net_connections):
            for listener in (each for each in connections if each.status == psutil.CONN_LISTEN):
                address = ipaddress.ip_address(listener.laddr.ip)
                if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                    self.__exit__()
                    raise PermissionError(f"{self.child.args} listened on {address}.")

    def resident_mib(self):
        return sum(self._each(lambda process: memory.resident_mib(process.pid)))

    def peak_mib(self):
        return sum(self._each(lambda process: memory.peak_mib(process.pid)))

    def reset_peak(self):
        self._each(lambda process: memory.reset_peak(process.pid))

    def cpu_seconds(self):
        return sum(self._each(lambda process: sum(process.cpu_times()[:2])))

    def settle(self):
        """Wait out abandoned requests, which would otherwise slow the next contestant."""

        def idle():
            before = self.cpu_seconds()
            time.sleep(0.05)
            return self.cpu_seconds() - before < 0.015

        self.wait_until(idle)
