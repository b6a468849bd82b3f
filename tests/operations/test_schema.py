"""Schemathesis, on the service's own OpenAPI document."""

import os
import subprocess
import sys

import pytest

from tests.operations.helpers import line, set_alias
from tests.operations.programs import ROOT
from tests.servers import clean_environment

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def test_generated_requests_find_no_500_and_no_reply_outside_the_schema(launch, postgres, tmp_path):
    pytest.importorskip("schemathesis")
    # PostgreSQL is the stricter database about what a parameter may hold.
    server = launch(database_url=postgres.new_database())
    server.fit(name="demo", **line(2))
    set_alias(server, "demo", "undeletable", 1)
    # For a longer search, set these two and run this test alone.
    examples, seed = os.getenv("SCHEMATHESIS_EXAMPLES", "8"), os.getenv("SCHEMATHESIS_SEED", "1")
    options = {
        "checks": ",".join(CHECKS),
        "phases": os.getenv("SCHEMATHESIS_PHASES", "examples,fuzzing"),
        "max-examples": examples,
        "seed": seed,
        "url": server.url,
        "generation-database": "none",
        "suppress-health-check": "all",
        "request-timeout": 300,
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += [f"--{key}={value}" for key, value in options.items()]

    hooks = {"SCHEMATHESIS_HOOKS": "tests.operations.schema_hooks", "PYTHONPATH": str(ROOT)}

    result = subprocess.run(
        command, cwd=tmp_path, env=clean_environment() | hooks, capture_output=True, text=True
    )

    report = "\n".join(text[:300] for text in (result.stdout + result.stderr).splitlines())
    assert result.returncode == 0, report
    assert "unexpected error" not in server.log
