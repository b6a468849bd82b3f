"""Installs outside the checkout: a wheel, a git URL, and the Docker image's own commands."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib import metadata
from tempfile import TemporaryDirectory

import platformdirs
import pytest
from packaging.requirements import Requirement

from tests.operations.helpers import line, slope_served
from tests.operations.programs import ROOT, find_program
from tests.servers import clean_environment, expect, refusal


def run(*command, cwd=None, env=None):
    environment = clean_environment() | (env or {})
    result = subprocess.run(
        [*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


@pytest.fixture
def context(tmp_path):
    """A copy of what .dockerignore lets into a build."""
    folder = tmp_path / "src"
    folder.mkdir()
    for entry in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / entry).is_dir():
            shutil.copytree(ROOT / entry, folder / entry, ignore=lambda *_: ["__pycache__"])
        else:
            (folder / entry).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / entry, folder / entry)
    return folder


@pytest.fixture(scope="module")
def downloaded():
    """Points pip at what it last fetched for these requirements: reading an index is slow."""
    sources = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    extras = dict(each.split("=") for each in instructions("ARG"))["EXTRAS"]
    key = hashlib.sha256(repr([*sources, extras, sys.version]).encode()).hexdigest()[:16]
    cache = platformdirs.user_cache_path("fitline-ci-wheels", ensure_exists=True)
    if not (cache / key).exists():
        for stale in cache.glob("?" * len(key)):
            shutil.rmtree(stale)
        builders = tomllib.loads(sources[0])["build-system"]["requires"]
        with TemporaryDirectory(dir=cache) as folder:
            options = "--dest", f"{folder}/all", "-c", "constraints.txt"
            run(
                sys.executable,
                "-m",
                "pip",
                "download",
                *options,
                f".[{extras}]",
                *builders,
                cwd=ROOT,
            )
            os.rename(f"{folder}/all", cache / key)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(cache / key)}


def assert_serves(server):
    """Touches the migrations, templates and assets, which are not imported as code."""
    expect(server.send("/fit", "x,y\n0,1\n1,3\n2,5\n", target="y", name="m"), 201)
    assert slope_served(server, "m") == 2
    for path in ("/", "/docs", "/docs/assets/swagger-ui.css", "/openapi.json", "/models/m/report"):
        assert server.http.get(path).status_code == 200


def installed_for(requirements, extras=()):
    """The names of these distributions, and of all that they need."""
    names = set()
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras)):
            names |= {each.name} | installed_for(metadata.requires(each.name) or (), each.extras)
    return names


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """With pip and the declared dependencies, linked: the image's test installs them."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = installed_for(["pip", *declared])
    for file in {file for name in names for file in metadata.files(name) if ".." not in file.parts}:
        (packages / file).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file.locate(), packages / file)
        except OSError:  # On another disk, or bytecode that was never written.
            with suppress(FileNotFoundError):
                shutil.copy(file.locate(), packages / file)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_plain_install_serves(launch, venv, context, downloaded, tmp_path, origin):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", context, env=downloaded)
        [package] = (tmp_path / "dist").glob("*.whl")
    else:
        git = [find_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.test"]
        for step in ("init", "add .", "commit -m Test"):
            run(*git, *step.split(), cwd=context)
        package = f"git+{context.as_uri()}"
    pip = venv / "bin/python", "-I", "-m", "pip"
    run(*pip, "uninstall", "--yes", "fitline")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", package, env=downloaded)
    shutil.rmtree(context)

    home = {"XDG_DATA_HOME": str(tmp_path / "home"), "PYTHONPATH": ""}
    server = launch(command=[venv / "bin/fitline"], database_url="", env=home)

    assert_serves(server)
    assert (tmp_path / "home/fitline/fitline.db").exists()
    response = server.http.get("/models/m/export?format=onnx")
    assert "extra" in response.json()["detail"]


def test_windows_is_told_what_is_supported(tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho MINGW64_NT-10.0\n")
    (tmp_path / "uname").chmod(0o755)
    (tmp_path / "scripts").mkdir()
    install = [find_program("sh"), shutil.copy(ROOT / "scripts/install", tmp_path / "scripts")]
    start = "import os; del os.sysconf; from service.cli.main import main; main(['serve'])"
    env = clean_environment() | {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}

    for command in (install, [sys.executable, "-c", start]):
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert (result.returncode, "WSL or Docker" in result.stderr) == (1, True), result.stderr


def instructions(keyword):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{keyword} (.+)", text, re.MULTILINE)


def compose(*profiles, **env):
    flags = [flag for profile in profiles for flag in ("--profile", profile)]
    command = [find_program("docker-compose"), "--env-file", "/dev/null", *flags]
    return json.loads(run(*command, "config", "--format", "json", cwd=ROOT, env=env))


def test_the_images_own_commands_install_start_and_probe_the_service(
    launch, context, downloaded, tmp_path
):
    service = compose()["services"]["fitline"]

    def moved(text):
        return re.sub(r"/opt/fitline|/var/lib/fitline", lambda m: f"{tmp_path}{m[0]}", text)

    arguments = dict(each.split("=") for each in instructions("ARG"))
    install = moved(instructions("RUN")[0]).replace("python", shlex.quote(sys.executable), 1)
    run("sh", "-c", install, cwd=context, env=arguments | downloaded)
    shutil.rmtree(context)
    env = dict(each.split("=") for each in moved(instructions("ENV")[0]).split())
    env["PATH"] = env["PATH"].removesuffix(":$PATH")
    env["PYTHONPATH"] = ""  # Or the checkout could stand in for what was installed.
    assert json.loads(instructions("CMD")[0]) == ["fitline", "serve"]

    server = launch(
        command=["fitline"],
        env=env | service["environment"],
        database_url=env["FITLINE_DATABASE_URL"],
        host="127.0.0.1",
    )

    server.http.headers["Host"] = "fitline:8000"
    assert_serves(server)
    assert server.http.get("/models/m/export?format=onnx").status_code == 200
    refusal(server.http.post("/fit", json=line(1), headers={"Host": "other.test"}), 403)
    assert (tmp_path / service["volumes"][0]["target"].lstrip("/") / "fitline.db").exists()
    probe = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])
    env["FITLINE_PORT"] = str(server.port)
    run(*probe, env=env, cwd=tmp_path)
    assert server.stop() == 0
    assert subprocess.run(probe, env=env, capture_output=True).returncode == 1
    run("python", "-c", "import distributed, psycopg, pyarrow._s3fs", env=env, cwd=tmp_path)
    [packages] = tmp_path.glob("opt/fitline/lib/*/site-packages")
    assert not [*packages.glob("**/tests"), *packages.glob("pip")]
    freeze = "-m", "pip", "freeze", "--path", packages, "--exclude", "fitline"
    installed = run(sys.executable, *freeze).lower().replace("_", "-")
    assert set(installed.split()) <= set((ROOT / "constraints.txt").read_text().split())


