"""Libraries in their own environments: in a long-lived worker, or behind HTTP."""

import io
import json
import pickle
import subprocess
import tempfile
from dataclasses import replace

import numpy as np

from benchmarks.harness import environments, servers
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import Figure
from benchmarks.harness.processes import Process
from benchmarks.harness.timing import FIRST_SECONDS, TURN_SECONDS


@shared
def worker(bench, environment):
    command = environments.adapter_command(environment, "worker")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return bench.enter_context(Process(command, bench.new_folder(), **pipes))


def _saved(bench, inputs):
    """A set can take most of a gigabyte, so only the latest outlives its figures."""
    latest, file = bench.memo.get(_saved, (None, None))
    if latest is not inputs:
        file = tempfile.NamedTemporaryFile(dir=bench.folder)  # noqa: SIM115
        pickle.dump(inputs, file, protocol=pickle.HIGHEST_PROTOCOL)
        file.flush()
        bench.memo[_saved] = inputs, file
    return file


def time_call(bench, inputs, environment, function, check, **options):
    """Time an adapter's `module.function` on a tuple of inputs, and check every result."""
    file = _saved(bench, inputs)

    def measure(budget):
        process = worker(bench, environment)
        request = function, file.name, options, 0 if bench.quick else budget
        pickle.dump(request, process.child.stdin)
        process.child.stdin.flush()
        try:
            seconds, results, peak_mib, extra_mib = pickle.load(process.child.stdout)
        except EOFError:
            raise process.failure() from None
        process.require_loopback()
        process.settle()
        error = max(map(check, results))
        return Figure(seconds, peak_mib=peak_mib, extra_mib=extra_mib, error=error)

    return replace(measure(FIRST_SECONDS), again=lambda: measure(TURN_SECONDS).value)


@shared
def library_app(bench, environment):
    command = environments.adapter_command(environment, "library_app")
    return bench.enter_context(servers.Server(command, bench.new_folder(), "/"))


def uploader(bench, environment, function, keep=False, **options):
    """A function that uploads a file to an adapter's `module.function`, and gives its numbers.

    With `keep`, they are on disk before the reply, as Fitline's model is.
    """
    server = library_app(bench, environment)
    path = f"/{'keep/' * keep}{function}"
    return lambda file: np.load(io.BytesIO(server.upload(path, file, options=json.dumps(options))))
