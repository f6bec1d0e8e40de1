"""Serves the page and its one query. No route can modify a deployment."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import orjson

from shoal.errors import ShoalError
from shoal.http_server import BackgroundServer, Request, Response
from shoal.settings.connection import ConnectionSettings
from shoal.web.topic_poller import TopicPoller
from shoal.web.view import Selection

DEFAULT_PORT = 8780
_MAX_INTEGER = 2**53  # larger integers are inexact in JavaScript
_MIME_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_RESPONSE_HEADERS = {
    # Plotly sets styles inline. Scripts come from this server only.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline';"
    " img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@contextmanager
def serve_page(
    settings: ConnectionSettings,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    *,
    model: str | None = None,
    allowed_hosts: Sequence[str] = (),
) -> Iterator[str]:
    """Serve the page on background threads, and yield its URL. Port 0 selects a free port."""
    assets = _load_assets()
    host_names = {name.lower() for name in ("localhost", host, *allowed_hosts)}
    with TopicPoller(settings, model) as poller:

        def handle_request(request: Request) -> Response:
            if not _is_allowed_host(request.host, host_names, server.socket.getsockname()[0]):
                return Response(
                    b"unknown host name; add it with --allow-host", HTTPStatus.FORBIDDEN
                )
            if request.path == "/api/view":
                return _get_view(poller, request.query)
            return _get_asset(assets, request.path.removeprefix("/") or "index.html")

        try:
            server = BackgroundServer(handle_request, host, port, _RESPONSE_HEADERS)
        except OSError as error:
            raise ShoalError(
                f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
            ) from None
        with server:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/"


def _load_assets() -> dict[str, bytes]:
    """Load every servable file by name, so that no request path reaches the file system."""
    try:
        plotly_script = files("plotly") / "package_data" / "plotly.min.js"
    except ImportError:
        raise ShoalError("the page needs plotly: pip install 'shoal[ui]'") from None
    static_files = (files("shoal.web") / "static").iterdir()
    return {file.name: file.read_bytes() for file in (*static_files, plotly_script)}


def _get_asset(assets: dict[str, bytes], name: str) -> Response:
    if name not in assets:
        return Response(b"not found", HTTPStatus.NOT_FOUND)
    mime_type = _MIME_TYPES[PurePosixPath(name).suffix]
    return Response(assets[name], content_type=f"{mime_type}; charset=utf-8")


def _get_view(poller: TopicPoller, query: dict[str, str]) -> Response:
    try:
        seq, cluster_id, axes = (
            _parse_integer(query.get(name)) for name in ("seq", "cluster", "axes")
        )
    except ValueError:
        message = b"seq, cluster and axes must be integers of magnitude below 2^53"
        return Response(message, HTTPStatus.BAD_REQUEST)
    try:
        view = poller.get_view(query.get("model"), Selection(seq, cluster_id, bool(axes)))
    except ShoalError as error:
        return Response(str(error).encode(), HTTPStatus.SERVICE_UNAVAILABLE)
    body = orjson.dumps(view, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, content_type="application/json")


def _parse_integer(text: str | None) -> int | None:
    if text is None:
        return None
    if abs(value := int(text)) >= _MAX_INTEGER:
        raise ValueError(f"{value} is out of range")
    return value


def _is_allowed_host(host_header: str, host_names: set[str], bound_address: str) -> bool:
    """Guard against DNS rebinding, by which another site could read the page as its own origin.

    Besides `host_names`, accept a loopback address, or any IP address if `bound_address` is not
    loopback.
    """
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        if name in host_names:
            return True
        is_loopback_only = ipaddress.ip_address(bound_address).is_loopback
        return ipaddress.ip_address(name).is_loopback or not is_loopback_only
    except ValueError:
        return False
