"""The service's refusals, as exceptions."""

import httpx

from fitline.replies import Problem


class FitlineError(Exception):
    """`code` is stable; `detail` names the cause and the remedy."""

    def __init__(self, status: int | None, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail

    def __str__(self) -> str:
        return f"{self.detail} [{self.code}]"


class InvalidRequestError(FitlineError):
    """The data or the options cannot work (400, 413, 415, 422)."""


class AccessError(FitlineError):
    """The key is absent or may not do this (401, 403)."""


class NotFoundError(FitlineError):
    """There is no such model or job (404)."""


class ConflictError(FitlineError):
    """The model or the store is not in a state that allows this (409)."""


class UnavailableError(FitlineError):
    """The service could not be reached, or stayed busy through every retry."""


_BY_STATUS: dict[int, type[FitlineError]] = {
    **dict.fromkeys((400, 413, 415, 422), InvalidRequestError),
    **dict.fromkeys((401, 403), AccessError),
    **dict.fromkeys((408, 502, 503, 504), UnavailableError),
    404: NotFoundError,
    409: ConflictError,
}


def from_problem(problem: Problem) -> FitlineError:
    return _BY_STATUS.get(problem.status, FitlineError)(
        problem.status, problem.code, problem.detail
    )


def from_response(response: httpx.Response) -> FitlineError:
    try:
        return from_problem(Problem.model_validate_json(response.content))
    except ValueError:  # A proxy's own error page.
        status = response.status_code
        detail = f"{response.url.host} answered {status} {response.reason_phrase}."
        return _BY_STATUS.get(status, FitlineError)(status, "http_error", detail)
