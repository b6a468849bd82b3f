"""Libraries timed in process, each in a long-lived worker in its own environment."""

import pickle
import subprocess

from benchmarks.harness import answers, environments
from benchmarks.harness.bench import shared
from benchmarks.harness.cells import Figure
from benchmarks.harness.processes import Process

_BUDGET_SECONDS = 1.5


@shared
def worker(bench, environment):
    command = environments.adapter_command(environment, "worker")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return bench.enter_context(Process(command, bench.new_folder(), **pipes))


def save_inputs(bench, *inputs):
    """One set at a time: the file is written over, since a set can take most of a gigabyte."""
    with (bench.folder / "inputs.pickle").open("wb") as file:
        pickle.dump(inputs, file, protocol=pickle.HIGHEST_PROTOCOL)


def time_call(bench, environment, function, expected, tolerance=answers.FIT_TOLERANCE, **options):
    """Time an adapter's `module.function` on the saved inputs, and check every result."""
    process = worker(bench, environment)
    budget = 0 if bench.quick else _BUDGET_SECONDS
    pickle.dump((function, bench.folder / "inputs.pickle", options, budget), process.child.stdin)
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
