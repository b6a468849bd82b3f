"""R's packages as peers: installed from conda-forge, and run in a process of their own.

An adapter is a file in `adapters/` that defines `fit(data)`, which returns numbers. `data` is a
table that data.table has read from a CSV file.
"""

import os
import shutil
import subprocess

import numpy as np

from benchmarks.harness import environments
from benchmarks.harness.environments import ADAPTERS
from benchmarks.harness.processes import Process, run

_PINS = environments.ROOT / "benchmarks" / "requirements" / "r.txt"
_ASK_VERSIONS = """
packages <- c("base", "data.table", "fixest", "lme4")
cat(paste(sub("base", "R", packages), sapply(packages, packageDescription, fields = "Version")),
    sep = ", ")
"""


def rscript():
    """The one that BENCHMARK_RSCRIPT names, or else one that is installed on first use."""
    environments.used.add("r")
    if given := os.environ.get("BENCHMARK_RSCRIPT"):
        return given
    folder, pins = environments.HOME / "r", _PINS.read_text()
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        print("Making the R environment ...", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *channel, *pins.split()], check=True)
        stamp.write_text(pins)
    return folder / "bin" / "Rscript"


def versions():
    return run([rscript(), "--vanilla", "-e", _ASK_VERSIONS], environments.ROOT).decode()


def command(adapter, file):
    """Reads the file, fits it and prints the numbers."""
    return [rscript(), "--vanilla", ADAPTERS / "worker.R", ADAPTERS / f"{adapter}.R", file]


def numbers(printed):
    return np.array(printed.split(), float)


def fitter(bench, adapter, file, reading):
    """A function that has a running R fit the file's rows, and with `reading`, read them first."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = Process([*command(adapter, file), "wait"], bench.new_folder(), **pipes)
    child = bench.enter_context(process).child

    def ask(request):
        child.stdin.write(request)
        child.stdin.flush()
        if not (line := child.stdout.readline()):
            raise process.failure()
        return line

    ask(b"")  # Until it has loaded its packages and the rows.
    return lambda: numbers(ask(b"read\n" if reading else b"fit\n"))
