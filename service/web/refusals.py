"""Errors raised inside FastAPI's routes, as problems."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from service.runtime.errors import AbandonedError, ServiceError, quote
from service.runtime.problems import problem, problem_of
from service.web.reply import problem_reply
from solvers import SolverError

HANDLED_ERRORS = (
    *(HTTPException, RequestValidationError),
    *(ServiceError, SolverError, AbandonedError, Exception),
)


async def as_problem(request: Request, error: Exception) -> Response:
    path = request.scope["call"].path
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        found = problem(422, "invalid_option", f"{fault['loc'][-1]}: {fault['msg']}.")
    elif isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "unknown_route"
        detail = f"There is no route {request.method} {quote(path)}. /docs lists them."
        found = problem(error.status_code, code, detail)
    else:
        found = problem_of(error, request.scope["call"].id)
    request.scope["problem"] = found
    reply = problem_reply(found, path)
    reply.headers.update(getattr(error, "headers", None) or {})
    return reply
