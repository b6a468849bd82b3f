"""Runs the `sh` and `python` examples of each page. A comment shows output, with ... for a gap."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import clean_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' commands set servers up, and tests/operations covers them.
_NOT_RUN = ("operations", "large-fits", "performance", "architecture", "reference")
RUNNABLE = [page for page in PAGES if page.stem not in _NOT_RUN]


def assert_prints_its_comments(code, printed):
    shown = " ... ".join(re.findall(r"^ *(?:#|//) (.*)", code, re.MULTILINE))
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    assert re.search(pattern, printed, re.DOTALL), (code, printed)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_examples_run_and_print_what_they_show(page, launch, tmp_path):
    if shutil.which("curl") is None:
        pytest.skip("curl is not installed")
    server, environment = launch(), clean_environment()
    environment |= {
        "FITLINE_URL": server.url,
        "PATH": f"{Path(sys.executable).parent}:{environment['PATH']}",
    }
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    assert blocks

    for language, code in blocks:
        script = code.replace("localhost:8000", f"localhost:{server.port}").replace(
            "curl ", "curl -sS --fail-with-body "
        )
        command = ["sh", "-ec", script] if language == "sh" else [sys.executable, "-c", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

        assert done.returncode == 0, (code, done.stdout, done.stderr)
        assert_prints_its_comments(code, done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings),
        ]
