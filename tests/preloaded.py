"""What the process that tests fork has imported. Only that process imports this."""

import gc
import importlib
from contextlib import suppress

from service.runtime.allocator import keep_freed_memory

# As in a real server, before the libraries allocate anything.
keep_freed_memory()

for module in (
    *("service.app", "service.cli.main", "service.cli.serve", "service.cli.backup"),
    *("service.cli.calls", "service.features.pages.charts", "jinja2", "onnx", "uvloop"),
    *("pyarrow.compute", "pyarrow.csv", "pyarrow.json", "pyarrow.parquet", "python_calamine"),
    *("scipy.linalg", "scipy.sparse.linalg", "scipy.special", "httptools"),
    *("alembic.command", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
    # A fork imports the module of the function that it runs.
    *("pytest", "tests.operations.peaks"),
):
    with suppress(ImportError):  # An extra that is not installed.
        importlib.import_module(module)

gc.freeze()  # A collection in a fork would copy every page.
