"""The outermost layer. Every request passes here for its id, access check, metrics and log line,
and every error becomes its reply here.

Predictions, fits and appends are then dispatched directly: FastAPI's routing takes longer than a
small one does.
"""

import asyncio
import itertools
import re
import secrets
from collections.abc import Awaitable
from time import perf_counter
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fitline.options import NAME_PATTERN
from service.features.fit import routes as fits
from service.features.pages.rendering import refusal_reply
from service.features.predict import routes as predictions
from service.features.predict.plain_predictions import answer_plainly
from service.features.v2 import routes as inference_protocol
from service.features.v2.plain_tensors import infer_plainly
from service.http.access import Access
from service.http.call import Call
from service.http.metrics import Metrics
from service.http.reply import problem_reply
from service.runtime.errors import quote
from service.runtime.logs import log
from service.runtime.problems import problem, problem_of
from service.services import Services

_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_APPEND = re.compile(f"/models/({NAME_PATTERN.strip('^$')})/append")
_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_QUIET_ROUTES = {"/predict", "/predict/batch", *inference_protocol.INFER_ROUTES}


class Gateway:
    def __init__(self, app: ASGIApp, services: Services, metrics: Metrics) -> None:
        self._app, self._services, self._metrics = app, services, metrics
        self._access, self._log_all = Access(services.settings), services.settings.access_log
        self._ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope.setdefault("state", {})
        start, status, route, refusal = perf_counter(), 0, None, None
        call = scope["call"] = Call(scope, receive, self._services, next(self._ids))
        if (given := call.headers.get(b"x-request-id")) and _REQUEST_ID.fullmatch(given):
            call.id = given.decode()
        method, path = scope["method"], call.path

        def stamped(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", call.id.encode())]
            return send(message)

        try:
            self._access.check(call, method, path)
            app, plain = self._app, None
            if method == "POST" and path == "/predict":
                route = path
                plain = await answer_plainly(call)
                app = plain or await predictions.predict(call)
            elif method == "POST" and path == "/fit":
                route = path
                app = await fits.fit(call)
            elif method == "POST" and (match := _APPEND.fullmatch(path)):
                route = "/models/{name}/append"
                app = await fits.append(call, match[1])
            elif (
                method == "POST" and not scope["query_string"] and (match := _INFER.fullmatch(path))
            ):
                route = inference_protocol.INFER_ROUTES[match[2] is not None]
                name, version = match.groups()
                plain = await infer_plainly(call, name if version is None else f"{name}@{version}")
                app = plain or await inference_protocol.infer(call, name, version)
            if plain and plain.send_at_once(scope, (b"x-request-id", call.id.encode())):
                status = 200
            else:
                await app(scope, receive, stamped)
        except asyncio.CancelledError:  # The time for shutting down is over; uvicorn would say 500.
            if status:
                raise
            refusal = problem(503, "draining", "This server has stopped. Retry.")
            await problem_reply(refusal, path)(scope, receive, stamped)
        except Exception as error:
            refusal = _problem_for(error, call)
            if not status:
                reply = refusal_reply(call, refusal)
                reply.headers.update(getattr(error, "headers", None) or {})
                await reply(scope, receive, stamped)
        finally:
            call.close()
            seconds = perf_counter() - start
            route = route or getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, method, status, seconds)
            if self._log_all or status >= 400 or (method != "GET" and route not in _QUIET_ROUTES):
                _log(call, status, seconds, refusal)
            del scope["call"]


def _problem_for(error: Exception, call: Call) -> dict[str, Any]:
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


def _log(call: Call, status: int, seconds: float, refusal: dict[str, Any] | None) -> None:
    """Not the query string or the problem's detail, which can quote training data."""
    fields = {
        "request_id": call.id,
        "method": call.scope["method"],
        "path": call.path[:300],
        "status": status,
        "ms": round(1000 * seconds, 2),
    }
    if refusal:
        fields["code"] = refusal["code"]
    log.info("request", extra={"fields": fields})
