"""An HTTP server for GET requests, which runs on background threads."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple, Self
from urllib.parse import parse_qsl


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    host: str  # the Host header


class Response(NamedTuple):
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"


class BackgroundServer(ThreadingHTTPServer):
    """Serves within a `with` block. The constructor binds, and raises OSError on failure."""

    request_queue_size = 64  # a browser requests all of a page's scripts at once

    def __init__(
        self,
        handle_request: Callable[[Request], Response],
        host: str,
        port: int,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.handle_get, self.common_headers = handle_request, dict(headers or {})
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _RequestHandler)

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, kwargs={"poll_interval": 0.1}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    server: BackgroundServer
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        request = Request(path, dict(parse_qsl(query)), self.headers.get("Host", ""))
        body, status, content_type = self.server.handle_get(request)
        self.send_response(status)
        headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        for name, value in (self.server.common_headers | headers).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the client disconnected
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log: probes and the web page poll every few seconds."""
