"""Serves a worker's metrics, liveness probe and readiness probe over HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from shoal.errors import SettingsError
from shoal.http_server import BackgroundServer, Request, Response
from shoal.settings.connection import ConnectionSettings, parse_address
from shoal.worker.metrics import Monitor

log = structlog.get_logger()


def _handle_request(monitor: Monitor, request: Request) -> Response:
    if request.path == "/metrics":
        return Response(generate_latest(monitor.registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)
    is_healthy = {"/live": monitor.is_live, "/ready": monitor.is_ready}.get(request.path)
    if is_healthy is None:
        return Response(b"try /metrics, /live or /ready\n", HTTPStatus.NOT_FOUND)
    return Response(b"yes\n") if is_healthy else Response(b"no\n", HTTPStatus.SERVICE_UNAVAILABLE)


@contextmanager
def serve_health(monitor: Monitor, settings: ConnectionSettings) -> Iterator[int | None]:
    """Yield the bound port, or None if the `metrics` setting is unset."""
    if settings.metrics is None:
        yield None
        return
    try:
        server = BackgroundServer(
            partial(_handle_request, monitor), *parse_address(settings.metrics)
        )
    except OSError as error:
        raise SettingsError(
            f"cannot serve metrics on {settings.metrics}: {error.strerror}; change `metrics`"
        ) from None
    with server:
        log.info("serving metrics", host=server.server_address[0], port=server.server_port)
        yield server.server_port
