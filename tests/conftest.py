import gc
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import COMMAND, Server, serving

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# On busy cores, BLAS threads spin and take ten times as long. Large factorisations ask for more.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# These start first, so that no worker is left with a long file at the end.
SLOW = (
    "installing",
    "crashes",
    "api_docs",
    "pages",
    "faults",
    "dask",
    "memory",
    "languages",
    "limits",
    "claims",
    "docs",
    "mixes",
    "replicas",
    "stored_formats",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Each full collection of garbage would walk every library that the tests import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server go to one xdist worker: those of a file, or of `each_store`."""
    for item in items:
        group = "each_store" if "each_store" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(
        key=lambda item: (
            item.path.stem.removeprefix("test_") not in SLOW,
            item.path.parent.name != "operations",
        )
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may not skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FITLINE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FITLINE_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server with default settings, shared by the tests that leave it running."""
    yield from serving(tmp_path_factory.mktemp("shared"), command=COMMAND)


@pytest.fixture
def launch(tmp_path):
    """Starts servers of the test's own. They share one SQLite store unless told otherwise."""
    started = []

    def start(wait=True, **settings):
        started.append(Server(tmp_path, **settings))
        return started[-1].start(wait)

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def name():
    return f"m-{uuid.uuid4().hex[:12]}"
