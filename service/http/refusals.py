"""Errors raised inside FastAPI's routes, as problems."""

from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from service.http.call import Call
from service.http.reply import problem_reply
from service.runtime.errors import AbandonedError, ServiceError, quote
from service.runtime.problems import problem, problem_of
from solvers import SolverError

HANDLED_ERRORS = (
    *(HTTPException, RequestValidationError),
    *(ServiceError, SolverError, AbandonedError, Exception),
)


def problem_for(error: Exception, call: Call) -> dict[str, Any]:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return problem(422, "invalid_option", f"{fault['loc'][-1]}: {fault['msg']}.")
    if not isinstance(error, HTTPException):
        return problem_of(error, call.id)
    if error.status_code == 406:
        return problem(406, "not_acceptable", error.detail)
    code = "method_not_allowed" if error.status_code == 405 else "unknown_route"
    detail = f"There is no route {call.scope['method']} {quote(call.path)}. /docs lists them."
    return problem(error.status_code, code, detail)


async def as_problem(request: Request, error: Exception) -> Response:
    call = request.scope["call"]
    found = request.scope["problem"] = problem_for(error, call)
    reply = problem_reply(found, call.path)
    reply.headers.update(getattr(error, "headers", None) or {})
    return reply
