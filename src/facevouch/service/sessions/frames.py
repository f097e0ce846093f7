"""Receiving a stream's token and frames, within size and time limits."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import NamedTuple

from fastapi import WebSocket, WebSocketDisconnect
from PIL.JpegImagePlugin import JpegImageFile
from pydantic import ValidationError
from starlette.types import Message

from facevouch.service.stream_schemas import ErrorCode, StreamStart

MAX_FRAME_BYTES = 512 * 1024
MAX_FRAME_SIDE = 1280
IDLE_TIMEOUT_SECONDS = 5.0  # also how long a half-open connection can block a reloaded page
_MAX_QUEUED_FRAMES = 2  # nothing is read beyond these, so TCP applies backpressure to the client


class StreamError(Exception):
    """Ends a stream with an error message that holds `code` and `message`."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class ReceivedFrame(NamedTuple):
    jpeg: bytes
    arrival_time: float  # by the service's `time.monotonic()`


async def read_start_message(socket: WebSocket) -> StreamStart:
    """Return the first message of `socket`, which holds the session token."""
    try:
        async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
            message = await socket.receive()
    except TimeoutError:
        raise StreamError("timeout", f"No token arrived within {IDLE_TIMEOUT_SECONDS:g} seconds.") from None
    _require_connected(message)
    try:
        return StreamStart.model_validate_json(message.get("text") or "")
    except ValidationError:
        usage = 'The first message must be the text {"token": "...", "version": 2}; versions 1 and 2 exist.'
        raise StreamError("token", usage) from None


class FrameQueue:
    """Timestamps the frames of `socket` on arrival, whether or not the previous one has been processed."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._queue: asyncio.Queue[tuple[Message, float]] = asyncio.Queue(_MAX_QUEUED_FRAMES)

    @asynccontextmanager
    async def receive_in_background(self) -> AsyncIterator[None]:
        """Fill the queue until the context exits."""
        task = asyncio.create_task(self._receive_messages())
        try:
            yield
        finally:
            task.cancel()

    async def get_frame(self) -> ReceivedFrame:
        """Return the next frame. Raises `StreamError` if it is too large or does not arrive in time."""
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                message, arrival_time = await self._queue.get()
        except TimeoutError:
            raise StreamError("timeout", f"No frame arrived for {IDLE_TIMEOUT_SECONDS:g} seconds.") from None
        _require_connected(message)
        jpeg = message.get("bytes") or b""
        if len(jpeg) > MAX_FRAME_BYTES:
            raise StreamError("frame", f"A frame may have at most {MAX_FRAME_BYTES:,} bytes.")
        return ReceivedFrame(jpeg, arrival_time)

    async def _receive_messages(self) -> None:
        while True:
            message = await self._socket.receive()
            await self._queue.put((message, time.monotonic()))
            if message["type"] == "websocket.disconnect":
                return


def validate_jpeg(jpeg: bytes) -> None:
    """Raise `StreamError` unless the header of `jpeg` is valid and within `MAX_FRAME_SIDE` pixels.

    Only the header is read, since a few bytes can declare an image that takes gigabytes to decode.
    """
    try:
        size = JpegImageFile(BytesIO(jpeg)).size
    except Exception as cause:  # Pillow's parsers raise a dozen unrelated types
        raise StreamError("frame", "A frame must be a JPEG, sent as a binary message.") from cause
    if max(size) > MAX_FRAME_SIDE:
        raise StreamError("frame", f"A frame may have at most {MAX_FRAME_SIDE:,} pixels a side.")


def _require_connected(message: Message) -> None:
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
