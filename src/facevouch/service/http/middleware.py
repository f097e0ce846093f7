"""The request id, security headers, metrics and log line of every request."""

import logging
import re
import secrets
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facevouch.service.state import Service
from facevouch.storage.events import active_key_name, active_request_id

_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_.:=-]{1,128}")
_POLLED_ROUTES = ("/healthz", "/readyz", "/metrics")  # their successes would fill the log

log = logging.getLogger(__name__)


class ResponseMiddleware:
    """Wraps the `app` of `service`. It also closes a WebSocket on any path but `websocket_path`."""

    def __init__(self, app: ASGIApp, service: Service, websocket_path: str) -> None:
        self._app, self._metrics, self._websocket_path = app, service.metrics, websocket_path
        frame_ancestors = " ".join(("'self'", *service.settings.allow_origin))
        self._headers = {
            "Cache-Control": "no-store",
            "Content-Security-Policy": "default-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
            f"base-uri 'none'; form-action 'none'; frame-ancestors {frame_ancestors}",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and scope["path"] != scope["root_path"] + self._websocket_path:
            await send({"type": "websocket.close"})  # Starlette's StaticFiles would raise
            return
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        start_time, status, request_id = time.monotonic(), 500, _get_request_id(scope)
        active_request_id.set(request_id)
        active_key_name.set(None)  # a pipelined request inherits the context of the one before

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(self._headers | {"X-Request-Id": request_id})
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            if scope["type"] == "http":
                self._record_request(scope, status, time.monotonic() - start_time)

    def _record_request(self, scope: Scope, status: int, latency_seconds: float) -> None:
        """Use the route's template, since a path or a query may hold a person's name."""
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.record_request(route, status, latency_seconds)
        if status >= 400 or route not in (*_POLLED_ROUTES, "other"):  # "other" includes the static files
            fields = {"method": scope["method"], "route": route, "status": status}
            fields |= {"duration_ms": round(1000 * latency_seconds, 1), "key": active_key_name.get()}
            log.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra=fields)


def _get_request_id(scope: Scope) -> str:
    """Return the `X-Request-Id` header in `scope` if it is well formed, or else a random id."""
    header = Headers(scope=scope).get("x-request-id", "")
    return header if _REQUEST_ID_PATTERN.fullmatch(header) else secrets.token_hex(16)
