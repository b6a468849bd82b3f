"""Least squares on arrays: no HTTP, files or database."""

from solvers.absorbing.in_memory import PanelFit, fit_panel
from solvers.errors import (
    DivergedError,
    InvalidDataError,
    InvalidOptionError,
    NotConvergedError,
    SolverError,
    TooMuchWorkError,
)
from solvers.groups.in_memory import GroupedSolution, fit_groups
from solvers.in_memory import fit
from solvers.losses.in_memory import LossSolution, fit_huber, fit_logistic, fit_poisson
from solvers.losses.separation import SeparationError
from solvers.solution import Options, Solution

__all__ = [
    "DivergedError",
    "GroupedSolution",
    "InvalidDataError",
    "InvalidOptionError",
    "LossSolution",
    "NotConvergedError",
    "Options",
    "PanelFit",
    "SeparationError",
    "Solution",
    "SolverError",
    "TooMuchWorkError",
    "fit",
    "fit_groups",
    "fit_huber",
    "fit_logistic",
    "fit_panel",
    "fit_poisson",
]
