"""The plain and the async client. Both run the operations in `_operations`."""

import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import httpx

from fitline import _operations as operations
from fitline._exchange import Exchange, Operation, Request, Result

Arguments = ParamSpec("Arguments")

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 10


def _settings(url: str | None, api_key: str | None, timeout: float | None) -> dict[str, Any]:
    url = url or os.environ.get("FITLINE_URL") or DEFAULT_URL
    url = url if "://" in url else f"http://{url}"
    api_key = api_key or os.environ.get("FITLINE_API_KEY")
    settings = {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
        "timeout": httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
    }
    if url.startswith("http://"):
        # Loading every root certificate takes longer than a small fit. This context trusts none.
        settings["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return settings


class _BaseClient(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 3600,
        retries: int = 5,
        **httpx_options: Any,
    ) -> None:
        self.http: Http = self._http_class(**_settings(url, api_key, timeout) | httpx_options)
        self.url, self.retries = str(self.http.base_url.copy_with(userinfo=b"")), retries


def _blocking(
    operation: Callable[Arguments, Operation[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @wraps(operation)
    def run(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        exchange = Exchange(operation(*args, **kwargs), client.retries, client.url)
        for step in exchange:
            if isinstance(step, Request):
                with exchange.catching():
                    exchange.outcome = client.http.request(**step.arguments(client.http.base_url))
            else:
                time.sleep(step)
        return exchange.result

    return run


def _awaitable(
    operation: Callable[Arguments, Operation[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(operation)
    async def run(
        client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        exchange = Exchange(operation(*args, **kwargs), client.retries, client.url)
        for step in exchange:
            if isinstance(step, Request):
                with exchange.catching():
                    exchange.outcome = await _send(client.http, step)
            else:
                await _sleep(step)
        return exchange.result

    return run


async def _send(http: httpx.AsyncClient, request: Request) -> httpx.Response:
    arguments = request.arguments(http.base_url)
    if isinstance(arguments["content"], Iterator):
        arguments["content"] = _off_the_loop(arguments["content"])
    return await http.request(**arguments)


async def _sleep(seconds: float) -> None:
    import asyncio  # Not at the top, where the command line would wait for it.

    await asyncio.sleep(seconds)


async def _off_the_loop(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    import asyncio

    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield piece


class Client(_BaseClient[httpx.Client]):
    """Calls a Fitline service.

    `url` and `api_key` default to FITLINE_URL and FITLINE_API_KEY. A 503 or a lost connection is
    retried `retries` times with backoff; writes carry an Idempotency-Key, so they count once.
    Other keywords go to httpx.
    """

    _http_class = httpx.Client

    def close(self) -> None:
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    fit = _blocking(operations.fit)
    append = _blocking(operations.append)
    evaluate = _blocking(operations.evaluate)
    evaluate_models = _blocking(operations.evaluate_models)
    compare = _blocking(operations.compare)
    compare_chart = _blocking(operations.compare_chart)
    predict = _blocking(operations.predict)
    predict_as = _blocking(operations.predict_as)
    predict_batch = _blocking(operations.predict_batch)
    model = _blocking(operations.model)
    summary = _blocking(operations.summary)
    coefficients = _blocking(operations.coefficients)
    coefficients_as = _blocking(operations.coefficients_as)
    test = _blocking(operations.test)
    report = _blocking(operations.report)
    models = _blocking(operations.models)
    versions = _blocking(operations.versions)
    delete = _blocking(operations.delete)
    set_alias = _blocking(operations.set_alias)
    delete_alias = _blocking(operations.delete_alias)
    export_model = _blocking(operations.export_model)
    import_model = _blocking(operations.import_model)
    submit_job = _blocking(operations.submit_job)
    job = _blocking(operations.job)
    cancel_job = _blocking(operations.cancel_job)
    wait_for_job = _blocking(operations.wait_for_job)


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client`, with every method awaitable."""

    _http_class = httpx.AsyncClient

    async def aclose(self) -> None:
        await self.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    fit = _awaitable(operations.fit)
    append = _awaitable(operations.append)
    evaluate = _awaitable(operations.evaluate)
    evaluate_models = _awaitable(operations.evaluate_models)
    compare = _awaitable(operations.compare)
    compare_chart = _awaitable(operations.compare_chart)
    predict = _awaitable(operations.predict)
    predict_as = _awaitable(operations.predict_as)
    predict_batch = _awaitable(operations.predict_batch)
    model = _awaitable(operations.model)
    summary = _awaitable(operations.summary)
    coefficients = _awaitable(operations.coefficients)
    coefficients_as = _awaitable(operations.coefficients_as)
    test = _awaitable(operations.test)
    report = _awaitable(operations.report)
    models = _awaitable(operations.models)
    versions = _awaitable(operations.versions)
    delete = _awaitable(operations.delete)
    set_alias = _awaitable(operations.set_alias)
    delete_alias = _awaitable(operations.delete_alias)
    export_model = _awaitable(operations.export_model)
    import_model = _awaitable(operations.import_model)
    submit_job = _awaitable(operations.submit_job)
    job = _awaitable(operations.job)
    cancel_job = _awaitable(operations.cancel_job)
    wait_for_job = _awaitable(operations.wait_for_job)
