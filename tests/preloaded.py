"""What the process that tests fork has imported. Only that process imports this."""

import gc
import importlib
import pkgutil
from contextlib import suppress

import service
from service.runtime.allocator import keep_freed_memory

# As in a real server, before the libraries allocate anything.
keep_freed_memory()
gc.disable()

for module in (
    *(each.name for each in pkgutil.walk_packages(service.__path__, "service.")),
    *("jinja2", "matplotlib.backends.backend_svg", "onnx", "python_calamine"),
    # Arrow imports pandas, if it is there, when it first makes an array.
    *("pandas", "pyarrow.compute", "pyarrow.csv", "pyarrow.json", "pyarrow.parquet"),
    *("scipy.linalg", "scipy.sparse.linalg", "scipy.special"),
    *("encodings.idna", "uvicorn.lifespan.on", "uvicorn.loops.auto", "uvicorn.loops.uvloop"),
    *("alembic.command", "alembic.config"),
    *("psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
    # A fork imports the module of the function that it runs.
    *("pytest", "tests.forking", "tests.operations.peaks"),
):
    # Alembic runs the migrations, and an extra may be absent.
    if ".migrations." not in module:
        with suppress(ImportError):
            importlib.import_module(module)

# The first use looks for the libraries.
with importlib.import_module("solvers.linalg.threads").blas_threads(1):
    gc.freeze()  # A collection in a fork would copy every page.
gc.enable()
