"""For the Dockerfile: removes what a server never loads from the environment that runs this."""

import importlib
import importlib.util
import pkgutil
import shutil
import sysconfig
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("platlib"))
UNUSED = (
    *("pip", "pip-*", "setuptools", "setuptools-*", "pkg_resources", "_distutils_hack"),
    *("distutils-precedence.pth", "../../../bin/pip*"),
    *("**/tests", "onnx/test", "onnx/backend/test", "matplotlib/mpl-data/sample_data"),
    *(f"**/*.{ending}" for ending in ("a", "c", "cc", "cpp", "h", "pxd", "pxi", "pyx")),
    *(f"pyarrow/*{part}*.so*" for part in ("flight", "azure", "gcs", "cpp_tests")),
)
# What Fitline imports only when a request needs it.
LATER = (
    *("scipy.linalg", "scipy.special", "scipy.sparse.linalg", "pyarrow.fs"),
    *("matplotlib.figure", "matplotlib.backends.backend_svg", "sqlalchemy.dialects.sqlite"),
    *("sqlalchemy.dialects.postgresql", "uvloop", "psycopg", "distributed", "onnx"),
)

for pattern in UNUSED:
    for path in list(PACKAGES.glob(pattern)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

# The server's user cannot write bytecode. Importing writes it for just the modules in use,
# and fails the build if one of them needs something that was removed.
for package in ("fitline", "service", "solvers"):
    for module in pkgutil.walk_packages([str(PACKAGES / package)], f"{package}."):
        if ".migrations." not in module.name:
            importlib.import_module(module.name)
for name in LATER:
    if importlib.util.find_spec(name.partition(".")[0]):
        importlib.import_module(name)