def test_images_are_pinned_and_the_service_is_not_root():
    services = compose("replicas", "dask")["services"].values()
    images = [each["image"] for each in services if "image" in each] + instructions("FROM")

    assert all(re.match(r"\w+:\d+\.\d+", image) for image in images)
    assert int(instructions("USER")[-1]) > 0


def test_compose_publishes_only_on_loopback_and_never_dask_or_postgresql():
    assert list(compose()["services"]) == ["fitline"]
    project = compose("replicas", "dask")
    services = project["services"]

    published = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert published.keys() == {"fitline", "nginx", "fitline-dask"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}
    assert project["networks"]["dask"]["internal"]
    for name in ("dask-scheduler", "dask-worker"):
        assert list(services[name]["networks"]) == ["dask"]
    assert services["dask-worker"]["volumes"][0] in services["fitline-dask"]["volumes"]


def test_the_replicas_profile_has_keys_and_the_tested_nginx_configuration():
    services = compose("replicas", FITLINE_API_KEYS="key", POSTGRES_PASSWORD="word")["services"]
    configuration = ROOT / "deploy/nginx.conf"

    assert services["nginx"]["volumes"][0]["source"] == str(configuration)
    for name in re.findall(r"server ([\w-]+):8000", configuration.read_text()):
        environment = services[name]["environment"]
        assert environment["FITLINE_API_KEYS"] == "key"
        assert "FITLINE_NO_AUTH" not in environment
        assert environment["PGPASSWORD"] == services["postgres"]["environment"]["POSTGRES_PASSWORD"]
