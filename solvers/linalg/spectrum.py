"""Eigenvalues and singular values."""

import math
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile

import numpy as np

from solvers.errors import TooMuchWorkError
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import checkpoint, thread_count

_EXACT_SIZE = 200
# About a second.
_IN_PROCESS_SIZE = 1500
_PROGRAM = """
import sys, numpy
size = int(sys.argv[1])
U, values, _ = numpy.linalg.svd(numpy.fromfile(sys.stdin.buffer).reshape(size, size))
sys.stdout.buffer.writelines([U.data, values.data])
"""


def largest_eigenvalue(times: Callable[[Floats], Floats], size: int, tolerance: float) -> float:
    """Of the symmetric matrix that `times` multiplies by. By Lanczos, if it is large."""
    start = np.random.default_rng(0).normal(size=size)
    probe = times(start)
    if not np.isfinite(probe).all() or not probe.any():
        return math.inf if probe.any() else 0.0
    if size <= _EXACT_SIZE:
        return float(np.linalg.eigvalsh([times(unit) for unit in np.eye(size)])[-1])
    from scipy.sparse.linalg import LinearOperator, eigsh

    operator = LinearOperator((size, size), matvec=times, dtype=float)
    return float(eigsh(operator, k=1, v0=start, tol=tolerance, return_eigenvectors=False)[0])


def left_singular(matrix: Floats) -> tuple[Floats, Floats]:
    """U, and the squares of the singular values, of a square matrix.

    LAPACK finds them in one call, which nothing can stop and which takes minutes at the largest
    sizes. So a large matrix goes to a process of its own.
    """
    size = len(matrix)
    if size <= _IN_PROCESS_SIZE:
        U, values, _ = np.linalg.svd(matrix)
        return U, values**2
    with TemporaryFile() as given, TemporaryFile() as found:
        given.writelines(row.tobytes() for row in matrix)
        given.seek(0)
        command = [sys.executable, "-P", "-c", _PROGRAM, str(size)]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(thread_count())}
        with subprocess.Popen(command, stdin=given, stdout=found, env=environment) as child:
            try:
                while child.returncode is None:
                    checkpoint.get()()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.2)
            finally:
                child.kill()
        if child.returncode:
            raise TooMuchWorkError(
                f"tune_ridge failed on {size:,} terms, probably for lack of memory or temporary "
                "disk space. Give ridge a value, or use fewer terms."
            )
        found.seek(0)
        answer = np.fromfile(found).reshape(size + 1, size)
    return answer[:-1], answer[-1] ** 2
