"""Libraries timed in process, each in a long-lived worker in its own environment."""

import pickle
import subprocess
import tempfile
from dataclasses import replace

from benchmarks.harness import answers, environments
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import Figure
from benchmarks.harness.processes import Process
from benchmarks.harness.timing import FIRST_SECONDS, TURN_SECONDS


@shared
def worker(bench, environment):
    command = environments.adapter_command(environment, "worker")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return bench.enter_context(Process(command, bench.new_folder(), **pipes))


def save_inputs(bench, *inputs):
    """For the calls that follow. A set can take most of a gigabyte, so it goes with its figures."""
    file = bench.memo[save_inputs] = tempfile.NamedTemporaryFile(dir=bench.folder)  # noqa: SIM115
    pickle.dump(inputs, file, protocol=pickle.HIGHEST_PROTOCOL)
    file.flush()


def time_call(bench, environment, function, expected, tolerance=answers.FIT_TOLERANCE, **options):
    """Time an adapter's `module.function` on the saved inputs, and check every result."""
    inputs = bench.memo[save_inputs]

    def measure(budget):
        process = worker(bench, environment)
        request = function, inputs.name, options, 0 if bench.quick else budget
        pickle.dump(request, process.child.stdin)
        process.child.stdin.flush()
        try:
            seconds, results, peak_mib, extra_mib = pickle.load(process.child.stdout)
        except EOFError:
            del bench.memo[worker.__wrapped__, (environment,)]
            raise process.failure() from None
        process.require_loopback()
        process.settle()
        error = max(answers.check(result, expected, tolerance) for result in results)
        return Figure(seconds, peak_mib=peak_mib, extra_mib=extra_mib, error=error)

    return replace(measure(FIRST_SECONDS), again=lambda: measure(TURN_SECONDS).value)
