"""A proxy on loopback that counts an S3 server's requests, and fails or rewrites some."""

import re
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class S3Proxy(ThreadingHTTPServer):
    def __init__(self, s3_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.s3_port, self.url = s3_port, f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        # Each request's kind ("list", "head" or "read") and the size of its reply.
        self.seen = []
        # Given a request's kind; returns None, "503" or "cut".
        self.fault = lambda kind: None
        self.rewrite = lambda kind, headers, body: body

    def sizes(self, kind):
        return [size for each, size in self.seen if each == kind]


def list_milliseconds(kind, headers, body):
    """As MinIO does."""
    return re.sub(rb"(\.\d+)?Z</LastM", b".789Z</LastM", body) if kind == "list" else body


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        kind = "head" if self.command == "HEAD" else "read" if "Range" in self.headers else "list"
        if (fault := proxy.fault(kind)) == "503":
            status, headers, body = 503, {}, SLOW_DOWN
        else:
            upstream = HTTPConnection("127.0.0.1", proxy.s3_port)
            upstream.request(self.command, self.path, headers=dict(self.headers))
            reply = upstream.getresponse()
            status, headers = reply.status, {k.lower(): v for k, v in reply.getheaders()}
            body = proxy.rewrite(kind, headers, reply.read())
            upstream.close()
        proxy.seen.append((kind, len(body)))
        headers.pop("transfer-encoding", None)
        if kind != "head":
            headers["content-length"] = str(len(body))
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if kind != "head":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET
