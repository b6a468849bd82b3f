"""Clients generated from /openapi.json, unedited, and Java's own. `install` fetches the tools."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import clean_environment
from tests.test_docs import ROOT, assert_prints_its_comments

PROGRAMS = Path(__file__).with_name("programs")
TOOLS = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "fitline-ci-callers"
GENERATOR = TOOLS / "generator/openapi_generator_cli/openapi-generator.jar"
# Short runs are quickest with the simplest compiler and collector.
JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
JAVA, JAVAC = ("java", *JVM), ("javac", *(f"-J{option}" for option in JVM))
TSC = (
    TOOLS / "node_modules/.bin/tsc",
    *("--strict", "--skipDefaultLibCheck", "--target", "es2022", "--module", "nodenext"),
)
# Each program fits y = 1 + x, and predicts at 16777217.25, which float32 cannot hold.
PREDICTION = pytest.approx(16777218.25, abs=1e-6)


@pytest.fixture
def run(server, tmp_path):
    if not (GENERATOR.exists() and shutil.which("javac")):
        pytest.skip("The generators need a JDK, and tests/callers/install")
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)

    def call(*command, **variables):
        environment = clean_environment() | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return call


def generate(run, language, *options):
    common = ("-i", "openapi.json", "-o", "client", "-g", language)
    run(*JAVA, "-jar", GENERATOR, "generate", *common, *options)


def check(output):
    prediction, *problem = output.split()
    assert (float(prediction), problem) == (PREDICTION, ["404", "model_not_found"])


def test_typescript_fetch(run):
    generate(run, "typescript-fetch")
    run(*TSC, "typescript-fetch.ts")
    check(run("node", "typescript-fetch.js"))


def test_openapi_typescript(run, server, tmp_path):
    program = tmp_path / "openapi-typescript.mts"
    program.write_text(program.read_text().replace("SERVER", server.url))
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    run("node_modules/.bin/openapi-typescript", "openapi.json", "-o", "client.d.ts")
    run(*TSC, "--typeRoots", "none", program)
    check(run("node", "openapi-typescript.mjs"))


def test_python(run):
    generate(run, "python")
    check(run(sys.executable, "python.py", PYTHONPATH="client"))


def test_go(run, tmp_path):
    generate(run, "go")
    (tmp_path / "client/caller").mkdir()
    (tmp_path / "main.go").rename(tmp_path / "client/caller/main.go")
    unoptimised = "-gcflags=./...=-N -l"
    command = (TOOLS / "go/bin/go", "-C", "client", "run", unoptimised, "./caller")
    check(run(*command, GOPROXY="off", CGO_ENABLED="0"))


def test_javas_default_http_client(run, server):
    lines = [line.split(" ", 1) for line in run(*JAVA, "Bare.java", server.url).splitlines()]

    assert [status for status, _ in lines] == ["201", "413", "200"]
    assert json.loads(lines[2][1])["predictions"] == [PREDICTION]


def test_java(run, tmp_path):
    options = (
        "library=native,openApiNullable=false,useJakartaEe=true,useSingleRequestParameter=true"
    )
    generate(run, "java", "-p", options)
    # The generator's own jar holds Jackson, and Debian has the rest.
    debian = [f"/usr/share/java/{name}.jar" for name in ("httpmime", "jakarta-annotation-api")]
    libraries = os.pathsep.join(["classes", str(GENERATOR), *debian])
    sources = (tmp_path / "client/src/main").rglob("*.java")
    run(*JAVAC, "-proc:none", "-cp", libraries, "-d", "classes", "Generated.java", *sources)
    check(run(*JAVA, "-cp", libraries, "Generated"))


@pytest.mark.parametrize("language", ["typescript", "java"])
def test_the_recipe(run, server, tmp_path, language):
    page = (
        (ROOT / "docs/recipes.md").read_text().replace("localhost:8000", f"localhost:{server.port}")
    )
    [code] = re.findall(f"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    (tmp_path / ("Price.java" if language == "java" else "recipe.mts")).write_text(code)

    if language == "typescript":
        run(*TSC, "--skipLibCheck", "recipe.mts")
    command = (*JAVA, "Price.java") if language == "java" else ("node", "recipe.mjs")
    assert_prints_its_comments(code, run(*command))
