"""The singular values and directions of a square matrix.

LAPACK finds them in one call, which nothing can stop and which takes minutes at the largest
sizes. So a large matrix goes to a process of its own.
"""

import os
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile

import numpy as np

from solvers.errors import TooMuchWorkError
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import checkpoint, lane_count

# About a second.
_IN_PROCESS_SIZE = 1500
_PROGRAM = """
import sys, numpy
size = int(sys.argv[1])
U, values, _ = numpy.linalg.svd(numpy.fromfile(sys.stdin.buffer).reshape(size, size))
sys.stdout.buffer.writelines([U.data, values.data])
"""


def left_singular(matrix: Floats) -> tuple[Floats, Floats]:
    """U, and the squares of the singular values."""
    size = len(matrix)
    if size <= _IN_PROCESS_SIZE:
        U, values, _ = np.linalg.svd(matrix)
        return U, values**2
    with TemporaryFile() as given, TemporaryFile() as found:
        given.writelines(row.tobytes() for row in matrix)
        given.seek(0)
        command = [sys.executable, "-P", "-c", _PROGRAM, str(size)]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(lane_count())}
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
