"""Probes and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from fitline.replies import Health
from service.http.call import Call, CurrentCall
from service.http.reply import Reply
from service.runtime.errors import UnavailableError

router = APIRouter(tags=["Operate"])


def check_ready(call: Call) -> None:
    if call.services.draining:
        raise UnavailableError("draining", "This server is stopping. Use another.")


@router.get("/health/live")
async def live() -> Health:
    """The process is answering."""
    return Health(status="ok")


@router.get("/health/ready")
async def ready(call: CurrentCall) -> Health:
    """503 once the server is stopping.

    While the store is away the status is `degraded` but still 200: cached models answer, and
    every replica would otherwise leave the load balancer at once.
    """
    check_ready(call)
    return Health(status="ok" if call.services.store.database.reachable else "degraded")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Prometheus metrics, summed over this server's workers."""
    return Reply(request.app.state.metrics.render(), CONTENT_TYPE_PLAIN_0_0_4)
