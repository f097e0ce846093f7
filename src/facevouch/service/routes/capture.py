"""The routes that a browser calls with a session's token: read the state, and upload a recording."""

import asyncio
import hashlib
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, HTTPException, Request

from facevouch.errors import MediaError
from facevouch.service.http.access import Token
from facevouch.service.http.uploads import UploadForm
from facevouch.service.schemas import UNREADABLE, CaptureState, EndedSession, ErrorBody, LockedBody
from facevouch.service.sessions.attempt_evaluator import AttemptEvaluator
from facevouch.service.sessions.attempt_lease import TokenError, acquire_lease, require_pending
from facevouch.service.state import Service, State
from facevouch.storage.session_state import AttemptOutcome, Session

router = APIRouter(
    prefix="/v1/capture", tags=["capture"], responses={401: {"model": EndedSession | ErrorBody}}
)

_MEDIA_FORM = UploadForm(("media",))
_STREAM_REQUIRED_MESSAGE = (
    "This session has a challenge, so it accepts no uploads. Use the capture page or /v1/capture/stream, "
    "or create the session with challenge=false."
)


@router.get("")
async def get_capture_state(token: Token, state: State) -> CaptureState:
    """Return the browser's view of the session. Frames are streamed to the WebSocket `/v1/capture/stream`."""
    session = await state.store.run(state.store.sessions.get_with_lock, token)
    return CaptureState.from_session(require_pending(session))


@router.post("", openapi_extra=_MEDIA_FORM.openapi, responses={429: {"model": LockedBody}})
async def upload_recording(request: Request, token: Token, state: State) -> CaptureState:
    """Use one attempt on the recording `media`, in a session with no challenge.

    An unreadable recording uses no attempt. Nor does a repeat of the latest, which gets the same response.
    """
    session = await state.store.run(state.store.sessions.get_by_token, token)
    if session is None or (session.status != "pending" and not session.recording_hash):
        raise TokenError(session)
    if session.link["challenge"]:
        raise HTTPException(403, _STREAM_REQUIRED_MESSAGE)
    with state.workers.reserve_browser_slot(session.token_hash):
        # The lease is acquired only after the whole file has arrived, so a stalled upload never holds it.
        (media,) = await _MEDIA_FORM.read_files(request, state.settings)
        recording_hash = (await asyncio.to_thread(hashlib.sha256, media)).digest()
        session = await state.store.run(state.store.sessions.get_by_token, token)
        if session and session.recording_hash == recording_hash:
            latest = await state.store.run(state.store.sessions.get_with_lock, token)
            return CaptureState.from_session(latest or session)
        async with acquire_lease(state, token, require_pending(session)) as lease:
            outcome = await _evaluate_recording(request, state, lease.session, media)
            session = await lease.store_outcome(replace(outcome, recording_hash=recording_hash))
            return CaptureState.from_session(session)


async def _evaluate_recording(
    request: Request, state: Service, session: Session, media: bytes
) -> AttemptOutcome:
    store = state.store
    evaluator = await store.run(AttemptEvaluator, state.verifier, store.people, session, pool="attempts")
    try:
        verdict = await state.workers.run_job(request, partial(evaluator.evaluate_recording, media))
    except MediaError:
        return AttemptOutcome(guidance=(UNREADABLE,))
    state.metrics.record_verdict("session", verdict)
    return await asyncio.to_thread(evaluator.build_outcome, verdict)
