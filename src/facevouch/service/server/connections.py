"""Closes idle connections. Uvicorn has no timeout for a request's headers."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

IDLE_TIMEOUT_SECONDS = 10.0
MAX_IDLE_CONNECTIONS = 256
ACCEPT_BATCH_SIZE = 64  # accepted before the event loop can close any idle connection


class IdleConnections:
    """Connections that await a request, or whose client is not reading. Only the event loop uses this."""

    def __init__(self) -> None:
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}  # oldest first

    def add(self, transport: asyncio.Transport) -> None:
        """Start the idle timer of `transport`, unless it is already running."""
        if transport not in self._timers:
            self._timers[transport] = asyncio.get_running_loop().call_later(
                IDLE_TIMEOUT_SECONDS, self._close, transport
            )
        if len(self._timers) > MAX_IDLE_CONNECTIONS:  # evict the oldest, so that a new client is served
            self._close(next(iter(self._timers)))

    def discard(self, transport: asyncio.Transport) -> None:
        """Cancel the idle timer of `transport`, if it has one."""
        if timer := self._timers.pop(transport, None):
            timer.cancel()

    def _close(self, transport: asyncio.Transport) -> None:
        self.discard(transport)
        transport.abort()


class IdleTrackingHttpProtocol(H11Protocol):
    """Uvicorn's HTTP protocol, registered in `idle` whenever it is not handling a request."""

    def __init__(self, *arguments: Any, idle: IdleConnections, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle = idle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_idle_state()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update_idle_state()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_idle_state()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update_idle_state()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._update_idle_state()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.discard(self.transport)

    def _update_idle_state(self) -> None:
        if self not in self.connections:
            return  # it was upgraded to a WebSocket
        if self.cycle and not self.cycle.response_complete and not self.flow.write_paused:
            self._idle.discard(self.transport)
        else:
            self._idle.add(self.transport)


class IdleTrackingWebSocketProtocol(WebSocketsSansIOProtocol):
    """Uvicorn's WebSocket protocol, registered in `idle` before its first message and after its last."""

    def __init__(self, *arguments: Any, idle: IdleConnections, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle, self._is_capturing = idle, False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._idle.discard(self.transport)  # restart the timer
        self._idle.add(self.transport)

    async def send(self, message: Any) -> None:
        if self.transport.is_closing():  # until Uvicorn detects the close, it logs a send as an error
            raise ClientDisconnected
        await super().send(message)
        self._is_capturing = message["type"] == "websocket.send"
        if self._is_capturing:
            self._idle.discard(self.transport)
        else:
            self._idle.add(self.transport)

    def pause_writing(self) -> None:
        """Messages are small, so this client is not reading. Its pongs would be buffered without bound."""
        self.transport.abort()

    def shutdown(self) -> None:
        """Let a capture in progress finish, like an HTTP request."""
        if not self._is_capturing:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.discard(self.transport)
