"""The circumstances of a run: hardware, BLAS kernel, library versions, date and seed."""

import platform
import re
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

import orjson
import psutil

from benchmarks.harness import environments, r
from benchmarks.harness.processes import CORES, run

_LIBRARIES = {
    *("fitline", "numpy", "scipy", "pyarrow", "pandas", "fastapi", "uvicorn", "distributed"),
    *("scikit-learn", "scikit-learn-intelex", "glum", "statsmodels", "pyspark"),
    *("mlserver", "kserve", "bentoml", "mosec", "nvidia-pytriton"),
    *("polars", "polars_ds", "pyfixest"),
}
_ASK_BLAS = "import json, numpy, threadpoolctl as t; print(json.dumps(t.threadpool_info()))"


def _hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    gib = psutil.virtual_memory().total / 2**30
    return f"{processor}, {len(CORES)} cores, {gib:.0f} GiB, Python {platform.python_version()}"


@cache
def _blas():
    pools = orjson.loads(run([environments.program("fitline"), "-c", _ASK_BLAS], environments.ROOT))
    return ", ".join(
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')} kernel)"
        for pool in pools
    )


@cache
def _versions(environment):
    if environment == "r":
        return r.versions()
    paths = [str(path) for path in (environments.HOME / environment).glob("lib/*/site-packages")]
    found = {each.name.lower(): each.version for each in metadata.distributions(path=paths)}
    return ", ".join(f"{name} {found[name]}" for name in sorted(_LIBRARIES & set(found)))


def describe_run(seed):
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "seed": seed,
        "hardware": _hardware(),
        "blas": _blas(),
        "versions": {name: _versions(name) for name in sorted(environments.used)},
    }
