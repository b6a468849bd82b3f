"""Why a fit can be refused. Each error has a stable code."""


class SolverError(ValueError):
    code = "solver_error"


class InvalidDataError(SolverError):
    code = "invalid_data"


class InvalidOptionError(SolverError):
    code = "invalid_option"


class DivergedError(SolverError):
    code = "diverged"


class NotConvergedError(SolverError):
    code = "not_converged"


class TooMuchWorkError(SolverError):
    code = "too_much_work"


class OutOfRangeError(InvalidDataError):
    """A column's values are too large or too small to square in float64."""

    def __init__(self, column: int | str, size: str) -> None:
        super().__init__(column, size)
        self.column, self.size = column, size

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} has values too {self.size} to square in float64. "
            "Change its units so that its values, and any weights, lie nearer to 1."
        )
