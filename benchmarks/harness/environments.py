"""A virtual environment for each contestant, made on first use."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME, ADAPTERS = ROOT / "benchmarks" / ".envs", ROOT / "benchmarks" / "adapters"
# The environments that the current group has used, whose versions go on the page.
used = set()

# Left set, the OPENBLAS ones pin an older kernel and the thread counts hold some peers back.
_DROPPED = ("OPENBLAS_", "OMP_", "MKL_", "FITLINE_", "AWS_", "DASK_", "PYTHON")
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "NO_PROXY": "*",
}


def variables():
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    return kept | _OFFLINE | {"PYTHONPATH": str(ROOT)}


def _recipe(name):
    """The installer's arguments, and the files whose change calls for a new environment."""
    if name == "fitline":
        # Not the development environment: PyArrow would import its pandas.
        files = [ROOT / "constraints.txt", ROOT / "pyproject.toml"]
        return ["--constraint", files[0], "--editable", f"{ROOT}[postgres,dask]"], files
    file = ROOT / "benchmarks" / "requirements" / f"{name}.txt"
    return ["--requirement", file], [file]


def _install(folder, arguments):
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
    target = ["--python", folder / "bin" / "python"]
    if uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv"):
        command = [uv, "pip", "install", "--compile-bytecode", *target]
    else:
        command = [sys.executable, "-m", "pip", *target, "install"]
    subprocess.run([*command, "--quiet", *arguments], check=True)


def program(environment, name="python"):
    arguments, files = _recipe(environment)
    wanted = hashlib.sha256(b"".join([bytes(ROOT), *map(Path.read_bytes, files)])).hexdigest()
    folder = HOME / environment
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Making the {environment} environment ...", flush=True)
        _install(folder, arguments)
        stamp.write_text(wanted)
    used.add(environment)
    return folder / "bin" / name


def adapter_command(environment, adapter):
    return [program(environment), "-m", f"benchmarks.adapters.{adapter}"]
