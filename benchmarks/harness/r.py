"""R's packages as peers: installed from conda-forge, and timed in process.

An adapter is a file in `adapters/` that defines `fit(data, ...)`, which returns numbers. `data` is
a list of the columns. If it also defines `prepare(data)`, that converts them off the clock.
"""

import os
import shutil
import subprocess
from functools import partial

import numpy as np
import orjson

from benchmarks.harness import answers, environments
from benchmarks.harness.cells import Figure
from benchmarks.harness.processes import run

_ADAPTERS = environments.ROOT / "benchmarks" / "adapters"
_PINS = environments.ROOT / "benchmarks" / "requirements" / "r.txt"
_BUDGET_SECONDS = 1.5
_ASK_VERSIONS = """
packages <- c("base", "fixest", "glmnet", "lme4")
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


def time_call(bench, adapter, columns, check, timeout=None, **options):
    """Time `adapters/<adapter>.R` on `columns`, a dict of vectors and matrices.

    Every result goes to `check`, which gives its error. `options` are `fit`'s other arguments.
    """
    folder = bench.new_folder()
    for name, values in columns.items():
        np.asarray(values, "<f8").ravel(order="F").tofile(folder / name)
    request = {
        "adapter": str(_ADAPTERS / f"{adapter}.R"),
        "shapes": {name: np.shape(values) for name, values in columns.items()},
        "options": options,
        "budget": 0 if bench.quick else _BUDGET_SECONDS,
    }
    (folder / "request.json").write_bytes(orjson.dumps(request))
    try:
        run([rscript(), "--vanilla", _ADAPTERS / "worker.R", folder], folder, timeout=timeout)
        reply = orjson.loads((folder / "reply.json").read_bytes())
    except subprocess.TimeoutExpired:
        raise answers.RefusedError(f"over {timeout:g} s") from None
    finally:
        shutil.rmtree(folder)
    error = max(check(np.array(result, float)) for result in reply["results"])
    again = partial(time_call, bench, adapter, columns, check, timeout, **options)
    return Figure(reply["seconds"], error=error, again=lambda: again().value)
