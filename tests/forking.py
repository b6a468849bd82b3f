"""Running `fitline` in a fork of a process that has done its imports, which take a second."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading

# multiprocessing's own bookkeeping is not safe from several threads.
_lock = threading.RLock()


def context():
    """Every test that forks uses this, since there is one such process and one list of imports."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["tests.preloaded"])
    return forks


def _run(arguments, env, cwd, stdout, stderr):
    from service.cli.main import main
    from service.cli.serve import serve
    from service.runtime.settings import Settings

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for path, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        with open(path, "a") as file:
            os.dup2(file.fileno(), stream.fileno())
    # Building the parser of every command would be a fifth of a server's start.
    sys.exit(serve(Settings()) if arguments == ["serve"] else main(arguments))


class Fork:
    """`fitline ARGUMENTS` in a session of its own, with the methods of a `subprocess.Popen`."""

    def __init__(self, arguments, env, cwd, stdout, stderr):
        self.args = [*map(str, arguments)]
        self._process = context().Process(
            target=_run, args=(self.args, env, cwd, stdout, stderr), daemon=True
        )
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
