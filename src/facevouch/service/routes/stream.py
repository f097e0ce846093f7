"""One attempt over a WebSocket: frames in, prompts out. docs/service.md specifies the protocol."""

import asyncio
import logging
import time
from contextlib import suppress

from fastapi import APIRouter, HTTPException, WebSocket, WebSocketDisconnect

from facevouch.capture.capture import Capture
from facevouch.capture.step import Step
from facevouch.decision import Verdict
from facevouch.errors import MediaError, OutOfMemoryError, StorageError
from facevouch.service.schemas import to_advice
from facevouch.service.sessions.attempt_evaluator import AttemptEvaluator
from facevouch.service.sessions.attempt_lease import AttemptLease, TokenError, acquire_lease, require_pending
from facevouch.service.sessions.frames import FrameQueue, StreamError, read_start_message, validate_jpeg
from facevouch.service.state import Service, State
from facevouch.service.stream_schemas import (
    ErrorCode,
    StreamEnd,
    StreamFailure,
    StreamReady,
    StreamStep,
    StreamVersion,
)
from facevouch.service.workers import BusyError, InUseError
from facevouch.storage.lockout import LockedError
from facevouch.storage.session_state import Session

PATH = "/v1/capture/stream"
MAX_FRAME_RATE = 30  # per second; further frames get a response but are not processed
POSITIONING_TIMEOUT_SECONDS = 45.0  # until the first prompt
CAPTURE_TIMEOUT_SECONDS = 90.0
MAX_PROMPT_LATENCY_SECONDS = 1.0  # a later prompt may be the cause of a failed challenge
_SKIPPED_FRAME_DELAY_SECONDS = 0.01  # throttles a flood, but lets a backlog at MAX_FRAME_RATE clear

_CODE_BY_ERROR_TYPE: dict[type, ErrorCode] = {TokenError: "token", InUseError: "in_use", BusyError: "busy"}

router = APIRouter()
log = logging.getLogger(__name__)


@router.websocket(PATH)
async def handle_stream(socket: WebSocket, state: State) -> None:
    """Run one attempt on `socket` with the service `state`, send the final message, and close."""
    ending = "dropped"
    with suppress(WebSocketDisconnect):
        await socket.accept()
        message = await _run_until_final_message(socket, state)
        ending = message.code if isinstance(message, StreamFailure) else "end"
        await socket.send_text(message.model_dump_json())
        await socket.close()
    state.metrics.record_stream(ending)
    log.info("stream", extra={"ending": ending})


async def _run_until_final_message(socket: WebSocket, state: Service) -> StreamEnd | StreamFailure:
    """When this returns, the attempt has been stored or its lease released."""
    code: ErrorCode
    try:
        return StreamEnd.from_session(await _run_attempt(socket, state))
    except WebSocketDisconnect:
        raise
    except LockedError as error:
        return StreamFailure(code="locked", error=str(error), retry_after=error.retry_after)
    except StreamError as error:
        code, message = error.code, str(error)
    except HTTPException as error:
        code, message = _CODE_BY_ERROR_TYPE.get(type(error), "unavailable"), error.detail
    except Exception as error:
        if not isinstance(error, StorageError | OutOfMemoryError):
            log.exception("A capture failed.")
        code, message = "unavailable", "The service is temporarily unavailable. Try again shortly."
    return StreamFailure(code=code, error=message)


async def _run_attempt(socket: WebSocket, state: Service) -> Session:
    start = await read_start_message(socket)
    store, captures = state.store, state.captures
    session = require_pending(await store.run(store.sessions.get_by_token, start.token))
    with captures.reserve_slot():
        async with acquire_lease(state, start.token, session) as lease:
            evaluator = await captures.run_job(AttemptEvaluator, state.verifier, store.people, lease.session)
            is_mirrored = session.link.get("mirrored", False) if start.mirrored is None else start.mirrored
            capture = await captures.run_job(evaluator.start_capture, is_mirrored)
            verdict = await _FrameLoop(socket, state, lease, capture, start.version).run_until_verdict()
            state.metrics.record_verdict("session", verdict)
            return await lease.store_outcome(await captures.run_job(evaluator.build_outcome, verdict))


class _FrameLoop:
    def __init__(
        self, socket: WebSocket, state: Service, lease: AttemptLease, capture: Capture, version: StreamVersion
    ) -> None:
        self._socket, self._state, self._lease, self._capture = socket, state, lease, capture
        self._frames, self._start_time = FrameQueue(socket), time.monotonic()
        self._step, self._latest_interval_index = Step(), -1
        self._version, self._had_late_prompt = version, False

    async def run_until_verdict(self) -> Verdict:
        await self._socket.send_text(StreamReady(version=self._version).model_dump_json())
        async with self._frames.receive_in_background():
            while not self._step.is_complete:
                await self._process_frame()
            verdict = await self._state.captures.run_job(self._capture.score_attempt)
        if self._had_late_prompt and verdict.decision == "retry":
            raise StreamError("busy", "The service is overloaded. Try again shortly.")
        return verdict

    async def _process_frame(self) -> None:
        frame = await self._frames.get_frame()
        await self._lease.require_held()
        timestamp = frame.arrival_time - self._start_time
        timeout = CAPTURE_TIMEOUT_SECONDS if self._step.prompt else POSITIONING_TIMEOUT_SECONDS
        if timestamp > timeout:
            raise StreamError("timeout", f"The capture did not end within {timeout:g} seconds.")
        interval_index = int(timestamp * MAX_FRAME_RATE)
        if interval_index > self._latest_interval_index:
            self._latest_interval_index = interval_index
            self._step = await self._state.captures.run_job(self._push_frame, frame.jpeg, timestamp)
        else:
            await asyncio.sleep(_SKIPPED_FRAME_DELAY_SECONDS)
        latency_seconds = time.monotonic() - frame.arrival_time
        if not self._step.is_complete:
            await self._send_step(latency_seconds)
        elif self._version > 1:  # in version 1, `end` is the response to the last frame
            with suppress(WebSocketDisconnect):  # a complete attempt is scored even if its client has left
                await self._send_step(latency_seconds)

    def _push_frame(self, jpeg: bytes, timestamp: float) -> Step:
        validate_jpeg(jpeg)
        try:
            return self._capture.process_frame(jpeg, timestamp)
        except MediaError as cause:
            raise StreamError("frame", "A frame could not be read.") from cause

    async def _send_step(self, latency_seconds: float) -> None:
        step = self._step
        self._state.metrics.record_frame(latency_seconds)
        if step.prompt and latency_seconds > MAX_PROMPT_LATENCY_SECONDS:
            self._had_late_prompt = True
        if step.prompt not in (None, "centre"):
            self._lease.has_revealed_challenge = True
        message = StreamStep(
            prompt=step.prompt,
            guidance=to_advice(step.guidance),
            progress=step.progress,
            completed_moves=step.completed_moves,
            total_moves=step.total_moves,
        ).model_dump()
        if self._version == 1:
            message["guidance"] = step.guidance
        await self._socket.send_json(message)
