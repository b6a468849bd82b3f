"""Two copies of BLAS whose threads take turns would fight over the cores."""

from threadpoolctl import threadpool_info

from solvers.linalg.threads import blas_threads


def counts():
    return sorted(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def test_only_one_blas_is_given_threads():
    before = counts()

    with blas_threads(2):
        *others, threaded = counts()

    assert threaded == 2
    assert set(others) <= {1}
    assert counts() == before
