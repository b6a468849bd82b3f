"""The outermost layer. Every request passes here for its id, access check, metrics and log line,
and every error becomes its reply here.

Predictions and writes of a version are then dispatched directly: FastAPI's routing takes longer
than a small one does. A plain prediction or a repeated read does not even get a task.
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
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fitline.options import NAME_PATTERN
from service.features.fit import routes as fits
from service.features.models.repeats import repeated_read
from service.features.pages.rendering import refusal_reply
from service.features.predict import routes as predictions
from service.features.predict.answering import INLINE_BYTES
from service.features.predict.plain_predictions import answer_plainly
from service.features.v2 import routes as inference_protocol
from service.features.v2.plain_tensors import infer_plainly
from service.http.access import Access
from service.http.call import Call
from service.http.metrics import Metrics
from service.http.reply import Reply, problem_reply
from service.runtime.errors import quote
from service.runtime.logs import log
from service.runtime.problems import problem, problem_of
from service.services import Services

_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_APPEND = re.compile(f"/models/({NAME_PATTERN.strip('^$')})/append")
_ID_HEADER, _REQUEST_ID = b"x-request-id", re.compile(rb"[\w.:-]{1,64}")
# In a scope, once the plain path has been tried: its unsent reply, or None.
_PLAIN = "plain"
_PLAIN_BYTES = max(INLINE_BYTES.values())
_QUIET_ROUTES = {"/predict", "/predict/batch", *inference_protocol.INFER_ROUTES}


class Gateway:
    def __init__(self, app: ASGIApp, services: Services, metrics: Metrics) -> None:
        self._app, self._services, self._metrics = app, services, metrics
        self._access, self._log_all = Access(services.settings), services.settings.access_log
        self._ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count(1))

    def answer_at_once(self, scope: Scope, body: bytes) -> bool:
        """For a request that has all come. If False, nothing was sent, and it needs a task."""
        start, call = perf_counter(), self._call(scope)
        (route, model), method = _prediction_route(call), scope["method"]
        if route or method == "GET":
            try:
                self._access.check(call, method, call.path)
                if route:
                    reply = _plainly(call, body if _plain_length(call) else b"", model)
                else:
                    route, reply = repeated_read(call) or ("", None)
            except Exception:
                pass  # The task will meet it again, and can reply to it.
            else:
                if reply and reply.send_at_once(scope, (_ID_HEADER, call.id.encode())):
                    self._record(call, route, 200, start, None)
                    return True
                scope[_PLAIN] = reply
        scope["call"] = call
        return False

    def _call(self, scope: Scope) -> Call:
        call = Call(scope, self._services, next(self._ids))
        if (given := call.headers.get(_ID_HEADER)) and _REQUEST_ID.fullmatch(given):
            call.id = given.decode()
        return call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope.setdefault("state", {})
        start, status, refusal = perf_counter(), 0, None
        call = scope["call"] = scope.get("call") or self._call(scope)
        call.receive, method, path = receive, scope["method"], call.path
        route = ""

        def stamped(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (_ID_HEADER, call.id.encode())]
            return send(message)

        try:
            self._access.check(call, method, path)
            app, (route, model) = self._app, _prediction_route(call)
            if route:
                app = await _predict(call, model)
            elif method == "POST" and path == "/fit":
                route = path
                app = await fits.fit(call)
            elif method == "POST" and (match := _APPEND.fullmatch(path)):
                route = "/models/{name}/append"
                app = await fits.append(call, match[1])
            elif method == "POST" and path == "/import":
                route = path
                app = await fits.import_(call)
            elif repeated := repeated_read(call):
                route, app = repeated
            if isinstance(app, Reply) and app.send_at_once(scope, (_ID_HEADER, call.id.encode())):
                status = app.status_code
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
            route = route or getattr(scope.get("route"), "path", "other")
            self._record(call, route, status, start, refusal)
            del scope["call"]

    def _record(
        self, call: Call, route: str, status: int, start: float, refusal: dict[str, Any] | None
    ) -> None:
        method, seconds = call.scope["method"], perf_counter() - start
        self._metrics.record(route, method, status, seconds)
        if self._log_all or status >= 400 or (method != "GET" and route not in _QUIET_ROUTES):
            _log(call, status, seconds, refusal)


def _prediction_route(call: Call) -> tuple[str, re.Match[str] | None]:
    """The route, or "" for any other request. For /v2, also the model's name and version."""
    if call.scope["method"] == "POST":
        if call.path == "/predict":
            return call.path, None
        if not call.scope["query_string"] and (match := _INFER.fullmatch(call.path)):
            return inference_protocol.INFER_ROUTES[match[2] is not None], match
    return "", None


def _plain_length(call: Call) -> int:
    """The body's length, if it is small and uncompressed. Otherwise 0."""
    length = int(call.headers.get(b"content-length", 0))
    small = length <= _PLAIN_BYTES and length <= call.services.plain_bytes
    return length if small and b"content-encoding" not in call.headers else 0


def _plainly(call: Call, body: bytes, model: re.Match[str] | None) -> Reply | None:
    if model is None:
        return answer_plainly(call, body)
    return infer_plainly(call, body, model[1] if model[2] is None else f"{model[1]}@{model[2]}")


async def _predict(call: Call, model: re.Match[str] | None) -> Response:
    if _PLAIN in call.scope:
        reply: Reply | None = call.scope.pop(_PLAIN)
    else:
        length = _plain_length(call)
        reply = _plainly(call, await call.peek_body(length) if length else b"", model)
    if model is None:
        return reply or await predictions.predict(call)
    return reply or await inference_protocol.infer(call, model[1], model[2])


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
