"""Least squares on arrays: no HTTP, files or database."""

from solvers.errors import (
    DivergedError,
    InvalidDataError,
    InvalidOptionError,
    NotConvergedError,
    SolverError,
    TooMuchWorkError,
)
from solvers.in_memory import fit
from solvers.solution import Options, Solution

__all__ = [
    "DivergedError",
    "InvalidDataError",
    "InvalidOptionError",
    "NotConvergedError",
    "Options",
    "Solution",
    "SolverError",
    "TooMuchWorkError",
    "fit",
]
