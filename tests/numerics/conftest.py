import pytest

from solvers.linalg.threads import blas_threads


@pytest.fixture(autouse=True)
def one_blas_thread():
    """On busy cores, the oracles' BLAS threads spin and take ten times as long."""
    with blas_threads(1):
        yield
