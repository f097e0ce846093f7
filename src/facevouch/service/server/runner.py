"""Binds the socket, runs Uvicorn, and shuts down gracefully."""

import logging
import signal
import socket
from functools import partial
from typing import Any

import uvicorn

from facevouch.errors import SetupError
from facevouch.service.app import create_app
from facevouch.service.server.connections import (
    ACCEPT_BATCH_SIZE,
    IdleConnections,
    IdleTrackingHttpProtocol,
    IdleTrackingWebSocketProtocol,
)
from facevouch.service.server.json_logs import configure_json_logging
from facevouch.service.server.process import configure_malloc_trim, raise_open_file_limit
from facevouch.service.sessions.frames import MAX_FRAME_BYTES
from facevouch.service.settings import ServiceSettings, is_loopback
from facevouch.verifier import Verifier

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """Serves `verifier` under `settings`. It loads the models before it binds the port."""

    def __init__(self, verifier: Verifier, settings: ServiceSettings) -> None:
        app = create_app(verifier, settings)
        verifier.load()
        idle = IdleConnections()
        http: Any = partial(IdleTrackingHttpProtocol, idle=idle)
        websocket: Any = partial(IdleTrackingWebSocketProtocol, idle=idle)
        config = uvicorn.Config(
            app,
            http=http,
            ws=websocket,
            ws_max_size=2 * MAX_FRAME_BYTES,  # up to this, an oversized frame gets an error message
            ws_per_message_deflate=False,
            ws_ping_interval=None,  # a stream has its own idle timeout
            backlog=ACCEPT_BATCH_SIZE,
            log_config=None,
            log_level="warning",
            proxy_headers=False,  # nothing here should depend on an address that a client can forge
        )
        super().__init__(config)
        host, is_ipv6 = settings.host, ":" in settings.host
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self.listener = socket.create_server((host, settings.port), family=family)
        except OSError as cause:
            remedy = "Choose another --host or --port."
            raise SetupError(f"Cannot listen on {host}:{settings.port}: {cause.strerror}.", remedy) from cause
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if is_ipv6 else host}:{self.listener.getsockname()[1]}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listener.listen(socket.SOMAXCONN)  # asyncio also applied `backlog` to the kernel's queue


def serve_until_stopped(verifier: Verifier, settings: ServiceSettings) -> None:
    """Serve `verifier` under `settings` until SIGINT or SIGTERM, then finish the requests in flight."""
    configure_json_logging()
    raise_open_file_limit()
    server = Server(verifier, settings)
    configure_malloc_trim()
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises the signal again after it stops
        signal.signal(signal_number, server.handle_exit)
    hint = " (open it to try your camera)" if is_loopback(settings.host) else ""
    log.info("Serving on %s%s", server.url, hint)
    server.run([server.listener])
