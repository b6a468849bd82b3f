"""The limit: uvicorn reads the body and sends a constant."""

from benchmarks.adapters.uvicorn_app import serve

_START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"3")]}


async def app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send(_START)
    await send({"type": "http.response.body", "body": b"[1]"})


if __name__ == "__main__":
    serve(app)
